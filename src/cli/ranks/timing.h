// Timing by graph replay, with all ranks running at once.
#pragma once

#include <functional>
#include <vector>

#include "ranks/team.h"

namespace shunt::cli {

double median_of(std::vector<double> times);

// Collective. Each rank captures queue(rank, 0) to queue(rank, calls - 1) in one graph, and replays it back to back on
// its own stream. Returns the microseconds of one call: the median over the replays, on the slowest rank.
double time_calls(Team& team, int calls, const std::function<void(const Rank&, int call)>& queue);

// Collective. Returns the microseconds that queue(rank) takes on the host, outside a graph: the median of a burst of
// calls, on the slowest rank. `microseconds` is the device time of one call, which sets the length of the burst.
double time_queueing(Team& team, double microseconds, const std::function<void(const Rank&)>& queue);

// Collective. Times a large copy within rank 0's device while the other ranks are idle. Returns the bytes that it reads
// plus those that it writes, per microsecond.
double copy_rate(Team& team);

}  // namespace shunt::cli
