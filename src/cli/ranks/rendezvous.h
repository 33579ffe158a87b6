// An all-gather between the processes of a job, through files in a folder that all can see.
//
// Rank 0 announces a random session name, under which all other files go. Every rank then contributes a random word,
// and trusts a session only once rank 0 has echoed that word. So what an earlier job left behind is never believed.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "ranks/launcher.h"

namespace shunt::cli {

class Rendezvous {
 public:
  // Returns once all ranks have come. An empty `parent` is a private folder under the temporary one.
  Rendezvous(const Launch& launch, const std::string& parent, double timeout_seconds);
  Rendezvous(const Rendezvous&) = delete;
  Rendezvous& operator=(const Rendezvous&) = delete;
  // Tells the others, which then stop waiting for this rank. Rank 0 removes the files.
  ~Rendezvous();

  // Collective. The parts may differ in size.
  std::vector<std::string> all_gather(std::string_view mine);

 private:
  void join_as_follower(const std::string& word);
  std::string path(std::string_view kind, int step, int rank) const;
  std::string receive(const std::string& file, int sender) const;
  bool wait_until(const std::function<bool()>& ready, double seconds) const;
  [[noreturn]] void time_out(int rank) const;

  Launch launch_;
  double timeout_seconds_;
  std::string folder_;
  std::string session_;
  int step_ = 0;
  bool has_met_ = false;
};

}  // namespace shunt::cli
