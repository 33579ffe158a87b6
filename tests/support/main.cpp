// Runs the suite in worker processes, and replaces a worker whenever a test crashes, hangs or ruins the CUDA context.
// It takes GoogleTest's options, and these:
//
//   --jobs=N      N workers share the CPU's tests; 0 asks for one a core. The CUDA tests follow, one at a time.
//   --under=NAME  only the tests for this sanitizer: address, thread, memcheck, racecheck or synccheck
//   --in-process  no workers and no time limits, for debuggers and compute-sanitizer
#include <gtest/gtest.h>
#include <malloc.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <new>
#include <string>
#include <string_view>
#include <utility>

#include "support/backend.h"
#include "support/environment.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

constexpr int kCpuTestSeconds = 300;
constexpr int kCudaTestSeconds = 30;
constexpr int kPrintedFailures = 4;  // of one test
constexpr int kRestartStatus = 75;
constexpr int kMostWorkers = 8;  // the CPU backend has threads of its own, so more gain little

struct Options {
  int jobs = 1;
  Sanitizers under = 0;
  bool in_process = false;

  bool selects(const testing::TestInfo& test) const { return under == 0 || runs_under(under, test); }
};

using Selection = std::function<bool(const testing::TestInfo&)>;

// Shared by the parent and its workers.
struct Progress {
  std::atomic<int> passed;
  std::atomic<int> failed;
  std::atomic<int> skipped;
  std::atomic<int> claimed;         // so many of the selected tests have been started
  char running[kMostWorkers][512];  // each worker's test; empty between tests
};

// Every worker walks through all tests in the same order, and runs those that it is the first to reach.
class Worker : public testing::EmptyTestEventListener {
 public:
  Worker(Progress& progress, int index, Selection selection, bool can_restart)
      : progress_(progress), index_(index), selection_(std::move(selection)), can_restart_(can_restart) {}

  void OnTestStart(const testing::TestInfo& test) override {
    is_mine_ = selection_(test) && claim();
    if (!is_mine_) GTEST_SKIP();  // GoogleTest does not run the body of a test that is already skipped
    name_ = std::string(test.test_suite_name()) + "." + test.name();
    is_on_cuda_ = is_on_cuda(test);
    failures_ = 0;
    std::snprintf(progress_.running[index_], sizeof progress_.running[index_], "%s", name_.c_str());
    if (can_restart_) alarm((is_on_cuda_ ? kCudaTestSeconds : kCpuTestSeconds) * slowdown());
  }

  void OnTestPartResult(const testing::TestPartResult& part) override {
    if (part.skipped() && is_mine_) report_skip(part.message());
    if (!part.failed() || ++failures_ > kPrintedFailures) return;
    std::printf("------- %s\n%s:%d: %s\n", name_.c_str(), part.file_name() != nullptr ? part.file_name() : "",
                part.line_number(), part.message());
  }

  void OnTestEnd(const testing::TestInfo& test) override {
    if (!is_mine_) return;
    const testing::TestResult& result = *test.result();
    const auto milliseconds = static_cast<long>(result.elapsed_time());
    if (result.Failed()) {
      std::printf("FAILED  %s (%ld ms, %d failures)\n", name_.c_str(), milliseconds, failures_);
    } else if (result.Passed()) {
      std::printf("ok      %s (%ld ms)\n", name_.c_str(), milliseconds);
    }
    ++(result.Failed() ? progress_.failed : result.Passed() ? progress_.passed : progress_.skipped);
    progress_.running[index_][0] = '\0';
    if (can_restart_ && result.Failed() && is_on_cuda_ && !cuda_is_usable()) _exit(kRestartStatus);
    alarm(0);
  }

 private:
  bool claim() {
    int position = reached_++;
    return progress_.claimed.compare_exchange_strong(position, reached_);
  }

  void report_skip(const char* reason) {
    if (!is_on_cuda_ || gpu_sm_count() > 0) {
      std::printf("skipped %s: %s\n", name_.c_str(), reason);
    } else if (!std::exchange(has_reported_no_gpu_, true)) {
      std::printf("skipped the CUDA tests: %s\n", reason);
    }
  }

  Progress& progress_;
  int index_;
  Selection selection_;
  bool can_restart_;
  int reached_ = 0;
  bool is_mine_ = false;
  bool is_on_cuda_ = false;
  bool has_reported_no_gpu_ = false;
  std::string name_;
  int failures_ = 0;
};

int work(Progress& progress, int index, const Selection& selection, bool can_restart) {
  testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
  delete listeners.Release(listeners.default_result_printer());
  listeners.Append(new Worker(progress, index, selection, can_restart));
  return RUN_ALL_TESTS();
}

// Returns whether every worker ended cleanly, which a sanitizer's report at exit prevents.
bool run_in_workers(Progress& progress, int count, const Selection& selection) {
  std::array<pid_t, kMostWorkers> workers{};
  const auto start = [&](int index) {
    workers[index] = fork();
    if (workers[index] != 0) return workers[index] > 0;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    std::exit(work(progress, index, selection, true));
  };

  progress.claimed = 0;
  bool is_clean = true;
  for (int index = 0; index < count; ++index) is_clean &= start(index);
  int status = 0;
  for (pid_t ended = wait(&status); ended > 0; ended = wait(&status)) {
    const auto index = static_cast<int>(std::ranges::find(workers, ended) - workers.begin());
    if (index == kMostWorkers) continue;  // a child that this process had before its exec
    char* const running = progress.running[index];
    const char* const cause = WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "exited";
    if (running[0] != '\0') {
      std::printf("FAILED  %s (%s)\n", running, cause);
      ++progress.failed;
      running[0] = '\0';
      is_clean &= start(index);
    } else if (WIFEXITED(status) && WEXITSTATUS(status) == kRestartStatus) {
      is_clean &= start(index);
    } else if (status != 0) {
      if (WIFSIGNALED(status)) std::printf("FAILED  outside any test (%s)\n", cause);
      is_clean = false;
    }
  }
  return is_clean;
}

bool run(Progress& progress, const Options& options) {
  if (options.in_process) {
    return work(progress, 0, [&](const auto& test) { return options.selects(test); }, false) == 0;
  }
  const auto on_cuda = [&](bool wanted) {
    return [&options, wanted](const auto& test) { return is_on_cuda(test) == wanted && options.selects(test); };
  };
  // The CUDA tests have the card to themselves: processes only take turns on it, and some tests watch its memory.
  const bool is_cpu_clean = run_in_workers(progress, options.jobs, on_cuda(false));
  return run_in_workers(progress, 1, on_cuda(true)) && is_cpu_clean;
}

int core_count() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

bool read_option(std::string_view argument, Options& options) {
  const std::string_view value = argument.substr(argument.find('=') + 1);
  if (argument.starts_with("--jobs=")) {
    const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), options.jobs);
    options.jobs = std::min(options.jobs == 0 ? core_count() : options.jobs, kMostWorkers);
    return error == std::errc() && end == value.data() + value.size() && options.jobs > 0;
  }
  if (argument.starts_with("--under=")) {
    options.under = sanitizer_named(value);
    return options.under != 0;
  }
  options.in_process |= argument == "--in-process";
  return argument == "--in-process";
}

}  // namespace
}  // namespace shunt::test

int main(int argc, char** argv) {
  using namespace shunt::test;
  // Ranks that share a GPU wait for each other, so their streams must not share a hardware queue.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  // Tables of a few megabytes come and go all the time; faulting their pages in anew would cost more than filling them.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  testing::InitGoogleTest(&argc, argv);
  if (testing::GTEST_FLAG(list_tests)) return RUN_ALL_TESTS();
  // A DISABLED_ test would be missing from every count.
  testing::GTEST_FLAG(also_run_disabled_tests) = true;
  // Each worker would otherwise shuffle by its own clock.
  if (testing::GTEST_FLAG(shuffle) && testing::GTEST_FLAG(random_seed) == 0) {
    testing::GTEST_FLAG(random_seed) = getpid() % 99999 + 1;
    std::printf("shuffling with --gtest_random_seed=%d\n", testing::GTEST_FLAG(random_seed));
  }

  Options options;
  for (int at = 1; at < argc; ++at) {
    if (read_option(argv[at], options)) continue;
    std::fprintf(stderr, "cannot use %s; besides GoogleTest's options there are --jobs=N, --in-process and\n%s\n",
                 argv[at], "--under=address|thread|memcheck|racecheck|synccheck");
    return 2;
  }

  void* shared = mmap(nullptr, sizeof(Progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) return EXIT_FAILURE;
  Progress& progress = *new (shared) Progress{};
  const bool is_clean = run(progress, options);
  for (const std::string& name : stale_exemptions()) {
    std::printf("FAILED  an exemption names no test: %s\n", name.c_str());
    ++progress.failed;
  }
  const int passed = progress.passed, failed = progress.failed, skipped = progress.skipped;
  if (passed + failed + skipped == 0) std::printf("no test was selected\n");
  std::printf("%d passed, %d failed, %d skipped\n", passed, failed, skipped);
  return is_clean && failed == 0 && passed + skipped > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
