#include "ranks/rendezvous.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <optional>
#include <sstream>
#include <thread>
#include <utility>

#include "support/errors.h"
#include "support/files.h"

namespace shunt::cli {
namespace {

namespace fs = std::filesystem;

constexpr double kCleanUpSeconds = 2;           // how long rank 0 waits for the others before it removes the files
constexpr std::chrono::seconds kSilentWait{5};  // after this, a process says what it is waiting for

// Tickets give access to a rank's memory, so no other user may read or plant them.
fs::path private_folder() {
  const fs::path folder = fs::temp_directory_path() / text("shunt-{}", ::geteuid());
  ::mkdir(folder.c_str(), 0700);
  struct stat status{};
  if (::lstat(folder.c_str(), &status) != 0 || !S_ISDIR(status.st_mode) || status.st_uid != ::geteuid()) {
    fail("{} is not a folder of this user's; name another with --rendezvous", folder.string());
  }
  return folder;
}

std::optional<std::string> read_file(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) return std::nullopt;
  std::ostringstream content;
  content << file.rdbuf();
  return std::move(content).str();
}

std::shared_ptr<std::FILE> open_file(const std::string& path, const char* mode) {
  std::FILE* file = std::fopen(path.c_str(), mode);
  return file != nullptr ? std::shared_ptr<std::FILE>(file, std::fclose) : nullptr;
}

// Each part follows its length.
std::string pack(const std::vector<std::string>& parts) {
  std::string packed;
  for (const std::string& part : parts) {
    const uint64_t size = part.size();
    packed.append(reinterpret_cast<const char*>(&size), sizeof size).append(part);
  }
  return packed;
}

std::vector<std::string> unpack(std::string_view packed) {
  std::vector<std::string> parts;
  for (uint64_t size = 0; packed.size() >= sizeof size;) {
    std::memcpy(&size, packed.data(), sizeof size);
    packed.remove_prefix(sizeof size + parts.emplace_back(packed.substr(sizeof size, size)).size());
  }
  return parts;
}

}  // namespace

Rendezvous::Rendezvous(const Launch& launch, const std::string& parent, double timeout_seconds)
    : launch_(launch), timeout_seconds_(timeout_seconds) {
  const fs::path root = parent.empty() ? private_folder() : fs::path(parent);
  fs::create_directories(root);
  folder_ = root / text("job-{}-{:016x}", launch.num_ranks, std::hash<std::string>()(launch.job));
  if (launch.rank == 0) {
    ::mkdir(folder_.c_str(), 0700);
    enter(random_word());
    publish(folder_ + "/session", session_);
    all_gather(session_);
  } else {
    join_as_follower(random_word());
  }
  has_met_ = true;
}

void Rendezvous::join_as_follower(const std::string& word) {
  bool root_has_come = false;
  const auto is_echoed = [&] {
    const std::optional<std::string> announced = read_file(folder_ + "/session");
    if (!announced) return false;
    if (*announced != session_) {
      enter(*announced);
      root_has_come = !has_died(0) && !fs::exists(path("left", 0));
      try {
        publish(path("part", launch_.rank), word);
      } catch (const std::runtime_error&) {
        session_.clear();  // an earlier job's rank 0 may be removing the folder
      }
    }
    const std::vector<std::string> words = unpack(read_file(path("all", 0)).value_or(""));
    return std::ssize(words) == launch_.num_ranks && words[launch_.rank] == word;
  };
  if (!wait_until(is_echoed, timeout_seconds_)) time_out(root_has_come ? find_late_rank(0) : 0);
  step_ = 1;
}

// On a file system without locks there is no lock file, so no rank is taken for dead.
void Rendezvous::enter(const std::string& session) {
  session_ = session;
  const std::string file = path("lock", launch_.rank);
  lock_ = open_file(file, "we");
  if (lock_ && ::flock(::fileno(lock_.get()), LOCK_EX) != 0) std::remove(file.c_str());
}

void Rendezvous::leave(std::string_view cause) {
  if (std::exchange(has_left_, true)) return;
  try {
    publish(path("left", launch_.rank), cause);
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): the others then time out
  }
}

Rendezvous::~Rendezvous() {
  try {
    const double patience = has_left_ ? kCleanUpSeconds / 4 : kCleanUpSeconds;  // a rank that hangs will never leave
    leave("");
    if (launch_.rank != 0) return;
    int gone = 0;
    const auto all_are_gone = [&] {
      while (gone < launch_.num_ranks && (fs::exists(path("left", gone)) || has_died(gone))) ++gone;
      return gone == launch_.num_ranks;
    };
    if (wait_until(all_are_gone, patience)) fs::remove_all(folder_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): files that stay behind harm no later job
  }
}

// Every other rank writes its part, and rank 0 writes them all back in one file.
std::vector<std::string> Rendezvous::all_gather(std::string_view mine) {
  const int step = step_++;
  const std::string gathered = path("all", 0, step);
  if (launch_.rank != 0) {
    publish(path("part", launch_.rank, step), mine);
    std::optional<std::string> all;
    if (!wait_until([&] { return (all = receive(gathered, 0)).has_value(); }, timeout_seconds_)) {
      time_out(find_late_rank(step));
    }
    return unpack(*all);
  }
  std::vector<std::string> parts = {std::string(mine)};
  const auto all_have_come = [&] {
    for (auto rank = static_cast<int>(parts.size()); rank < launch_.num_ranks; ++rank) {
      std::optional<std::string> part = receive(path("part", rank, step), rank);
      if (!part) return false;
      parts.push_back(*std::move(part));
    }
    return true;
  };
  if (!wait_until(all_have_come, timeout_seconds_)) time_out(static_cast<int>(parts.size()));
  publish(gathered, pack(parts));
  for (int rank = 1; rank < launch_.num_ranks; ++rank) fs::remove(path("part", rank, step));
  fs::remove(path("all", 0, step - 1));  // every rank has read it
  return parts;
}

void Rendezvous::give_up(std::string cause, double grace_seconds) {
  int rank = 0;
  const auto one_has_died = [&] {
    for (rank = 0; rank < launch_.num_ranks; ++rank) {
      if (has_died(rank)) return true;
    }
    return false;
  };
  // Until the ranks have met, the session may be an earlier job's.
  if (has_met_ && wait_until(one_has_died, grace_seconds)) {
    cause = text("rank {} did not answer: its process has died", rank);
  }
  leave(cause);
  fail("{}", cause);
}

std::string Rendezvous::path(std::string_view kind, int rank, int step) const {
  return text("{}/{:016x}.{}.{}.{}", folder_, std::hash<std::string>()(session_), kind, step, rank);
}

// Returns nothing while the file may still come.
std::optional<std::string> Rendezvous::receive(const std::string& file, int sender) {
  const std::optional<std::string> note = read_file(path("left", sender));  // first: a rank may send, and then leave
  std::optional<std::string> content = read_file(file);
  if (!content && note) give_up(note->empty() ? text("rank {} has stopped", sender) : *note);
  return content;
}

// A process writes its note before its lock is released, so the lock is tried first.
bool Rendezvous::has_died(int rank) const {
  const std::shared_ptr<std::FILE> lock = open_file(path("lock", rank), "re");
  return lock && ::flock(::fileno(lock.get()), LOCK_SH | LOCK_NB) == 0 && !fs::exists(path("left", rank));
}

// The first rank whose part is missing, or else rank 0, which has all that it needs.
int Rendezvous::find_late_rank(int step) const {
  for (int rank = 1; rank < launch_.num_ranks; ++rank) {
    if (!fs::exists(path("part", rank, step))) return rank;
  }
  return 0;
}

bool Rendezvous::wait_until(const std::function<bool()>& ready, double seconds) const {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  bool explains = !has_met_;
  for (auto pause = 100us; !ready(); pause = std::min(2 * pause, 10'000us)) {
    const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - start;
    if (waited.count() > seconds) return false;
    if (waited > kSilentWait && std::exchange(explains, false)) {
      std::fprintf(stderr, "shunt: rank %d is waiting for the other processes, since %s is %d\n", launch_.rank,
                   launch_.size_variable.c_str(), launch_.num_ranks);
    }
    std::this_thread::sleep_for(pause);
    std::error_code ignored;
    const fs::directory_iterator reopened(folder_, ignored);  // NFS caches a missing file until its folder is reopened
  }
  return true;
}

void Rendezvous::time_out(int rank) {
  const std::string cause = text("rank {} did not answer within {} s", rank, timeout_seconds_);
  if (has_met_) give_up(cause);
  give_up(text("{} is {}, but {} in {}. Ranks on several hosts need --rendezvous on a shared file system",
               launch_.size_variable, launch_.num_ranks, cause, folder_));
}

}  // namespace shunt::cli
