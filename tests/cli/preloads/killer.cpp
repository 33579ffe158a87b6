// Preloaded into the tool, it raises the signal KILL_WITH at the moment KILL_AT. "replay:3", for example, is just
// before the third launch of a graph.
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "capi.h"
#include "next.h"

namespace {

void reach(const std::string& event, int count) {
  if (event + ":" + std::to_string(count) == std::getenv("KILL_AT")) std::raise(std::stoi(std::getenv("KILL_WITH")));
}

std::atomic<int> writes;
std::atomic<int> executions;
std::atomic<int> replays;

}  // namespace

// The processes exchange files, each of which appears by being renamed.
int rename(const char* from, const char* to) noexcept {  // NOLINT(readability-inconsistent-declaration-parameter-name)
  reach("write", ++writes);
  const int result = NEXT(rename)(from, to);
  reach("written", writes);
  return result;
}

shunt_status shunt_moe_execute(shunt_plan* plan, const shunt_moe_args* args, void* workspace, size_t workspace_bytes,
                               void* stream) {
  reach("execute", ++executions);
  return NEXT(shunt_moe_execute)(plan, args, workspace, workspace_bytes, stream);
}

shunt_status shunt_graph_launch(shunt_graph* graph, void* stream) {
  reach("replay", ++replays);
  return NEXT(shunt_graph_launch)(graph, stream);
}
