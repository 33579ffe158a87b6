// Dispatch and combine on all the ranks of a mesh, with checks of everything that they write.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "operands/rows.h"
#include "reference/route.h"

namespace shunt::test {

struct ExchangeCase {
  std::string name;
  std::vector<int64_t> tokens;  // of each rank
  int64_t hidden = 160;
  int32_t num_experts = 11;
  int32_t top_k = 3;
  shunt_format format = SHUNT_FORMAT_BF16;
  shunt_dtype dtype = SHUNT_DTYPE_BF16;      // of the tokens and of the output
  shunt_dtype row_dtype = SHUNT_DTYPE_BF16;  // of the experts' results
  RowsLayout layout = RowsLayout::kDense;
  int64_t gap = 0;
  int64_t max_tokens = 0;  // 0 is the most of `tokens`
  int64_t receive_capacity = 0;
  int32_t num_slots = 0;
  int32_t max_replicas = 0;
  shunt_toggle role_split = SHUNT_TOGGLE_AUTO;
  int32_t block_size = 0;
  int32_t n_trips = 0;
};

// The ranks, connected, and their plans.
struct Exchange {
  ExchangeCase param;
  Ranks ranks;
  std::deque<Plan> dispatch_plans;
  std::deque<Plan> combine_plans;
  std::vector<DeviceArray> workspaces;
  std::vector<DeviceArray> loads;

  Exchange(shunt_backend backend, const ExchangeCase& given, const RankOptions& options = {});

  std::vector<Ids> random_ids(Random& random) const;
  // Waits for all ranks. Each one's dispatch must report `status`, and its combine nothing.
  void finish(shunt_status status = SHUNT_OK, std::string_view fragment = {}) const;
};

// The memory of one step: random tokens, weights and experts' results, and dirty outputs.
class Step {
 public:
  Step(const Exchange& exchange, Random& random, const std::vector<Ids>& ids,
       const std::vector<int32_t>& expert_map = {});

  void dispatch(int rank, shunt_phase phase = SHUNT_PHASE_BOTH) const;
  void combine(int rank, shunt_phase phase = SHUNT_PHASE_BOTH) const;
  // Both, on every rank.
  void queue() const;

  void check_dispatch() const;
  void check_combine() const;

  std::vector<int32_t> offsets(int rank) const { return sides_[rank].offsets.read<int32_t>(); }
  Encoded rows(int rank) const { return sides_[rank].rows.read(offsets(rank).back()); }
  const DeviceArray& origins(int rank) const { return sides_[rank].origins; }
  Table output(int rank) const { return sides_[rank].output.read(); }

  // These two change only the device's copy, which check_combine does not expect.
  void set_result(int rank, int64_t row, double value) const {
    sides_[rank].device_results.write(Table(1, param_.hidden, value), row);
  }
  void set_weights(int rank, double value) const {
    sides_[rank].device_weights.write(Table(sides_[rank].tokens.rows, param_.top_k, value));
  }

 private:
  struct Side {
    Ids ids;
    Table tokens;
    Table weights;
    Table results;
    DeviceArray device_ids;
    DeviceArray expert_map;
    DeviceMatrix input;
    DeviceRows rows;
    DeviceArray offsets;
    DeviceArray origins;
    DeviceArray routes;
    DeviceMatrix device_weights;
    DeviceMatrix device_results;
    DeviceMatrix output;
  };

  // A used choice, and the slot that serves it. They sort into the order of the rows.
  struct Choice {
    int32_t slot, rank, token, position;
    auto operator<=>(const Choice&) const = default;
  };

  std::vector<int32_t> slots_of(int32_t id) const;
  int32_t first_slot(int rank) const;
  std::vector<Choice> delivered() const;
  std::vector<Choice> expected_rows(int rank) const;

  const Exchange& exchange_;
  const ExchangeCase& param_;
  std::vector<int32_t> expert_map_;
  std::vector<Side> sides_;
};

}  // namespace shunt::test
