#include "mesh/processes.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <thread>

namespace shunt::test {
namespace {

using namespace std::chrono_literals;

constexpr int kMaxProcesses = 8;
constexpr const char* kSeatVariable = "SHUNT_TEST_SEAT";  // "<index> <the board's descriptor>"

// Whatever in this suite opens NCCL, it listens and talks on loopback alone.
[[maybe_unused]] const bool kKeepsNcclLocal =
    setenv("NCCL_SOCKET_IFNAME", "lo", 1) + setenv("NCCL_NET", "Socket", 1) + setenv("NCCL_RAS_ENABLE", "0", 1) == 0;

pid_t spawn_seat(int index, int board_descriptor) {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  std::string program = "/proc/self/exe";
  std::string in_process = "--in-process";
  std::string filter = std::string("--gtest_filter=") + test.test_suite_name() + "." + test.name();
  std::string seat = std::string(kSeatVariable) + "=" + std::to_string(index) + " " + std::to_string(board_descriptor);
  std::vector<char*> variables = {seat.data()};
  for (char** variable = environ; *variable != nullptr; ++variable) {
    if (std::strncmp(*variable, "GTEST_", std::strlen("GTEST_")) != 0) variables.push_back(*variable);
  }
  variables.push_back(nullptr);
  char* arguments[] = {program.data(), in_process.data(), filter.data(), nullptr};
  pid_t child = 0;
  if (posix_spawn(&child, program.c_str(), nullptr, nullptr, arguments, variables.data()) != 0) {
    throw std::runtime_error("cannot start a rank's process");
  }
  return child;
}

}  // namespace

struct Process::Board {
  struct Seat {
    std::atomic<uint32_t> round;
    std::atomic<bool> is_victim;
    std::atomic<bool> has_ended;
    std::byte notes[2][SHUNT_TICKET_BYTES];  // by the round's parity
  };

  Seat seats[kMaxProcesses];
  std::atomic<bool> has_failed;

  static Board* map(int descriptor) {
    void* board = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (board == MAP_FAILED) throw std::runtime_error("cannot map the processes' board");
    return static_cast<Board*>(board);
  }

  void wait_until(const std::function<bool()>& condition) const {
    for (; !condition(); std::this_thread::sleep_for(200us)) {
      if (has_failed) throw std::runtime_error("another process has failed");
    }
  }
};

Process::Process(int index, int count, int board_descriptor)
    : board_(Board::map(board_descriptor)), seat_(index), living_(count) {
  std::iota(living_.begin(), living_.end(), 0);
}

int Process::index() const { return static_cast<int>(std::ranges::find(living_, seat_) - living_.begin()); }

void Process::all_gather(const void* mine, void* all, size_t bytes) {
  const uint32_t round = ++round_;
  std::memcpy(board_->seats[seat_].notes[round % 2], mine, bytes);
  board_->seats[seat_].round = round;
  for (int at = 0; at < count(); ++at) {
    const Board::Seat& seat = board_->seats[living_[at]];
    board_->wait_until([&] { return seat.round >= round; });
    std::memcpy(static_cast<std::byte*>(all) + at * bytes, seat.notes[round % 2], bytes);
  }
}

void Process::meet() {
  char nothing[2] = {};
  all_gather(&nothing[0], &nothing[1], 0);
}

shunt_status Process::try_connect(const Rank& rank) {
  const auto gather = [](void* self, const void* mine, void* all, size_t bytes) {
    static_cast<Process*>(self)->all_gather(mine, all, bytes);
    return 0;
  };
  return shunt_mesh_connect_with(rank.mesh(), gather, this);
}

void Process::connect(const Rank& rank) {
  REQUIRE_OK(try_connect(rank));
  meet();
}

void Process::connect_by_tickets(const Rank& rank) {
  Bytes mine(SHUNT_TICKET_BYTES);
  Bytes all(mine.size() * count());
  REQUIRE_OK(shunt_mesh_export(rank.mesh(), mine.data()));
  all_gather(mine.data(), all.data(), mine.size());
  REQUIRE_OK(shunt_mesh_connect(rank.mesh(), all.data(), all.size()));
  meet();
}

void Process::run(const Rank& rank, const std::vector<TrialCase>& cases) {
  run_trials({&rank}, [&] { connect(rank); }, cases);
}

void Process::kill(int victim) {
  meet();
  Board::Seat& seat = board_->seats[living_[victim]];
  if (victim == index()) {
    seat.is_victim = !testing::Test::HasFailure();
    raise(SIGKILL);
  }
  board_->wait_until([&] { return seat.has_ended.load(); });
  living_.erase(living_.begin() + victim);
}

void Process::pretend_to_be_on_host(int host) { setenv("NCCL_HOSTID", ("host" + std::to_string(host)).c_str(), 1); }

void on_processes(int count, const std::function<void(Process&)>& body) {
  if (const char* seat = std::getenv(kSeatVariable)) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    char* rest = nullptr;
    const auto index = static_cast<int>(std::strtol(seat, &rest, 10));
    try {
      Process process(index, count, static_cast<int>(std::strtol(rest, nullptr, 10)));
      body(process);
    } catch (const std::exception& error) {
      ADD_FAILURE() << "process " << index << ": " << error.what();
    }
    std::fflush(stdout);
    _exit(testing::Test::HasFailure() ? EXIT_FAILURE : EXIT_SUCCESS);
  }

  const int descriptor = memfd_create("board", 0);
  ASSERT_EQ(ftruncate(descriptor, sizeof(Process::Board)), 0);
  Process::Board& board = *Process::Board::map(descriptor);
  std::vector<pid_t> children(count);
  for (int index = 0; index < count; ++index) children[index] = spawn_seat(index, descriptor);
  close(descriptor);
  for (int running = count; running > 0; std::this_thread::sleep_for(1ms)) {
    for (int index = 0; index < count; ++index) {
      Process::Board::Seat& seat = board.seats[index];
      int status = 0;
      if (seat.has_ended || waitpid(children[index], &status, WNOHANG) == 0) continue;
      if (status != 0 && !seat.is_victim) {
        ADD_FAILURE() << "process " << index
                      << (WIFSIGNALED(status) ? std::string(": ") + strsignal(WTERMSIG(status)) : " failed");
        board.has_failed = true;
      }
      seat.has_ended = true;
      --running;
    }
  }
  munmap(&board, sizeof board);
}

}  // namespace shunt::test
