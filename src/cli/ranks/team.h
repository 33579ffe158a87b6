// All the ranks of a run. This process holds every one of them, or, under a launcher, just one.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ranks/rank.h"
#include "ranks/rendezvous.h"
#include "support/options.h"

namespace shunt::cli {

// Indexed by rank. Entries of other processes' ranks stay empty.
template <class T>
using PerRank = std::vector<T>;

class Team {
 public:
  // `default_ranks` applies when neither the options nor a launcher give a number.
  Team(const TeamOptions& options, int default_ranks);

  int size() const { return size_; }
  int columns() const { return columns_; }
  const std::deque<Rank>& local_ranks() const { return ranks_; }
  // The process that holds rank 0 prints, and writes files.
  bool is_root() const { return ranks_[0].index() == 0; }
  bool on_gpu() const { return ranks_[0].info().backend == SHUNT_BACKEND_CUDA; }
  // Backend, device and ranks, in words.
  std::string describe() const;
  // Once connected; "none" for a lone rank.
  const char* transport() const;
  void say(const std::string& line) const;

  // Runs `body` for each local rank on a thread of its own, and waits for all their streams. If one throws, the meshes
  // are aborted so that no other waits for it.
  void each(const std::function<void(const Rank&)>& body) const;

  // The rest are collective.
  void connect();
  void barrier();
  // Fails on every process unless all give the same `value`.
  void check_same(std::string_view what, const std::string& value);

  // Gives every process the entries of all ranks.
  template <class T>
  void share(PerRank<std::vector<T>>& parts) {
    if (!rendezvous_) return;
    const std::vector<T>& mine = parts[ranks_[0].index()];
    const auto all = rendezvous_->all_gather({reinterpret_cast<const char*>(mine.data()), mine.size() * sizeof(T)});
    for (int rank = 0; rank < size_; ++rank) {
      parts[rank].resize(all[rank].size() / sizeof(T));
      all[rank].copy(reinterpret_cast<char*>(parts[rank].data()), parts[rank].size() * sizeof(T));
    }
  }

  // `each`, with the largest of what it returns on any rank.
  double largest(const std::function<double(const Rank&)>& body);

 private:
  int size_ = 1;
  int columns_ = 1;
  bool gpu_was_sought_ = false;
  std::optional<Rendezvous> rendezvous_;
  std::deque<Rank> ranks_;
};

}  // namespace shunt::cli
