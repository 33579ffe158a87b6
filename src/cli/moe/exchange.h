// One rank's dispatch, and the combine that answers it. The experts' results are random rows.
#pragma once

#include <cstdint>
#include <vector>

#include "data/random.h"
#include "moe/routing.h"
#include "ranks/team.h"

namespace shunt::cli {

// What dispatch should leave on a rank.
struct Arrivals {
  std::vector<int32_t> offsets;
  std::vector<int32_t> origins;
  std::vector<int64_t> choices;  // for each row, its place in the routing's ids
};

PerRank<Arrivals> expected_arrivals(const Routing& routing, int top_k, int num_ranks);

struct ExchangeData {
  RandomValues tokens;   // sequence 0, over all ranks
  RandomValues results;  // one sequence a rank
  RandomValues weights;  // sequence 0, over all ranks
};

class Exchange {
 public:
  // With `halves`, each operation is a send followed by a receive.
  Exchange(const Rank& rank, int num_ranks, const shunt_dispatch_desc& desc, const ExchangeData& data, bool halves);

  const Plan& plan() const { return dispatch_; }

  // `tokens` counts all ranks together. Successive calls of queue_dispatch take the routings in turn.
  void prepare(int64_t tokens, const std::vector<Routing>& routings);
  void queue_dispatch(int call) const;
  void queue_combine() const;
  void finish() const;

  // Checks every offset and origin, and sampled rows. Returns the largest relative error of quantising a row.
  double check_dispatch(const Arrivals& expected) const;
  void check_combine(const PerRank<Arrivals>& arrivals) const;

 private:
  int64_t row_bytes() const { return desc_.hidden * bytes_of(desc_.dtype); }

  const Rank& rank_;
  int num_ranks_;
  shunt_dispatch_desc desc_;
  const ExchangeData& data_;
  Format format_;
  std::vector<shunt_phase> phases_;
  Plan dispatch_;
  Plan combine_;
  Array workspace_, codes_, scales_, results_, offsets_, origins_, routes_, weights_, input_, output_;
  std::vector<Array> ids_;
  Range own_;
};

}  // namespace shunt::cli
