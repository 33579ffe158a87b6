// The parts of `shunt check`. Each is collective, and throws if a result is wrong.
#pragma once

#include <cstdint>
#include <optional>

#include "data/random.h"
#include "ranks/team.h"

namespace shunt::cli {

class NcclRanks;

enum class Collective : uint8_t { kReduceScatter, kAllGather, kAllReduce };

struct Checked {
  int calls = 0;  // whose results were compared
  double microseconds = 0;
  std::optional<double> nccl_microseconds;
};

// Reports where each rank is, and how it reaches every other.
void report_topology(Team& team, Report& report);

// `elements` are those of the whole BF16 tensor, and a multiple of 8 for each rank.
Checked check_collective(Team& team, const Options& options, Collective collective, int64_t elements, int rounds,
                         const RandomValues& values, const NcclRanks& nccl);

// `tokens` are those of all ranks together.
Checked check_dispatch_and_combine(Team& team, const Options& options, int64_t tokens, int rounds);
Checked check_layer(Team& team, const Options& options, int64_t tokens, int rounds);

}  // namespace shunt::cli
