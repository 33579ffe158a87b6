// A collective runs in bursts, with no synchronisation inside one. The calls of a burst pass different data through the
// same two tensors, so a rank that reads too early or too late gets another call's values.
#include <algorithm>
#include <array>
#include <numeric>

#include "check/checks.h"
#include "check/nccl.h"
#include "commands/bench.h"
#include "data/random.h"
#include "ranks/timing.h"
#include "support/errors.h"

namespace shunt::cli {
namespace {

constexpr int kBurst = 3;
constexpr int64_t kElementBytes = 2;

// One rank's plan and tensors.
class Burst {
 public:
  Burst(const Rank& rank, int num_ranks, const Options& options, Collective collective, int64_t elements,
        const RandomValues& values)
      : rank_(rank), collective_(collective), elements_(elements), part_(elements / num_ranks) {
    plan_ = make_plan();
    const bool gathers = collective == Collective::kAllGather;
    const bool scatters = collective == Collective::kReduceScatter;
    input_ = allocate_tensor(rank, options.collective, (gathers ? part_ : elements) * kElementBytes);
    output_ = allocate_tensor(rank, options.collective, (scatters ? part_ : elements) * kElementBytes);
    for (int index = 0; index < kBurst; ++index) {
      std::vector<int> ids(num_ranks);
      std::iota(ids.begin(), ids.end(), index * num_ranks);
      calls_[index] = {rank.allocate(input_.size()), rank.allocate(output_.size()), expected(values, ids)};
      values.fill(rank, calls_[index].source, ids[rank.index()]);
    }
  }

  void queue_call() const {
    const void* input = input_.data();
    void* output = output_.data();
    if (collective_ == Collective::kReduceScatter) {
      const auto args = sized<shunt_reduce_scatter_args>({.input = input, .output = output});
      check(shunt_reduce_scatter_execute(plan_.get(), &args, rank_.stream()));
    } else if (collective_ == Collective::kAllGather) {
      const auto args = sized<shunt_all_gather_args>({.input = input, .output = output});
      check(shunt_all_gather_execute(plan_.get(), &args, rank_.stream()));
    } else {
      const auto args = sized<shunt_all_reduce_args>({.num_elements = elements_, .input = input, .output = output});
      check(shunt_all_reduce_execute(plan_.get(), &args, rank_.stream()));
    }
  }

  void queue_nccl(const NcclRanks& nccl) const {
    nccl.queue(rank_, collective_, input_.data(), output_.data(), elements_);
  }

  void run(Team& team) const {
    for (const Call& call : calls_) {
      rank_.copy(input_.data(), call.source.data(), input_.size());
      queue_call();
      rank_.copy(call.result.data(), output_.data(), output_.size());
      team.pause(rank_);
    }
    rank_.finish(plan_);
  }

  void compare() const {
    for (const Call& call : calls_) {
      const Bytes got = rank_.download(call.result, {0, std::ssize(call.expected)});
      if (got == call.expected) continue;
      fail("wrong result: element {} of rank {} differs",
           (std::ranges::mismatch(got, call.expected).in1 - got.begin()) / kElementBytes, rank_.index());
    }
  }

 private:
  struct Call {
    Array source;
    Array result;
    Bytes expected;
  };

  Plan make_plan() const {
    if (collective_ == Collective::kReduceScatter) {
      const auto desc = sized<shunt_reduce_scatter_desc>({.shape = &elements_, .num_dims = 1});
      return Plan(shunt_reduce_scatter_plan, rank_.context(), rank_.mesh(), &desc);
    }
    if (collective_ == Collective::kAllGather) {
      const auto desc = sized<shunt_all_gather_desc>({.shape = &part_, .num_dims = 1, .element_bytes = kElementBytes});
      return Plan(shunt_all_gather_plan, rank_.context(), rank_.mesh(), &desc);
    }
    const auto desc = sized<shunt_all_reduce_desc>({.max_elements = elements_});
    return Plan(shunt_all_reduce_plan, rank_.context(), rank_.mesh(), &desc);
  }

  // `ids` names each rank's sequence of values.
  Bytes expected(const RandomValues& values, const std::vector<int>& ids) const {
    std::vector<int> hosts(ids.size());
    for (int rank = 0; rank < std::ssize(ids); ++rank) hosts[rank] = rank_.host_of(rank);
    if (collective_ == Collective::kReduceScatter) return values.sum(ids, hosts, {rank_.index() * part_, part_});
    Bytes whole;
    for (int rank = 0; rank < std::ssize(ids); ++rank) {
      const Bytes part = collective_ == Collective::kAllGather ? values.bytes(ids[rank], {0, part_})
                                                               : values.sum(ids, hosts, {rank * part_, part_});
      whole.insert(whole.end(), part.begin(), part.end());
    }
    return whole;
  }

  const Rank& rank_;
  Collective collective_;
  int64_t elements_;
  int64_t part_;
  Plan plan_;
  Array input_;
  Array output_;
  std::array<Call, kBurst> calls_;
};

}  // namespace

Checked check_collective(Team& team, const Options& options, Collective collective, int64_t elements, int rounds,
                         const RandomValues& values, const NcclRanks& nccl) {
  PerRank<std::optional<Burst>> bursts(team.size());
  team.each([&](const Rank& rank) {
    bursts[rank.index()].emplace(rank, team.size(), options, collective, elements, values);
  });
  team.connect();
  for (int round = 0; round < rounds; ++round) {
    team.each([&](const Rank& rank) { bursts[rank.index()]->run(team); });
    team.each([&](const Rank& rank) { bursts[rank.index()]->compare(); });
  }

  const int calls =
      team.on_gpu() ? calls_per_graph(team, static_cast<double>(team.size() * elements * kElementBytes)) : 1;
  Checked checked{.calls = rounds * kBurst};
  checked.microseconds = time_calls(team, calls, [&](const Rank& rank, int) { bursts[rank.index()]->queue_call(); });
  if (!nccl.obstacle().empty()) return checked;
  // NCCL connects its ranks in the first call of each kind, which a graph must not hold.
  team.each([&](const Rank& rank) { bursts[rank.index()]->queue_nccl(nccl); });
  checked.nccl_microseconds =
      time_calls(team, calls, [&](const Rank& rank, int) { bursts[rank.index()]->queue_nccl(nccl); });
  return checked;
}

}  // namespace shunt::cli
