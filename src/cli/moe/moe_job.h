// One MoE layer on all the ranks of a team. Tokens are counted over all ranks; the job deals them out.
#pragma once

#include <functional>
#include <vector>

#include "moe/random_layer.h"
#include "moe/routing.h"
#include "ranks/team.h"

namespace shunt::cli {

// Every method is collective.
class MoeJob {
 public:
  struct Result {
    Floats output;              // [tokens, hidden]
    std::vector<int64_t> load;  // [experts]
  };

  // Plans, loads and connects. `desc.max_tokens` is of all ranks together.
  MoeJob(Team& team, shunt_moe_desc desc, const ExpertMap& map, const std::function<LayerWeights(const Rank&)>& load);

  // With no routings, the layer's router chooses.
  void set_input(const Bytes& tokens, const std::vector<Routing>& routings);
  // Executes the first routing.
  Result run();
  // The microseconds of one execution.
  double time();
  // The microseconds that the host spends queueing one, given time().
  double host_time(double microseconds);

  // The tokens that a rank is given.
  Range tokens_of(int rank) const;
  size_t workspace_bytes() const { return parts_[team_.local_ranks()[0].index()].workspace.size(); }

 private:
  struct Part {
    Plan plan;
    LayerWeights weights;
    Array workspace;
    Array expert_map;
    Array expert_load;
    Array input;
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
