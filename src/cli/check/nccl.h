// NCCL's own collectives on the team's GPUs, as a yardstick. NCCL and the driver are opened at run time.
#pragma once

#include <cstdint>
#include <string>

#include "check/checks.h"

namespace shunt::cli {

class NcclRanks {
 public:
  // Collective. It does not throw if NCCL cannot serve these ranks.
  explicit NcclRanks(Team& team);

  // Why there is no yardstick, or else empty. It is empty on all ranks or on none.
  const std::string& obstacle() const { return obstacle_; }

  // `elements` are those of the whole BF16 tensor.
  void queue(const Rank& rank, Collective collective, const void* input, void* output, int64_t elements) const;

  // Collective, and so no destructor. After a failure, the communicators end with the process.
  void close();

 private:
  struct Member {
    void* context = nullptr;  // the GPU's primary one
    void* communicator = nullptr;
  };

  // Runs `step` on every rank, and makes the first rank's failure the obstacle.
  void attempt(const std::function<void(const Rank&)>& step);
  template <class... Arguments>
  void call_nccl(const char* name, Arguments... arguments) const;
  template <class... Arguments>
  void call_driver(const char* name, Arguments... arguments) const;

  Team& team_;
  void* nccl_ = nullptr;
  void* driver_ = nullptr;
  PerRank<Member> members_;
  std::string obstacle_;
};

}  // namespace shunt::cli
