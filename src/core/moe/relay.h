// The launches that carry tokens between hosts.
//
//   source:     encode -> pack -> (network)                                    (network) -> sum over hosts
//   forwarder:                    forward -> (the host's experts) -> sum on the host
//
// A rank sends one parcel to its forwarder on each host. The forwarder writes the source's segment of the dispatch
// buffer for every rank of its host, so from the sort on, a rank does as it would on a single host.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/base/atomics.h"
#include "core/base/partition.h"
#include "core/moe/dispatch_buffer.h"
#include "core/peer/host.h"

namespace shunt {

struct ParcelCounts {
  int32_t num_tokens = 0;    // that the source has
  int32_t num_messages = 0;  // that the host serves
};

// What a source sends to one host: its counts, the routes and weights of all its tokens, each token's place among the
// messages or -1, and the messages. It is laid out for the source's own tokens, so what matters is always a prefix.
// Every host gets all the routes, so that every rank can tell an overflow.
struct Parcel {
  std::byte* data = nullptr;
  ParcelCounts counts;
  int32_t top_k = 0;
  int64_t message_bytes = 0;

  SHUNT_HD ParcelCounts& header() const { return *reinterpret_cast<ParcelCounts*>(data); }
  SHUNT_HD int32_t* routes() const { return reinterpret_cast<int32_t*>(data + sizeof counts); }
  SHUNT_HD float* weights() const { return reinterpret_cast<float*>(routes() + num_choices()); }
  SHUNT_HD int32_t* places() const { return routes() + 2 * num_choices(); }
  SHUNT_HD std::byte* message(int32_t place) const { return data + offset_of(place); }
  SHUNT_HD int64_t bytes() const { return offset_of(counts.num_messages); }

  // After a failure a parcel holds anything, so a place is checked before it is used.
  SHUNT_HD int32_t place_of(int32_t token) const {
    const int32_t place = token < counts.num_tokens ? places()[token] : -1;
    return place >= 0 && place < counts.num_messages ? place : -1;
  }

 private:
  SHUNT_HD int64_t num_choices() const { return int64_t{counts.num_tokens} * top_k; }
  SHUNT_HD int64_t offset_of(int32_t place) const {
    const int64_t table_bytes = int64_t{sizeof counts} + 4 * (2 * num_choices() + counts.num_tokens);
    return round_up(table_bytes, DispatchBufferLayout::kAlignment) + place * message_bytes;
  }
};

// A rank's two roles. It has a box for each of its clients as a forwarder, and then one for each host as a source.
// Parcels, their counts and the hosts' sums all lie by box. As its own client it has one box for both roles.
struct RelayLayout {
  const int32_t* host_bounds = nullptr;  // [num_hosts + 1]
  int32_t num_hosts = 0;
  int32_t own_host = 0;
  Host host;
  int32_t rank = 0;
  int32_t num_clients = 0;
  Partition experts;  // the expert slots, by rank
  int32_t top_k = 0;
  int32_t most_tokens = 0;  // that any rank has in this round
  std::byte* parcels = nullptr;
  int64_t parcel_stride = 0;
  int64_t message_bytes = 0;  // 0 if only routes and weights travel

  SHUNT_HD int box_for(int to_host) const {
    return to_host == own_host ? host.client_index(rank) : num_clients + to_host;
  }

  SHUNT_HD bool serves(int by_host, int32_t route) const {
    return route >= experts.rank_unit_start(host_bounds[by_host]) &&
           route < experts.rank_unit_start(host_bounds[by_host + 1]);
  }

  SHUNT_HD Parcel parcel(int box, ParcelCounts counts) const {
    const int32_t tokens = smaller(larger(counts.num_tokens, 0), most_tokens);
    return {
        parcels + box * parcel_stride, {tokens, smaller(larger(counts.num_messages, 0), tokens)}, top_k, message_bytes};
  }

  SHUNT_HD Parcel written_parcel(int box) const { return parcel(box, parcel(box, {}).header()); }
};

// Fills a parcel for each host. The messages keep their tokens' order.
struct PackParams {
  RelayLayout relay;
  Choices::Source own;                  // weights may be null
  const std::byte* messages = nullptr;  // [num_tokens, message_bytes]
  ParcelCounts* counts = nullptr;       // by box: copies of the headers, for the host to read
  // [num_tokens, top_k], for the sum over hosts; may be null. A token's first choice on a host names the row of sums
  // that will come back from there, and the others are -1.
  int32_t* picks = nullptr;

  // -1 if the host does not serve the token.
  SHUNT_HD int first_choice(int host, int32_t token) const {
    for (int choice = 0; choice < relay.top_k; ++choice) {
      if (relay.serves(host, own.routes[token * relay.top_k + choice])) return choice;
    }
    return -1;
  }

  // Writes all but the message. `earlier` counts the tokens before this one that the host serves.
  SHUNT_HD void list(int host, int32_t token, int first, int32_t earlier) const {
    const int box = relay.box_for(host);
    const Parcel parcel = relay.parcel(box, {own.num_tokens});
    parcel.places()[token] = first >= 0 ? earlier : -1;
    for (int choice = 0; choice < relay.top_k; ++choice) {
      const int32_t at = token * relay.top_k + choice;
      const int32_t route = own.routes[at];
      parcel.routes()[at] = route;
      if (own.weights != nullptr) parcel.weights()[at] = own.weights[at];
      const bool is_unused = route < 0 || route >= relay.experts.axis_size();
      if (picks != nullptr && (is_unused ? host == 0 : relay.serves(host, route)))
        picks[at] = choice == first ? box * relay.most_tokens + earlier : -1;
    }
  }

  SHUNT_HD void close(int host, int32_t num_messages) const {
    const int box = relay.box_for(host);
    counts[box] = relay.parcel(box, {}).header() = {own.num_tokens, num_messages};
  }
};

// Passes the parcels that have arrived on to the ranks of this host, and prepares the host's sums. A rank that has
// given up does nothing, because a late peer may still be reading an earlier exchange.
struct ForwardParams {
  static constexpr int kNoPeer = -1;

  RelayLayout relay;
  SpinLimit spin_limit;
  std::byte* const* peers = nullptr;  // [host.size]: each one's dispatch buffer; null if no tokens travel
  int64_t segment_bytes = 0;
  int64_t routes_offset = 0;  // these three within a segment
  int64_t weights_offset = 0;
  int64_t messages_offset = 0;

  // Both [num_clients, most_tokens, top_k], by a token's place; null if no results come back. The results themselves
  // lie as [tokens, num_clients, top_k], or with `reduces` as [tokens, num_clients].
  int32_t* picks = nullptr;
  float* weights = nullptr;
  bool reduces = false;
  int64_t row_bytes = 0;
  uint64_t* relayed_bytes = nullptr;  // [num_ranks], added to

  // A client's rank. A vacant one's parcel is empty.
  SHUNT_HD int source(int client) const { return relay.host.client(relay.rank, client); }
  SHUNT_HD bool has_source(int client) const {
    return source(client) >= 0 && source(client) < relay.experts.num_ranks();
  }
  SHUNT_HD Parcel arrived(int client) const {
    return has_source(client) ? relay.written_parcel(client) : relay.parcel(client, {});
  }

  // The local number of the rank that serves a choice, or kNoPeer.
  SHUNT_HD int peer_of(const Parcel& parcel, int32_t token, int choice) const {
    const int32_t route = parcel.routes()[token * relay.top_k + choice];
    return relay.serves(relay.own_host, route) ? relay.experts.owner(route) - relay.host.first : kNoPeer;
  }

  SHUNT_HD std::byte* message_at(int peer, int client, int32_t token) const {
    return segment(peer, client) + messages_offset + token * relay.message_bytes;
  }

  // All that is done for one choice, the message apart. It is called for every token below most_tokens.
  SHUNT_HD void pass_on(int client, const Parcel& parcel, int32_t token, int choice) const {
    if (peers != nullptr && has_source(client)) copy_tables(client, parcel, token, choice);
    if (picks == nullptr) return;
    const auto entry = [&](int32_t place) { return (client * relay.most_tokens + place) * relay.top_k + choice; };
    if (token >= parcel.counts.num_messages) picks[entry(token)] = -1;
    const int32_t place = parcel.place_of(token);
    if (place < 0) return;
    const int32_t row = token * relay.num_clients + client;
    const bool is_term = reduces ? choice == 0 : peer_of(parcel, token, choice) != kNoPeer;
    picks[entry(place)] = !is_term ? -1 : (reduces ? row : row * relay.top_k + choice);
    weights[entry(place)] = parcel.weights()[token * relay.top_k + choice];
  }

  // Counts a choice that `peer` serves: its row, and the message if this choice carries it.
  SHUNT_HD void count(int peer, bool carries_message) const {
    if (relay.host.first + peer == relay.rank) return;
    SystemAtomic<uint64_t>(relayed_bytes[relay.host.first + peer])
        .fetch_add(row_bytes + (carries_message ? relay.message_bytes : 0), order::memory_order_relaxed);
  }

 private:
  SHUNT_HD std::byte* segment(int peer, int client) const { return peers[peer] + source(client) * segment_bytes; }

  SHUNT_HD void copy_tables(int client, const Parcel& parcel, int32_t token, int choice) const {
    const int32_t at = token * relay.top_k + choice;
    for (int peer = 0; peer < relay.host.size; ++peer) {
      std::byte* to = segment(peer, client);
      if (at == 0) *reinterpret_cast<int32_t*>(to) = parcel.counts.num_tokens;
      if (token >= parcel.counts.num_tokens) continue;
      reinterpret_cast<int32_t*>(to + routes_offset)[at] = parcel.routes()[at];
      reinterpret_cast<float*>(to + weights_offset)[at] = parcel.weights()[at];
    }
  }
};

}  // namespace shunt
