// An all-gather between the processes of a job, through files in a folder that all of them can see.
//
// Rank 0 announces a random session name, which starts the names of all other files. Every other rank contributes a
// random word, and trusts a session only once rank 0 has echoed that word. So files that an earlier job left behind are
// never believed.
//
// Each process locks a file while it lives, and leaves a note when it ends. A free lock with no note is therefore a
// process that died. Every survivor names that rank, even one that was waiting for another survivor.
#pragma once

#include <cstdio>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ranks/launcher.h"

namespace shunt::cli {

class Rendezvous {
 public:
  // Returns once all ranks have come. If `parent` is empty, they meet in a private folder under TMPDIR.
  Rendezvous(const Launch& launch, const std::string& parent, double timeout_seconds);
  Rendezvous(const Rendezvous&) = delete;
  Rendezvous& operator=(const Rendezvous&) = delete;
  // Tells the others, which then stop waiting for this rank. Rank 0 removes the files.
  ~Rendezvous();

  // Collective. The parts may differ in size.
  std::vector<std::string> all_gather(std::string_view mine);

  // Throws `cause`, a failure that lies with another rank, and passes it on to the ranks that wait for this one. If a
  // process has died, or does within `grace_seconds`, the message names that one instead.
  [[noreturn]] void give_up(std::string cause, double grace_seconds = 0);

 private:
  void join_as_follower(const std::string& word);
  void enter(const std::string& session);
  void leave(std::string_view cause);
  std::string path(std::string_view kind, int rank, int step = 0) const;
  std::optional<std::string> receive(const std::string& file, int sender);
  bool has_died(int rank) const;
  int find_late_rank(int step) const;
  bool wait_until(const std::function<bool()>& ready, double seconds) const;
  [[noreturn]] void time_out(int rank);

  Launch launch_;
  double timeout_seconds_;
  std::string folder_;
  std::string session_;
  std::shared_ptr<std::FILE> lock_;
  int step_ = 0;  // counts the all-gathers; the first is the meeting
  bool has_met_ = false;
  bool has_left_ = false;
};

}  // namespace shunt::cli
