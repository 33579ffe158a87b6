#include <unistd.h>

#include <array>
#include <string>
#include <vector>

#include "check/checks.h"
#include "support/errors.h"

namespace shunt::cli {
namespace {

std::string place_of(const Rank& rank) {
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  const shunt_context_info info = rank.info();
  const bool is_gpu = info.backend == SHUNT_BACKEND_CUDA;
  return text("{}, {} ({})", host.data(), is_gpu ? text("GPU {}", info.device) : "CPU", info.name);
}

std::vector<shunt_peer_info> peers_of(const Rank& rank, int num_ranks) {
  std::vector<shunt_peer_info> peers;
  for (int peer = 0; rank.mesh() != nullptr && peer < num_ranks; ++peer) {
    peers.push_back(query<shunt_peer_info>(shunt_mesh_get_peer, rank.mesh(), peer));
  }
  return peers;
}

std::string reason_for(const shunt_peer_info& peer) {
  if (peer.transport == SHUNT_TRANSPORT_PEER) return "each can map the other's memory";
  return *peer.fallback_reason != 0 ? peer.fallback_reason : "--transport asks for it";
}

// A line for each run of consecutive peers that share a transport and its reason.
std::string describe_links(const Rank& rank, const std::vector<shunt_peer_info>& peers) {
  std::string lines = place_of(rank);
  for (int first = 0, last = 0; first < std::ssize(peers); first = ++last) {
    if (first == rank.index()) continue;
    const std::string reason = reason_for(peers[first]);
    while (last + 1 < std::ssize(peers) && last + 1 != rank.index() && reason_for(peers[last + 1]) == reason) ++last;
    lines += text("\n{:9}to {}: {}, since {}", "",
                  last > first ? text("ranks {} to {}", first, last) : text("rank {}", first),
                  kTransportNames[peers[first].transport], reason);
  }
  return lines;
}

std::string links_as_json(const Rank& rank, const std::vector<shunt_peer_info>& peers) {
  std::string list;
  for (int peer = 0; peer < std::ssize(peers); ++peer) {
    if (peer == rank.index()) continue;
    list += text(R"({}{{"rank": {}, "transport": "{}", "reason": {}}})", list.empty() ? "" : ", ", peer,
                 kTransportNames[peers[peer].transport], Field("", reason_for(peers[peer])).json);
  }
  return text(R"({{"rank": {}, "place": {}, "peers": [{}]}})", rank.index(), Field("", place_of(rank)).json, list);
}

}  // namespace

void report_topology(Team& team, Report& report) {
  PerRank<std::vector<char>> shown(team.size());
  PerRank<std::vector<char>> saved(team.size());
  team.each([&](const Rank& rank) {
    const std::vector<shunt_peer_info> peers = peers_of(rank, team.size());
    const std::string lines = describe_links(rank, peers);
    const std::string json = links_as_json(rank, peers);
    shown[rank.index()].assign(lines.begin(), lines.end());
    saved[rank.index()].assign(json.begin(), json.end());
  });
  team.share(shown);
  team.share(saved);

  Field topology("topology", "");
  topology.json = "[";
  for (int rank = 0; rank < team.size(); ++rank) {
    report.say(text("rank {}", rank), {shown[rank].data(), shown[rank].size()});
    topology.json.append(rank > 0 ? ",\n  " : "\n  ").append(saved[rank].data(), saved[rank].size());
  }
  topology.json += "]";
  report.record({topology});
}

}  // namespace shunt::cli
