// One MoE layer on all the ranks of a team. Token counts are totals, which the job divides among the ranks.
#pragma once

#include <functional>
#include <vector>

#include "moe/random_layer.h"
#include "moe/routing.h"
#include "ranks/team.h"

namespace shunt::cli {

// What some routers read besides the tokens. Each is empty, or has a row for each token.
struct RouterInputs {
  Table states;
  std::vector<int32_t> token_ids;
};

// Every method that is not const is collective.
class MoeJob {
 public:
  struct Result {
    Table output;               // [tokens, hidden]
    std::vector<int64_t> load;  // [experts]
  };

  // Plans, loads and connects. `desc.max_tokens` is of all ranks together.
  MoeJob(Team& team, shunt_moe_desc desc, const ExpertMap& map, const std::function<LayerWeights(const Rank&)>& load);

  // With no routings, the layer's router chooses.
  void set_input(const Bytes& tokens, const std::vector<Routing>& routings, const RouterInputs& router = {});
  // Calls with exact sizes cannot be timed, since a graph cannot hold them.
  void send_exact_sizes(bool is_enabled);
  // Executes the layer once, with one of the routings.
  Result run(int routing = 0);
  // Returns the microseconds of one execution.
  double time();
  // Returns the microseconds that the host spends queueing one. The argument is what time() returned.
  double host_time(double microseconds);

  // Returns the tokens that a rank is given.
  Range tokens_of(int rank) const;
  // These two describe this process's first rank.
  size_t workspace_bytes() const { return parts_[team_.first().index()].workspace.size(); }
  const shunt_moe_weights& local_weights() const { return *parts_[team_.first().index()].weights; }

 private:
  struct Part {
    Plan plan;
    LayerWeights weights;
    Array workspace;
    Array expert_map;
    Array expert_load;
    Array input;
    Array router_states;
    Array token_ids;
    Array output;
    std::vector<Array> logits;
  };

  Range results_of(int rank) const;
  void queue(const Rank& rank, int routing, bool counts_load) const;

  Team& team_;
  shunt_moe_desc desc_;
  PerRank<Part> parts_;
  int64_t num_tokens_ = 0;
  int num_routings_ = 0;
};

}  // namespace shunt::cli
