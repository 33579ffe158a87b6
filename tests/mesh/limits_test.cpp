// The CPU backend in a process that forks, has a file size limit, or holds very many ranks.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <deque>
#include <thread>
#include <vector>

#include "collectives/gather_trial.h"
#include "mesh/processes.h"
#include "support/backend.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

// Sets the soft limit on a resource, within the hard one, for as long as it lives.
class SoftLimit {
 public:
  SoftLimit(int resource, rlim_t value) : resource_(resource) {
    getrlimit(resource, &before_);
    const rlimit limit{std::min(value, before_.rlim_max), before_.rlim_max};
    EXPECT_EQ(setrlimit(resource, &limit), 0);
  }
  SoftLimit(const SoftLimit&) = delete;
  SoftLimit& operator=(const SoftLimit&) = delete;
  ~SoftLimit() { setrlimit(resource_, &before_); }

 private:
  int resource_;
  rlimit before_{};
};

shunt_status try_buffer(const Rank& rank, size_t bytes) {
  shunt_buffer* buffer = nullptr;
  const shunt_status status = shunt_buffer_create(rank.mesh(), bytes, &buffer);
  shunt_buffer_destroy(buffer);
  return status;
}

// A context, a stream, a mesh and a buffer: between them they take every lock that the whole process shares.
shunt_status use_a_new_rank() {
  const auto context_desc = sized<shunt_context_desc>({.backend = SHUNT_BACKEND_CPU, .cpu_threads = 1});
  const auto mesh_desc = sized<shunt_mesh_desc>({.num_ranks = 1});
  shunt_context* context = nullptr;
  shunt_mesh* mesh = nullptr;
  shunt_buffer* buffer = nullptr;
  shunt_status status = shunt_context_create(&context_desc, &context);
  if (status == SHUNT_OK) status = shunt_mesh_create(context, &mesh_desc, &mesh);
  if (status == SHUNT_OK) status = shunt_buffer_create(mesh, 1, &buffer);
  shunt_buffer_destroy(buffer);
  shunt_mesh_destroy(mesh);
  shunt_context_destroy(context);
  return status;
}

pid_t start_child(const std::function<shunt_status()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(body());
  }
  return child;
}

// The child's status, or -1 if it hangs or crashes.
int outcome_of(pid_t child) {
  int status = 0;
  return child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

EXEMPT_SUITE(Fork, kEverySanitizer);  // their own locks do not survive a fork
// It takes a fresh process, which forks several times faster than one that has run other tests.
TEST(Fork, ChildrenOfABusyParentDoNotHang) {
  on_processes(1, [](Process& /*process*/) {
    const Rank rank(SHUNT_BACKEND_CPU, 0, 1, {.mesh_for_one = true});
    const std::jthread busy([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        for (int call = 0; call < 1000; ++call) EXPECT_OK(shunt_stream_synchronize(rank.context(), rank.stream()));
        EXPECT_OK(try_buffer(rank, 1));
      }
    });
    std::vector<pid_t> children(20);
    for (size_t done = 0; done < 3000 && !HasFailure(); done += children.size()) {
      for (pid_t& child : children) child = start_child(use_a_new_rank);
      for (const pid_t child : children) EXPECT_EQ(outcome_of(child), SHUNT_OK);
    }
  });
}

TEST(Fork, AChildIsRefusedItsParentsStream) {
  const Rank rank(SHUNT_BACKEND_CPU);
  EXPECT_EQ(outcome_of(start_child([&] { return shunt_stream_synchronize(rank.context(), rank.stream()); })),
            SHUNT_ERROR_INVALID_ARGUMENT);
}

TEST(ProcessLimits, SharedMemoryBeyondTheFileSizeLimitIsRefused) {
  const Ranks ranks(SHUNT_BACKEND_CPU, 2);
  const int64_t elements = 4 << 20;
  const auto desc = sized<shunt_reduce_scatter_desc>({.shape = &elements, .num_dims = 1});
  testing::AssertionResult buffer_is_refused = testing::AssertionFailure();
  testing::AssertionResult plan_is_refused = testing::AssertionFailure();
  shunt_status at_the_limit = SHUNT_OK;
  {
    const SoftLimit limit(RLIMIT_FSIZE, 1 << 20);  // nothing may be printed under it: the log may be a larger file
    shunt_plan* plan = nullptr;
    buffer_is_refused = has_status(try_buffer(ranks[0], 2 << 20), SHUNT_ERROR_OUT_OF_MEMORY, "ulimit -f");
    plan_is_refused = has_status(shunt_reduce_scatter_plan(ranks[0].context(), ranks[0].mesh(), &desc, &plan),
                                 SHUNT_ERROR_OUT_OF_MEMORY, "ulimit -f");
    at_the_limit = try_buffer(ranks[0], 1 << 20);
  }
  EXPECT_TRUE(buffer_is_refused);
  EXPECT_TRUE(plan_is_refused);
  EXPECT_OK(at_the_limit);
  run_trials(ranks, {trial(GatherCase{.shape = {64}})});
}

EXEMPT_TEST(ProcessLimits, ConnectsTheMostRanks, kEverySanitizer);  // too many threads
TEST(ProcessLimits, ConnectsTheMostRanks) {
  const SoftLimit descriptors(RLIMIT_NOFILE, RLIM_INFINITY);  // each plan holds a file until its rank has connected
  const Ranks ranks(SHUNT_BACKEND_CPU, SHUNT_MAX_RANKS, {.columns = 32});
  std::deque<GatherTrial> trials;
  for (const Rank& rank : ranks)
    trials.emplace_back(rank, GatherCase{.shape = {8}, .cluster_axis = SHUNT_CLUSTER_AXIS_0});
  ranks.connect();
  // Groups are independent, so the last column will do. A thousand polling threads would crawl on a few cores.
  for (int rank = 31; rank < SHUNT_MAX_RANKS; rank += 32) trials[rank].prepare(0);
  for (int rank = 31; rank < SHUNT_MAX_RANKS; rank += 32) trials[rank].queue();
  for (int rank = 31; rank < SHUNT_MAX_RANKS; rank += 32) {
    REQUIRE_OK(trials[rank].plan().finish());
    trials[rank].check();
  }
}

}  // namespace
}  // namespace shunt::test
