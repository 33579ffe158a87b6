// The launches before and after a GEMM whose tiles every rank adds into their owners' accumulators.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/collectives/channel.h"
#include "core/collectives/transfer.h"
#include "core/peer/symmetric_tensor.h"

namespace shunt {

// The GEMM adds through the async proxy, and these launches use the generic one. No proxy fence is needed between them,
// since a kernel ends on each side of the adds and orders all proxies: the owner's zeroes, its release, the adder's
// acquire, the end of the adder's kOpen, the adds, the end of the GEMM, the adder's release, the owner's acquire.
// Neither launch starts early or lets the GEMM do so, so those are whole kernel boundaries.
// Besides what AllGatherParams needs, a Team has clear(data, bytes).
struct AccumulatorParams {
  enum class Path : uint8_t {
    kOpen,   // zeroes this rank's accumulator, and waits until all have
    kClose,  // waits until all GEMMs have ended, and copies the sum to `output`
  };

  Path path = Path::kOpen;
  GroupWindows windows;
  Division division;
  int64_t bytes = 0;  // of this rank's rows
  std::byte* output = nullptr;
  SymmetricTensor shared;           // the output, which is then the accumulator too
  int64_t accumulator_offset = 0;   // otherwise its place in each window
  std::byte** addresses = nullptr;  // out of kOpen: [group.size], each member's accumulator, for the GEMM

  // `taken` is `path`: a kernel passes it as a constant, and so holds that path's code alone.
  template <class Team>
  SHUNT_HD void run(Path taken, int index, const Team& team) const {
    const Piece piece = division.piece(index, bytes);
    std::byte* own = accumulator(windows.group.own) + piece.first;
    bool met = false;
    with_channel(windows, index, team, [&](Channel<Team>& channel) {
      if (taken == Path::kOpen) team.clear(own, piece.bytes);
      met = channel.meet();
      if (met && taken == Path::kClose && !shared.exists()) {
        team.copy(1, [&](int) { return Transfer{View::flat(own), View::flat(output + piece.first), piece.bytes}; });
      }
    });
    if (taken != Path::kOpen || index != 0) return;
    // A peer that has not come may still be reading its last output, so then the GEMM adds into this rank's window.
    team.after_all(windows.group.size, [&](int member) {
      addresses[member] = met ? accumulator(member) : windows.own + accumulator_offset;
    });
  }

 private:
  SHUNT_HD std::byte* accumulator(int member) const {
    return shared.exists() ? shared.at(windows.group.rank(member)) : windows.members[member] + accumulator_offset;
  }
};

}  // namespace shunt
