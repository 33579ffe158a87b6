#include "ranks/rendezvous.h"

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

constexpr double kFarewellSeconds = 2;
constexpr std::chrono::seconds kSilentWait{5};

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
    session_ = random_word();
    publish(folder_ + "/session", session_);
    all_gather(session_);
  } else {
    join_as_follower(random_word());
  }
  has_met_ = true;
}

void Rendezvous::join_as_follower(const std::string& word) {
  const auto is_echoed = [&] {
    const std::optional<std::string> announced = read_file(folder_ + "/session");
    if (!announced) return false;
    if (*announced != session_) {
      session_ = *announced;
      try {
        publish(path("part", 0, launch_.rank), word);
      } catch (const std::runtime_error&) {
        session_.clear();  // a stale folder may be on its way out
      }
    }
    const std::vector<std::string> words = unpack(read_file(path("all", 0, 0)).value_or(""));
    return std::ssize(words) == launch_.num_ranks && words[launch_.rank] == word;
  };
  if (!wait_until(is_echoed, timeout_seconds_)) time_out(-1);
  step_ = 1;
}

Rendezvous::~Rendezvous() {
  try {
    publish(path("left", 0, launch_.rank), "");
    if (launch_.rank != 0) return;
    int gone = 0;
    const auto all_are_gone = [&] {
      while (gone < launch_.num_ranks && fs::exists(path("left", 0, gone))) ++gone;
      return gone == launch_.num_ranks;
    };
    if (wait_until(all_are_gone, kFarewellSeconds)) fs::remove_all(folder_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): what stays behind harms no later job
  }
}

std::vector<std::string> Rendezvous::all_gather(std::string_view mine) {
  const int step = step_++;
  if (launch_.rank != 0) {
    publish(path("part", step, launch_.rank), mine);
    return unpack(receive(path("all", step, 0), 0));
  }
  std::vector<std::string> parts = {std::string(mine)};
  for (int rank = 1; rank < launch_.num_ranks; ++rank) {
    parts.push_back(receive(path("part", step, rank), rank));
    fs::remove(path("part", step, rank));
  }
  fs::remove(path("all", step - 1, 0));  // every rank has gone past it
  publish(path("all", step, 0), pack(parts));
  return parts;
}

std::string Rendezvous::path(std::string_view kind, int step, int rank) const {
  return text("{}/{:016x}.{}.{}.{}", folder_, std::hash<std::string>()(session_), kind, step, rank);
}

std::string Rendezvous::receive(const std::string& file, int sender) const {
  std::optional<std::string> content;
  const auto has_come = [&] {
    const bool has_left = fs::exists(path("left", 0, sender));  // first: a rank may send, and then leave
    content = read_file(file);
    if (!content && has_left) fail("rank {} has stopped", sender);
    return content.has_value();
  };
  wait_until(has_come, timeout_seconds_);
  if (!content) time_out(sender);
  return *std::move(content);
}

bool Rendezvous::wait_until(const std::function<bool()>& ready, double seconds) const {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  bool explains = !has_met_;
  for (auto pause = 100us; !ready(); pause = std::min(2 * pause, 10'000us)) {
    const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - start;
    if (waited.count() > seconds) return false;
    if (waited > kSilentWait && std::exchange(explains, false)) {
      std::fputs(text("shunt: rank {} is waiting for the other processes, since {} is {}\n", launch_.rank,
                      launch_.size_variable, launch_.num_ranks)
                     .c_str(),
                 stderr);
    }
    std::this_thread::sleep_for(pause);
    std::error_code ignored;
    const fs::directory_iterator reopened(folder_, ignored);  // makes NFS forget that a file was missing
  }
  return true;
}

void Rendezvous::time_out(int rank) const {
  if (has_met_) fail("rank {} did not answer within {} s", rank, timeout_seconds_);
  fail("{} is {}, but {} within {} s in {}. Ranks on several hosts need --rendezvous on a shared file system",
       launch_.size_variable, launch_.num_ranks,
       rank < 0 ? "the ranks did not all meet" : text("rank {} did not answer", rank), timeout_seconds_, folder_);
}

}  // namespace shunt::cli
