// The tool as one process per rank, given the variables that launchers set.
#include <chrono>
#include <csignal>
#include <deque>
#include <future>
#include <thread>

#include "checkpoint/loading.h"
#include "cli/tool.h"
#include "support/backend.h"
#include "support/environment.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

struct Launcher {
  std::string name;
  std::string variables;  // with <rank>, <size> and <job>

  Words environment(int rank, int size, const Folder& meeting, const std::string& job = "7") const {
    const std::string filled =
        replace_all(replace_all(variables, "<rank>", std::to_string(rank)), "<size>", std::to_string(size));
    return words(replace_all(filled, "<job>", job), {"SHUNT_RENDEZVOUS=" + meeting.path()});
  }
};

std::vector<Launcher> launchers() {
  return {{"torchrun",
           "RANK=<rank> WORLD_SIZE=<size> LOCAL_RANK=<rank> MASTER_PORT=<job> TORCHELASTIC_RESTART_COUNT=<rank> "
           "SLURM_PROCID=0 SLURM_NTASKS=1"},
          {"open_mpi", "OMPI_COMM_WORLD_RANK=<rank> OMPI_COMM_WORLD_SIZE=<size> PMIX_NAMESPACE=<job>"},
          {"mpich", "PMI_RANK=<rank> PMI_SIZE=<size> MPI_LOCALRANKID=<rank> MPI_LOCALNRANKS=<size>"},
          {"srun", "SLURM_PROCID=<rank> SLURM_NTASKS=<size> SLURM_JOB_ID=<job> SLURM_STEP_ID=0 ENVIRONMENT=BATCH"}};
}

Words torchrun(int rank, int size, const Folder& meeting, const std::string& job = "7") {
  return launchers()[0].environment(rank, size, meeting, job);
}

// Returns rank 0's outcome. The others must succeed, and say nothing.
Outcome run_job(const Launcher& launcher, int size, const Words& arguments, const Folder& meeting) {
  std::deque<ToolProcess> others;
  for (int rank = 1; rank < size; ++rank) others.emplace_back(arguments, launcher.environment(rank, size, meeting));
  Outcome first = run_tool(arguments, launcher.environment(0, size, meeting));
  for (ToolProcess& other : others) {
    const Outcome outcome = other.wait();
    EXPECT_TRUE(succeeded(outcome));
    EXPECT_EQ(outcome.output, "");
  }
  return first;
}

void expect_result(const std::string& path, const std::string& sample) {
  EXPECT_TRUE(tokens_are_close(read_output(path).table(), sample_tensor(sample, "expected").table(), kBf16Tolerance));
}

EXEMPT_SUITE(ToolProcesses, kThreadSanitizer | kComputeSanitizer);  // its ranks are other processes

BACKEND_CASES(ToolProcesses, RunACheckpoint, launchers()) {
  const Folder meeting;
  const Folder folder;
  const Words arguments = on(backend, run_sample("deepseek_v3", folder.path("y")));
  ASSERT_TRUE(succeeded(run_job(param, 3, arguments, meeting), "3 ranks, one process each"));
  expect_result(folder.path("y"), "deepseek_v3");
  EXPECT_EQ(meeting.list(), Words{});
}

EXEMPT_TEST(ToolProcesses, CheckEveryOperation, kEverySanitizer);  // it repeats each operation many times
TEST(ToolProcesses, CheckEveryOperation) {
  const Folder meeting;
  const Outcome outcome = run_job(launchers()[0], 2, on(SHUNT_BACKEND_CPU, words("check")), meeting);
  EXPECT_TRUE(succeeded(outcome, "to rank 0: peer"));
  EXPECT_TRUE(succeeded(outcome, "every operation is right"));
}

EXEMPT_TEST(ToolProcesses, RunEveryBenchmark, kAddressSanitizer);  // slow, and more of the same
TEST(ToolProcesses, RunEveryBenchmark) {
  const Folder meeting;
  for (const std::string line :
       {"moe --tokens 1 9 --replicas 1", "gemm --tokens 5", "dispatch --tokens 9", "reduce-scatter --shape 9x64",
        "all-gather --shape 9x64 --mesh 2x1", "gemm-reduce-scatter --shape 9x64x128"}) {
    EXPECT_TRUE(succeeded(run_job(launchers()[0], 2, on(SHUNT_BACKEND_CPU, words("bench " + line)), meeting), " us "))
        << line;
  }
}

TEST(ToolProcesses, KeepConcurrentJobsApart) {
  const Folder meeting;
  const Folder folder;
  std::deque<ToolProcess> processes;
  for (const int rank : {1, 0}) {
    for (const char* job : {"mixtral", "olmoe"}) {
      processes.emplace_back(on(SHUNT_BACKEND_CPU, run_sample(job, folder.path(job))), torchrun(rank, 2, meeting, job));
    }
  }
  for (ToolProcess& process : processes) ASSERT_TRUE(succeeded(process.wait()));
  for (const char* job : {"mixtral", "olmoe"}) expect_result(folder.path(job), job);
}

TEST(ToolProcesses, TimeOutAndLeaveNothingThatMisleads) {
  const Folder meeting;
  const Folder folder;
  const Words impatient = words("run --backend cpu --timeout 0.3");
  ToolProcess follower(impatient, torchrun(1, 3, meeting));
  EXPECT_TRUE(failed(run_tool(impatient, torchrun(0, 3, meeting)), 1, "did not answer within 0.3 s"));
  const Outcome alone = follower.wait();
  EXPECT_TRUE(failed(alone, 1, "WORLD_SIZE is 3"));
  EXPECT_TRUE(failed(alone, 1, "--rendezvous"));
  ASSERT_FALSE(meeting.list().empty());

  const Words arguments = on(SHUNT_BACKEND_CPU, run_sample("olmoe", folder.path("y")));
  ToolProcess second(arguments, torchrun(1, 3, meeting));
  ToolProcess third(arguments, torchrun(2, 3, meeting));
  std::this_thread::sleep_for(std::chrono::milliseconds(300));  // they find the stale session first
  EXPECT_TRUE(succeeded(run_tool(arguments, torchrun(0, 3, meeting))));
  EXPECT_TRUE(succeeded(second.wait()));
  EXPECT_TRUE(succeeded(third.wait()));
  expect_result(folder.path("y"), "olmoe");
}

TEST(ToolProcesses, AllStopWhenOneFails) {
  const Folder meeting;
  const Folder folder;
  folder.write("y", "precious");
  const auto expect_failure = [&](const std::string& others_folder, const std::string& cause,
                                  const std::string& others_cause) {
    ToolProcess other(on(SHUNT_BACKEND_CPU, {"run", others_folder}), torchrun(1, 2, meeting));
    EXPECT_TRUE(failed(run_tool(on(SHUNT_BACKEND_CPU, run_sample("olmoe", folder.path("y"))), torchrun(0, 2, meeting)),
                       1, cause));
    EXPECT_TRUE(failed(other.wait(), 1, others_cause));
    EXPECT_EQ(folder.read("y"), "precious");
  };
  expect_failure(folder.path("nowhere"), "rank 1 has stopped", "nowhere");
  expect_failure(sample_folder("qwen3_moe_fp8"), "rank 1", "rank 0");
}

// Runs three processes, of which `victim` gets `signal` at `moment` (see preloads/killer.cpp).
void expect_survivors_to_name(int victim, int signal, const Words& command, const std::string& moment) {
  SCOPED_TRACE(command[0] + ", with rank " + std::to_string(victim) + " lost at " + moment);
  const int timeout = 5 * slowdown();
  const Folder meeting;
  Words arguments = on(SHUNT_BACKEND_CPU, command);
  arguments.push_back("--timeout=" + std::to_string(timeout));
  std::deque<ToolProcess> processes;
  for (int rank = 0; rank < 3; ++rank) {
    Words environment = torchrun(rank, 3, meeting);
    environment.insert(environment.end(), {"KILL_AT=" + moment, "KILL_WITH=" + std::to_string(signal)});
    processes.emplace_back(arguments, rank == victim ? preloading("killer", environment) : environment);
  }
  ASSERT_EQ(processes[victim].wait().status, 128 + signal);
  const auto lost = std::chrono::steady_clock::now();
  for (int rank = 0; rank < 3; ++rank) {
    if (rank == victim) continue;
    EXPECT_TRUE(failed(processes[rank].wait(), 1, "rank " + std::to_string(victim) + " did not answer")) << rank;
  }
  // The limit is loose, and only rules out waiting for the lost rank twice.
  EXPECT_LT(std::chrono::duration<double>(std::chrono::steady_clock::now() - lost).count(), 1.9 * timeout);
}

EXEMPT_TEST(ToolProcesses, NameALostRankAfterOneTimeOut, kAddressSanitizer);  // it mostly waits
TEST(ToolProcesses, NameALostRankAfterOneTimeOut) {
  SKIP_WITHOUT_PRELOADS();
  // Both commands compute very little, so that a loaded machine adds little to the wait.
  const Words run = words("run --tokens 6", {sample_folder("olmoe")});
  const Words chain = words("bench all-gather --shape 64 --topology linear --staged");  // rank 0 waits only for rank 1
  std::vector<std::future<void>> jobs;  // they mostly sleep, so they run together
  const auto start = [&](int victim, int signal, const Words& command, const std::string& moment) {
    jobs.push_back(std::async(std::launch::async, expect_survivors_to_name, victim, signal, command, moment));
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
  };
  for (const char* moment : {"write:1", "write:2", "written:5", "write:7", "execute:1", "replay:1", "replay:3"}) {
    start(2, SIGKILL, run, moment);
  }
  start(2, SIGKILL, chain, "replay:1");
  start(0, SIGKILL, run, "replay:1");
  start(2, SIGSTOP, run, "write:3");
  for (std::future<void>& job : jobs) job.get();
}

TEST(ToolProcesses, RefuseToRunDifferentJobs) {
  const Folder meeting;
  for (const auto& [option, cause] :
       {std::pair{"--intermediate 64", "the layer"}, {"--seed 1", "--seed"}, {"--tokens 5", "the input"}}) {
    ToolProcess other(words(std::string("run --backend cpu ") + option), torchrun(1, 2, meeting));
    EXPECT_TRUE(failed(run_tool(words("run --backend cpu"), torchrun(0, 2, meeting)), 1, cause));
    EXPECT_TRUE(failed(other.wait(), 1, cause));
  }
}

TEST(ToolProcesses, CheckTheLaunchersVariables) {
  const Folder meeting;
  EXPECT_TRUE(failed(run_tool(words("run --ranks 3"), torchrun(0, 2, meeting)), 2, "the launcher started 2"));
  EXPECT_TRUE(failed(run_tool({"run"}, torchrun(2, 2, meeting)), 2, "RANK is 2"));
  EXPECT_TRUE(failed(run_tool({"run"}, words("PMI_RANK=0 PMI_SIZE=2 SLURM_LOCALID=5")), 2, "SLURM_LOCALID is 5"));
  EXPECT_TRUE(succeeded(run_tool(words("run --ranks 2"), torchrun(0, 1, meeting)), "2 ranks"));
  EXPECT_TRUE(succeeded(run_tool({"run"}, words("SLURM_PROCID=0 SLURM_NTASKS=8 ENVIRONMENT=BATCH")), "1 rank\n"));
}

}  // namespace
}  // namespace shunt::test
