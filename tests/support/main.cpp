// Runs the suite in a child process, and starts a new one for the remaining tests whenever a test crashes, hangs or
// ruins the CUDA context. --in-process does without, for debuggers.
#include <gtest/gtest.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

#include "support/backend.h"
#include "support/environment.h"

namespace shunt::test {
namespace {

constexpr int kCpuTestSeconds = 300;
constexpr int kCudaTestSeconds = 30;
constexpr int kPrintedFailures = 4;  // of one test
constexpr int kRestartStatus = 75;

// Shared by the parent and its children.
struct Progress {
  int passed;
  int failed;
  int skipped;
  char running[512];      // empty between tests
  char started[1 << 22];  // each name followed by a colon, as in a filter
};

class Reporter : public testing::EmptyTestEventListener {
 public:
  Reporter(Progress& progress, bool can_restart) : progress_(progress), can_restart_(can_restart) {}

  void OnTestStart(const testing::TestInfo& test) override {
    name_ = std::string(test.test_suite_name()) + "." + test.name();
    failures_ = 0;
    std::snprintf(progress_.running, sizeof progress_.running, "%s", name_.c_str());
    const size_t used = std::strlen(progress_.started);
    std::snprintf(progress_.started + used, sizeof progress_.started - used, "%s:", name_.c_str());
    if (can_restart_) alarm((is_on_cuda() ? kCudaTestSeconds : kCpuTestSeconds) * slowdown());
  }

  void OnTestPartResult(const testing::TestPartResult& part) override {
    if (part.skipped() && (!is_on_cuda() || hopper_sm_count() > 0)) {
      std::printf("skipped %s: %s\n", name_.c_str(), part.message());
    }
    if (!part.failed() || ++failures_ > kPrintedFailures) return;
    if (failures_ == 1) std::printf("------- %s\n", name_.c_str());
    std::printf("%s:%d: %s\n", part.file_name() != nullptr ? part.file_name() : "", part.line_number(), part.message());
  }

  void OnTestEnd(const testing::TestInfo& test) override {
    const testing::TestResult& result = *test.result();
    const auto milliseconds = static_cast<long>(result.elapsed_time());
    if (result.Failed()) {
      std::printf("FAILED  %s (%ld ms, %d failures)\n", name_.c_str(), milliseconds, failures_);
    } else if (result.Passed()) {
      std::printf("ok      %s (%ld ms)\n", name_.c_str(), milliseconds);
    }
    ++(result.Failed() ? progress_.failed : result.Passed() ? progress_.passed : progress_.skipped);
    progress_.running[0] = '\0';
    if (can_restart_ && result.Failed() && is_on_cuda() && !cuda_is_usable()) _exit(kRestartStatus);
    alarm(0);
  }

 private:
  bool is_on_cuda() const { return name_.find("/cuda") != std::string::npos; }

  Progress& progress_;
  bool can_restart_;
  std::string name_;
  int failures_ = 0;
};

int run_remaining(Progress& progress, bool can_restart) {
  std::string& filter = testing::GTEST_FLAG(filter);
  if (progress.started[0] != '\0') {
    filter += (filter.find('-') == std::string::npos ? "-" : ":") + std::string(progress.started);
  }
  testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
  delete listeners.Release(listeners.default_result_printer());
  listeners.Append(new Reporter(progress, can_restart));
  return RUN_ALL_TESTS();
}

// Returns whether the last child ended cleanly, which a sanitizer's report at exit prevents.
bool run_in_children(Progress& progress) {
  while (true) {
    const pid_t child = fork();
    if (child == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      std::exit(run_remaining(progress, true));
    }
    int status = 0;
    if (child < 0 || waitpid(child, &status, 0) < 0) return false;
    if (progress.running[0] != '\0') {
      std::printf("FAILED  %s (%s)\n", progress.running, WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "exited");
      ++progress.failed;
      progress.running[0] = '\0';
    } else if (!WIFEXITED(status) || WEXITSTATUS(status) != kRestartStatus) {
      if (WIFSIGNALED(status)) std::printf("FAILED  outside any test (%s)\n", strsignal(WTERMSIG(status)));
      return status == 0;
    }
  }
}

}  // namespace
}  // namespace shunt::test

int main(int argc, char** argv) {
  using shunt::test::Progress;
  // Ranks that share a GPU wait for each other, so their streams must not share a hardware queue.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  // Tables of a few megabytes come and go all the time; faulting their pages in anew would cost more than filling them.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  testing::InitGoogleTest(&argc, argv);
  if (testing::GTEST_FLAG(list_tests)) return RUN_ALL_TESTS();

  void* shared = mmap(nullptr, sizeof(Progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) return EXIT_FAILURE;
  auto& progress = *static_cast<Progress*>(shared);
  const bool in_process = std::find(argv, argv + argc, std::string("--in-process")) != argv + argc;
  const bool is_clean = in_process ? run_remaining(progress, false) == 0 : run_in_children(progress);
  std::printf("%d passed, %d failed, %d skipped\n", progress.passed, progress.failed, progress.skipped);
  return is_clean && progress.failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
