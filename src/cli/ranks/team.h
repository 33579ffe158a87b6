// All the ranks of a run. This process holds every one of them, or, under a launcher, just one.
#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "ranks/rank.h"
#include "ranks/rendezvous.h"
#include "support/options.h"
#include "support/report.h"

namespace shunt::cli {

// Indexed by rank. Entries of other processes' ranks stay empty.
template <class T>
using PerRank = std::vector<T>;

class Team {
 public:
  // `default_ranks` applies when neither the options nor a launcher give a number.
  Team(const TeamOptions& options, int default_ranks, const std::optional<Launch>& launch = find_launch());

  int size() const { return size_; }
  int columns() const { return columns_; }
  const Rank& first() const { return ranks_[0]; }  // of this process's ranks
  // The process that holds rank 0 prints, and writes files.
  bool is_root() const { return ranks_[0].index() == 0; }
  bool on_gpu() const { return ranks_[0].info().backend == SHUNT_BACKEND_CUDA; }
  // Whether another rank of this process is on the same GPU.
  bool shares_a_gpu(const Rank& rank) const;
  // Gives the backend, the device and the ranks in words.
  std::string describe() const;
  // Says why AUTO took the CPU, or is empty.
  std::string why_cpu() const { return ranks_[0].info().fallback_reason; }

  // These four have an answer once the ranks have connected.
  const char* transport() const;  // "none" for a lone rank
  bool spans_hosts() const { return ranks_[0].host_of(size_ - 1) > 0; }
  std::vector<int> hosts_of(std::span<const int> ranks) const;
  std::string why_nccl() const;  // why AUTO took NCCL, or else empty
  // Gives the backend, the device, the ranks and any fallback for a report.
  Fields fields() const;

  // Runs `body` for each local rank on a thread of its own, and waits for all their streams. If one throws, the meshes
  // are aborted so that no other waits for it.
  void each(const std::function<void(const Rank&)>& body);

  // From now on, each() starts every rank after a random pause.
  void start_pausing(uint64_t seed);
  // Sleeps for a random time, if pausing has started. Only the rank's own thread may call it.
  void pause(const Rank& rank);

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

  // Runs `body` as each() does, and returns its largest result on any rank.
  double largest(const std::function<double(const Rank&)>& body);

 private:
  int size_ = 1;
  int columns_ = 1;
  bool is_connected_ = false;
  std::optional<Rendezvous> rendezvous_;
  std::deque<Rank> ranks_;
  PerRank<std::mt19937_64> pauses_;
};

}  // namespace shunt::cli
