// A rank that reports success has the right result, whenever a peer gives up.
#include <algorithm>
#include <chrono>
#include <numeric>
#include <thread>

#include "collectives/fused_trial.h"
#include "collectives/gather_trial.h"
#include "collectives/scatter_trial.h"
#include "mesh/round_trip.h"
#include "mesh/workloads.h"
#include "support/backend.h"
#include "support/exemptions.h"
#include "support/random.h"

namespace shunt::test {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// A rank that gives up races with its peers by design. What must hold is that nobody then reports success.
EXEMPT_SUITE(MeshAbort, kThreadSanitizer | kRacecheck);

// ---- A peer gives up while it is being read ----

struct ReadCase {
  std::string name;
  bool gathers;
  bool is_aborted;  // otherwise it times out
};

const std::vector<ReadCase> kReadCases = {{"reduce_scatter_aborted", false, true},
                                          {"reduce_scatter_timed_out", false, false},
                                          {"all_gather_aborted", true, true},
                                          {"all_gather_timed_out", true, false}};

// One rank's collective on 16 Mi ones in a buffer. Rank 0 is made the slower. It owns the whole of the sum, and its
// output is misaligned (slow on the GPU) and has never been touched (slow on the CPU).
class OnesInABuffer {
 public:
  static constexpr int64_t kShape[] = {1, 16 << 20};
  static constexpr size_t kBytes = kShape[1] * sizeof(float);

  OnesInABuffer(const Rank& rank, bool gathers)
      : rank_(rank), gathers_(gathers), plan_(make_plan(rank, gathers)), input_(rank, Where::kBuffer, kBytes) {
    const std::vector<float> ones(kShape[1], 1.0F);
    rank.copy(input_.data(), ones.data(), kBytes);
    REQUIRE_OK(shunt_memory_allocate(rank.context(), SHUNT_MEMORY_DEVICE, output_bytes() + sizeof(float), &memory_));
    if (rank.index() == 1) overwrite(rank, memory_, output_bytes());
    rank.synchronize();
  }
  OnesInABuffer(const OnesInABuffer&) = delete;
  OnesInABuffer& operator=(const OnesInABuffer&) = delete;
  ~OnesInABuffer() { shunt_memory_free(rank_.context(), memory_); }

  const Plan& plan() const { return plan_; }

  void queue_and_zero_the_input() const {
    const auto gather = sized<shunt_all_gather_args>({.input = input_.data(), .output = output()});
    const auto scatter = sized<shunt_reduce_scatter_args>({.input = input_.data(), .output = output()});
    REQUIRE_OK(gathers_ ? shunt_all_gather_execute(plan_.get(), &gather, rank_.stream())
                        : shunt_reduce_scatter_execute(plan_.get(), &scatter, rank_.stream()));
    REQUIRE_OK(shunt_memory_fill(rank_.context(), input_.data(), 0, kBytes, rank_.stream()));
  }

  int64_t count_wrong() const {
    std::vector<float> values(output_bytes() / sizeof(float));
    rank_.copy(values.data(), output(), output_bytes());
    rank_.synchronize();
    return std::ssize(values) - std::count(values.data(), values.data() + values.size(), gathers_ ? 1.0F : 2.0F);
  }

 private:
  static Plan make_plan(const Rank& rank, bool gathers) {
    if (gathers) {
      return {rank, shunt_all_gather_plan,
              sized<shunt_all_gather_desc>(
                  {.shape = kShape, .num_dims = 2, .element_bytes = sizeof(float), .num_workers = 1})};
    }
    return {rank, shunt_reduce_scatter_plan,
            sized<shunt_reduce_scatter_desc>({.shape = kShape, .num_dims = 2, .has_dim = 1, .dtype = SHUNT_DTYPE_F32})};
  }

  size_t output_bytes() const { return gathers_ ? 2 * kBytes : kBytes; }
  float* output() const { return static_cast<float*>(memory_) + (rank_.index() == 0 ? 1 : 0); }

  const Rank& rank_;
  bool gathers_;
  Plan plan_;
  Arena input_;
  void* memory_ = nullptr;
};

EXEMPT_TEST(MeshAbort, APeerGivesUpWhileItIsBeingRead, kEverySanitizer);  // too large
BACKEND_CASES(MeshAbort, APeerGivesUpWhileItIsBeingRead, kReadCases) {
  const Rank reader(backend, 0, 2, {.timeout_ms = 1000});
  const Rank source(backend, 1, 2, {.timeout_ms = 20});
  const OnesInABuffer slow(reader, param.gathers);
  const OnesInABuffer fast(source, param.gathers);
  shunt_mesh* meshes[] = {reader.mesh(), source.mesh()};
  REQUIRE_OK(shunt_mesh_connect_local(meshes, 2));

  // An aborted rank gives up at the first wait whose peer has not yet come: here, its last. A GPU reads too quickly for
  // the host to aim an abort, so there the abort comes first, and the work is a graph, which a finished mesh still
  // runs.
  const Graph graph = source.capture([&] { fast.queue_and_zero_the_input(); });
  slow.queue_and_zero_the_input();
  std::this_thread::sleep_for(20ms);
  if (param.is_aborted && backend == SHUNT_BACKEND_CUDA) REQUIRE_OK(shunt_mesh_abort(source.mesh()));
  source.launch(graph);
  std::this_thread::sleep_for(10ms);
  if (param.is_aborted) REQUIRE_OK(shunt_mesh_abort(source.mesh()));
  source.synchronize();

  if (const shunt_status status = slow.plan().finish(); status == SHUNT_OK) {
    EXPECT_EQ(slow.count_wrong(), 0);
  } else {
    EXPECT_STATUS(status, SHUNT_ERROR_TIMEOUT, "rank 1");
  }
}

// ---- Aborts at random moments ----

constexpr int kRanks = 3;
constexpr int kAborts = 24;  // of each case

void add_gathers(std::vector<TrialCase>& cases, shunt_topology topology, const std::string& name) {
  // The shards differ in length, so that some ranks finish long before others.
  const auto add = [&](const char* memory, Where input, Where output) {
    cases.push_back(trial(GatherCase{.name = name + memory,
                                     .shape = {0, 512},
                                     .lengths = {300, 1, 40},
                                     .topology = topology,
                                     .num_workers = topology == SHUNT_TOPOLOGY_RING ? 1 : 0,
                                     .input = input,
                                     .output = output}));
  };
  add("_staged", Where::kDevice, Where::kDevice);
  add("_to_pinned", Where::kDevice, Where::kPinned);
  add("_to_a_buffer", Where::kDevice, Where::kBuffer);
  add("_from_a_buffer", Where::kBuffer, Where::kDevice);
}

std::vector<TrialCase> every_path() {
  std::vector<TrialCase> cases = {
      trial(ScatterCase{.name = "reduce_scatter_low_latency", .shape = {4099}}),
      trial(ScatterCase{.name = "reduce_scatter_staged", .shape = {2, 30000}, .dim = 0}),
      trial(
          ScatterCase{.name = "reduce_scatter_from_a_buffer", .shape = {1, 80000}, .dim = 0, .where = Where::kBuffer}),
      trial(ScatterCase{
          .name = "reduce_scatter_in_place", .shape = {1, 80000}, .dim = 0, .where = Where::kBuffer, .in_place = true}),
      trial(ScatterCase{.name = "all_reduce_low_latency", .shape = {4099}, .is_all_reduce = true}),
      trial(ScatterCase{.name = "all_reduce_in_one_hop", .shape = {12000}, .is_all_reduce = true, .in_place = true}),
      trial(
          ScatterCase{.name = "all_reduce_staged", .shape = {131075}, .dtype = SHUNT_DTYPE_F32, .is_all_reduce = true}),
      trial(ScatterCase{.name = "all_reduce_in_place_in_a_buffer",
                        .shape = {131075},
                        .dtype = SHUNT_DTYPE_F32,
                        .where = Where::kBuffer,
                        .is_all_reduce = true,
                        .in_place = true}),
      trial(GatherCase{.name = "all_gather_in_place", .shape = {20000}, .output = Where::kBuffer, .in_place = true}),
      trial(GatherCase{.name = "all_gather_low_latency", .shape = {2001}}),
      trial(FusedCase{.name = "gemm_reduce_scatter", .rows = {31}, .n = 64, .k = 64}),
      trial(FusedCase{
          .name = "gemm_reduce_scatter_to_a_buffer", .rows = {31}, .n = 64, .k = 64, .where = Where::kBuffer}),
      trial(RoundTripCase{.name = "dispatch", .combines = false}),
      trial(RoundTripCase{.name = "dispatch_and_combine"})};
  add_gathers(cases, SHUNT_TOPOLOGY_DIRECT, "all_gather_direct");
  add_gathers(cases, SHUNT_TOPOLOGY_RING, "all_gather_ring");
  add_gathers(cases, SHUNT_TOPOLOGY_LINEAR, "all_gather_linear");
  for (const auto& [tokens, name] : {std::pair{SHUNT_TOKENS_SHARDED, "moe_sharded"},
                                     {SHUNT_TOKENS_REPLICATED, "moe_replicated"},
                                     {SHUNT_TOKENS_REPLICATED_SCATTER, "moe_replicated_scatter"}}) {
    cases.emplace_back(moe_trial(SHUNT_COMBINE_ORDERED, tokens)).name = name + std::string("_ordered");
    cases.emplace_back(moe_trial(SHUNT_COMBINE_REDUCE, tokens)).name = name + std::string("_reduce");
  }
  return cases;
}

// Every rank makes one call and then overwrites its input, as it may. The victim goes on to make two more calls, with
// that garbage, which its peers never make. The work is in graphs, since a finished mesh refuses direct calls.
class AbortedStep {
 public:
  AbortedStep(shunt_backend backend, const TrialCase& param, int round, const RankOptions& options)
      : ranks_(backend, kRanks, options), victim_(round % kRanks) {
    for (const Rank& rank : ranks_) trials_.emplace_back(param.make(rank))->prepare(round);
    ranks_.connect();
    for (const Rank& rank : ranks_) {
      const Trial& trial = *trials_[rank.index()];
      graphs_.push_back(rank.capture([&] {
        trial.queue();
        trial.queue_overwrite();
        for (int call = 0; call < 2 && rank.index() == victim_; ++call) trial.queue();
      }));
    }
  }

  void launch(int rank) const { ranks_[rank].launch(graphs_[rank]); }
  void abort() const { REQUIRE_OK(shunt_mesh_abort(ranks_[victim_].mesh())); }

  void wait_for_survivors() const {
    for (const Rank& rank : ranks_) {
      if (rank.index() != victim_) rank.synchronize();
    }
  }

  // Returns how many survivors report success.
  int check() const {
    ranks_.synchronize();
    int successes = 0;
    for (int rank = 0; rank < kRanks; ++rank) {
      const shunt_status status = trials_[rank]->plan().finish();
      if (rank == victim_) {
        EXPECT_TRUE(status == SHUNT_ERROR_ABORTED || status == SHUNT_ERROR_TIMEOUT) << shunt_status_name(status);
      } else if (status == SHUNT_OK) {
        trials_[rank]->check();
        ++successes;
      } else {
        EXPECT_STATUS(status, SHUNT_ERROR_TIMEOUT, "rank ");
      }
    }
    return successes;
  }

 private:
  Ranks ranks_;
  int victim_;
  std::vector<std::unique_ptr<Trial>> trials_;
  std::vector<Graph> graphs_;
};

// The seed fixes the order of the events and their spacing. A busy machine may add time-outs, which are failures of the
// same kind, so nothing here depends on speed.
void abort_at_random_moments(shunt_backend backend, const TrialCase& param, const std::vector<int>& hosts) {
  Clock::duration step_time{};
  {
    // The latest moment: the survivors have finished, so they must succeed.
    const AbortedStep step(backend, param, 0, {.hosts = hosts});
    const Clock::time_point start = Clock::now();
    for (int rank = 0; rank < kRanks; ++rank) step.launch(rank);
    step.wait_for_survivors();
    step_time = std::min<Clock::duration>(Clock::now() - start, 5ms);
    step.abort();
    EXPECT_EQ(step.check(), kRanks - 1);
  }
  Random random(std::accumulate(param.name.begin(), param.name.end(), uint64_t{1}));
  for (int round = 1; round <= kAborts; ++round) {
    SCOPED_TRACE("round " + std::to_string(round));
    const AbortedStep step(backend, param, round, {.timeout_ms = 25, .hosts = hosts});
    std::vector<int> launches(kRanks);
    std::iota(launches.begin(), launches.end(), 0);
    for (int at = 1; at < kRanks; ++at) std::swap(launches[at], launches[random.below(at + 1)]);
    // An abort before a rank has started mostly ends its first wait, so half of them follow the last launch.
    const int64_t launches_before_abort = std::min<int64_t>(random.below(2 * kRanks), kRanks);
    for (int at = 0; at <= kRanks; ++at) {
      std::this_thread::sleep_for(step_time * random.uniform(0, 1));
      if (at == launches_before_abort) step.abort();
      if (at < kRanks) step.launch(launches[at]);
    }
    step.check();
  }
}

BACKEND_CASES(MeshAbort, AtRandomMoments, every_path()) { abort_at_random_moments(backend, param, {}); }

// Across hosts each operation has one path, whatever the memory and the size.
std::vector<TrialCase> every_path_across_hosts() {
  std::vector<TrialCase> cases = every_path();
  std::erase_if(cases, [](const TrialCase& each) {
    const auto has = [&](const char* part) { return each.name.find(part) != std::string::npos; };
    return !(has("_staged") || has("dispatch") || has("moe_sharded")) || has("linear");
  });
  return cases;
}

CPU_CASES(MeshAbort, AcrossHosts, every_path_across_hosts()) { abort_at_random_moments(backend, param, {2, 1}); }

}  // namespace
}  // namespace shunt::test
