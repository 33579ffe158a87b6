#include "ranks/timing.h"

#include <algorithm>
#include <chrono>
#include <vector>

namespace shunt::cli {
namespace {

constexpr int kMostReplays = 11;
constexpr double kBudgetMicroseconds = 5e5;  // slow graphs get fewer replays

// The count is odd, so that there is a median.
int repeats_for(double microseconds) {
  return static_cast<int>(std::clamp(kBudgetMicroseconds / microseconds, 1.0, double{kMostReplays})) | 1;
}

struct Recording {
  Graph graph;
  std::vector<Event> marks;
};

Recording record(const Rank& rank, int calls, const std::function<void(const Rank&, int)>& queue) {
  Recording recording;
  for (int mark = 0; mark <= kMostReplays; ++mark) recording.marks.emplace_back(shunt_event_create, rank.context());
  check(shunt_graph_begin_capture(rank.context(), rank.stream()));
  try {
    for (int call = 0; call < calls; ++call) queue(rank, call);
  } catch (...) {
    shunt_graph* unfinished = nullptr;
    shunt_graph_end_capture(rank.context(), rank.stream(), &unfinished);
    shunt_graph_destroy(unfinished);
    throw;
  }
  recording.graph = Graph(shunt_graph_end_capture, rank.context(), rank.stream());
  return recording;
}

double median_time(const Rank& rank, const std::vector<Event>& marks, int replays, const std::function<void()>& queue) {
  check(shunt_event_record(marks[0].get(), rank.stream()));
  for (int replay = 0; replay < replays; ++replay) {
    queue();
    check(shunt_event_record(marks[replay + 1].get(), rank.stream()));
  }
  std::vector<double> times(replays);
  for (int at = 0; at < replays; ++at) check(shunt_event_get_elapsed(marks[at].get(), marks[at + 1].get(), &times[at]));
  return median_of(times);
}

double median_replay(const Rank& rank, const Recording& recording, int replays) {
  return median_time(rank, recording.marks, replays,
                     [&] { check(shunt_graph_launch(recording.graph.get(), rank.stream())); });
}

}  // namespace

double median_of(std::vector<double> times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

double time_calls(Team& team, int calls, const std::function<void(const Rank&, int call)>& queue) {
  PerRank<Recording> recordings(team.size());
  team.each([&](const Rank& rank) { recordings[rank.index()] = record(rank, calls, queue); });
  team.barrier();
  const double trial = team.largest([&](const Rank& rank) { return median_replay(rank, recordings[rank.index()], 1); });
  if (trial > 2 * kBudgetMicroseconds) return trial / calls;  // beside this, a cold start is negligible
  const int replays = repeats_for(trial);
  const double median = team.largest([&](const Rank& rank) {
    // This replay is not timed. In it early ranks wait for late ones, and the host gets ahead of the device.
    check(shunt_graph_launch(recordings[rank.index()].graph.get(), rank.stream()));
    return median_replay(rank, recordings[rank.index()], replays);
  });
  return median / calls;
}

double time_queueing(Team& team, double microseconds, const std::function<void(const Rank&)>& queue) {
  return team.largest([&](const Rank& rank) {
    std::vector<double> times(repeats_for(microseconds));
    for (double& time : times) {
      const auto start = std::chrono::steady_clock::now();
      queue(rank);
      time = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
    }
    return median_of(times);
  });
}

double copy_rate(Team& team) {
  const size_t bytes = size_t{team.on_gpu() ? 512U : 32U} << 20;  // far more than the caches hold
  return team.largest([&](const Rank& rank) {
    if (rank.index() != 0) return 0.0;
    const Array both = rank.allocate(2 * bytes);
    rank.poison(both);
    const auto copy = [&] { rank.copy(both.data(), both.data() + bytes, bytes); };
    const Recording recording = record(rank, 1, [&](const Rank&, int) { copy(); });
    // CUDA implements a copy differently inside a graph and outside one. The faster of the two is the yardstick.
    return 2.0 * static_cast<double>(bytes) /
           std::min(median_replay(rank, recording, kMostReplays),
                    median_time(rank, recording.marks, kMostReplays, copy));
  });
}

}  // namespace shunt::cli
