// The bytes on each level, as the library counts them, against what the routing needs.
#include <deque>
#include <numeric>
#include <set>
#include <span>

#include "collectives/gather_trial.h"
#include "collectives/scatter_trial.h"
#include "support/backend.h"
#include "support/exemptions.h"
#include "support/random.h"

namespace shunt::test {
namespace {

EXEMPT_SUITE(HostsTraffic, kAddressSanitizer | kThreadSanitizer);  // too many threads

struct Traffic {
  int64_t between_hosts = 0;
  int64_t inside_hosts = 0;
};

Traffic counted(const Ranks& ranks) {
  Traffic all;
  for (const Rank& rank : ranks) {
    for (int other = 0; other < ranks.size(); ++other) {
      all.between_hosts += rank.peer(other).nccl_bytes_sent;
      all.inside_hosts += rank.peer(other).relayed_bytes;
    }
  }
  return all;
}

// DeepSeek-V3's tokens and routing in FP8. The experts are narrow and zero, since only their rows' size matters.
class DeepSeekRank {
 public:
  static constexpr int64_t kHidden = 7168;
  static constexpr int64_t kWidth = 16;
  static constexpr int32_t kExperts = 256;
  static constexpr int32_t kTopK = 8;
  static constexpr int64_t kTokenBytes = kHidden + 4 * kHidden / 128;
  static constexpr int64_t kMessageBytes = 7424;  // in whole cache lines
  static constexpr int64_t kRowBytes = 2 * kHidden;

  DeepSeekRank(const Rank& rank, int64_t max_tokens, int64_t tokens, Random& random)
      : rank_(rank),
        plan_(rank, shunt_moe_plan,
              sized<shunt_moe_desc>({.max_tokens = max_tokens,
                                     .hidden = kHidden,
                                     .intermediate = kWidth,
                                     .receive_capacity = 4 * kTopK * (tokens + 2),
                                     .num_experts = kExperts,
                                     .top_k = kTopK,
                                     .format = SHUNT_FORMAT_FP8})),
        workspace_(rank, plan_.sizes().workspace_bytes),
        zeros_(rank, Bytes(kHidden * std::max(kExperts / rank.count() * kWidth, 2 * tokens))),
        output_(rank, tokens * kRowBytes) {
    for (int64_t token = 0; token < tokens; ++token) {
      std::set<int32_t> chosen;
      while (chosen.size() < kTopK) chosen.insert(static_cast<int32_t>(random.below(kExperts)));
      ids_.insert(ids_.end(), chosen.begin(), chosen.end());
    }
    device_ids_ = DeviceArray(rank, ids_);
  }

  const Plan& plan() const { return plan_; }

  void execute() const {
    const auto matrix =
        sized<shunt_weights>({.data = zeros_.data(), .scales = zeros_.data(), .format = SHUNT_FORMAT_FP8});
    const auto weights = sized<shunt_moe_weights>({.gate = &matrix, .up = &matrix, .down = &matrix});
    const auto args = sized<shunt_moe_args>({.num_tokens = std::ssize(ids_) / kTopK,
                                             .input = zeros_.data(),
                                             .output = output_.data(),
                                             .weights = &weights,
                                             .ids = device_ids_.data<int32_t>(),
                                             .route_weights = zeros_.data<float>()});
    REQUIRE_OK(shunt_moe_execute(plan_.get(), &args, workspace_.data(), workspace_.size(), rank_.stream()));
    REQUIRE_OK(plan_.finish());
  }

  // Between hosts, a token goes out and a row comes back for each other host that serves it. Inside a host, the
  // forwarder passes it to each other rank that does, and collects a row for each of their choices.
  void add_needs(int ranks_per_host, Traffic& needs) const {
    for (size_t first = 0; first < ids_.size(); first += kTopK) {
      std::set<int> hosts;
      std::set<int> ranks;
      for (const int32_t id : std::span(ids_).subspan(first, kTopK)) {
        const int owner = id / (kExperts / rank_.count());
        if (owner / ranks_per_host != rank_.index() / ranks_per_host) hosts.insert(owner / ranks_per_host);
        if (owner % ranks_per_host == rank_.index() % ranks_per_host) continue;
        needs.inside_hosts += kRowBytes + (ranks.insert(owner).second ? kMessageBytes : 0);
      }
      needs.between_hosts += std::ssize(hosts) * (kTokenBytes + kRowBytes);
    }
  }

 private:
  const Rank& rank_;
  Plan plan_;
  DeviceArray workspace_;
  DeviceArray zeros_;
  DeviceArray output_;
  std::vector<int32_t> ids_;
  DeviceArray device_ids_;
};

struct LayerCase {
  std::string name;
  int hosts;
  int ranks_per_host;
  int64_t tokens;
  bool is_exact;  // otherwise the ranks are told the number of tokens
  double most_over_needs;
};

const std::vector<LayerCase> kLayerCases = {
    {"2_hosts_1_token", 2, 8, 1, false, 1.25},   {"2_hosts_12_tokens", 2, 4, 12, false, 1.25},
    {"4_hosts_1_token", 4, 8, 1, false, 1.25},   {"4_hosts_12_tokens", 4, 2, 12, false, 1.25},
    {"8_hosts_exact", 8, 8, 2, true, 1.1},       {"32_hosts_exact", 32, 2, 2, true, 1.1},
    {"32_lone_ranks_exact", 32, 1, 1, true, 1.1}};

CPU_CASES(HostsTraffic, OfTheLayerFollowsTheCall, kLayerCases) {
  const Ranks ranks(backend, param.hosts * param.ranks_per_host,
                    {.hosts = std::vector(param.hosts, param.ranks_per_host)});
  Random random;
  std::deque<DeepSeekRank> layers;
  Traffic needs;
  for (const Rank& rank : ranks) {
    const DeepSeekRank& layer = layers.emplace_back(rank, param.is_exact ? 32 : 4096, param.tokens, random);
    layer.add_needs(param.ranks_per_host, needs);
    REQUIRE_OK(param.is_exact ? shunt_plan_send_exact_sizes(layer.plan().get(), 1)
                              : shunt_plan_limit_tokens(layer.plan().get(), param.tokens));
  }
  ranks.connect();
  on_threads(ranks.size(), [&](int rank) { layers[rank].execute(); });
  const Traffic sent = counted(ranks);
  EXPECT_GE(sent.between_hosts, needs.between_hosts);
  EXPECT_LE(sent.between_hosts, param.most_over_needs * static_cast<double>(needs.between_hosts));
  EXPECT_EQ(sent.inside_hosts, needs.inside_hosts);
  for (int other = 0; other < ranks.size(); ++other) {
    const bool is_forwarder = other != 0 && other % param.ranks_per_host == 0;
    EXPECT_EQ(ranks[0].peer(other).nccl_bytes_sent > 0, is_forwarder) << "rank " << other;
  }
}

struct CollectiveCase {
  std::string name;
  std::vector<int> hosts;
};

const std::vector<CollectiveCase> kCollectiveCases = {
    {"2x8", {8, 8}}, {"4x2", {2, 2, 2, 2}}, {"4x1", {1, 1, 1, 1}}, {"8x8", std::vector(8, 8)}, {"3_1_4", {3, 1, 4}}};

// A ring of G ranks passes G - 1 shards over each of its G edges, and one edge leaves each host.
CPU_CASES(HostsTraffic, OfCollectivesIsNoMoreThanARings, kCollectiveCases) {
  constexpr int64_t kShard = 1024;  // elements of BF16
  const int size = std::reduce(param.hosts.begin(), param.hosts.end());
  const Ranks ranks(backend, size, {.hosts = param.hosts});
  ranks.connect();
  const auto expect_rings = [&](int rings, const TrialCase& each) {
    const Traffic before = counted(ranks);
    run_trials(ranks, {each});
    const Traffic after = counted(ranks);
    const int64_t between_hosts = after.between_hosts - before.between_hosts;
    const int64_t on_both_levels = between_hosts + after.inside_hosts - before.inside_hosts;
    const int64_t edge_bytes = int64_t{rings} * (size - 1) * 2 * kShard;
    EXPECT_EQ(between_hosts, int64_t{rings} * size * (std::ssize(param.hosts) - 1) * 2 * kShard) << each.name;
    EXPECT_LE(between_hosts, std::ssize(param.hosts) * edge_bytes) << each.name;
    EXPECT_GE(on_both_levels, size * edge_bytes) << each.name;
    EXPECT_LE(4 * on_both_levels, 5 * edge_bytes * size) << each.name;
  };
  expect_rings(1, trial(ScatterCase{.name = "reduce-scatter", .shape = {size * kShard}, .rounds = 1}));
  expect_rings(1, trial(GatherCase{.name = "all-gather", .shape = {kShard}, .rounds = 1}));
  expect_rings(2,
               trial(ScatterCase{.name = "all-reduce", .shape = {size * kShard}, .is_all_reduce = true, .rounds = 1}));
}

CPU_TEST(HostsTraffic, OfAGroupInsideAHostStaysThere) {
  const Ranks ranks(backend, 4, {.columns = 2, .hosts = {2, 2}});
  run_trials(ranks,
             {trial(ScatterCase{.shape = {40000}, .cluster_axis = SHUNT_CLUSTER_AXIS_1, .where = Where::kBuffer}),
              trial(GatherCase{.shape = {999}, .cluster_axis = SHUNT_CLUSTER_AXIS_1})});
  EXPECT_EQ(counted(ranks).between_hosts, 0);
}

}  // namespace
}  // namespace shunt::test
