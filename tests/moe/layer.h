// The MoE layer in a test: a model on the host, each rank's share of it, and the memory of one call.
#pragma once

#include <array>
#include <deque>
#include <optional>
#include <vector>

#include "operands/weights.h"
#include "reference/moe.h"

namespace shunt::test {

struct Model {
  shunt_moe_desc desc = {};
  std::vector<Expert> experts;
  std::optional<Expert> shared;
  Router router;
  std::vector<int32_t> slot_experts;  // empty puts expert e in slot e
  Packing packing = Packing::kDense;  // of gate and up
  MoeExtras extras;
  Ids id_table;
  shunt_dtype vector_dtype = SHUNT_DTYPE_BF16;
  shunt_dtype bias_dtype = SHUNT_DTYPE_F32;  // of every bias, the router's too; it holds them exactly
};

// How a caller lays out a batch.
struct Conventions {
  shunt_index_type index_type = SHUNT_INDEX_I32;
  shunt_dtype weights_dtype = SHUNT_DTYPE_F32;
  int64_t choice_gap = 0;    // after each row of the ids and of their weights
  bool is_in_place = false;  // the output is the input or, scattering, the rank's rows of it
};

// One rank's tokens. They are routed by `ids` and `weights`, or else by `logits`, or else by the router's matrix.
struct Batch {
  Table tokens;
  Ids ids;
  Table weights;
  Table logits;
  shunt_dtype logits_dtype = SHUNT_DTYPE_F32;
  int64_t gap = 0;  // after each row of the inputs, the logits and the output
  Table router_tokens;
  Table shared_tokens;
  Ids token_ids;
  Conventions conventions;
};

// Its experts include the identity experts.
shunt_route_desc routing_rule(const shunt_moe_desc& desc);

// A plan, its dirty workspace, and the weights of the rank's slots.
class MoeRank {
 public:
  MoeRank(const Rank& rank, const Model& model);

  const Rank& rank() const { return rank_; }
  const shunt_moe_desc& desc() const { return desc_; }
  const Plan& plan() const { return plan_; }
  const DeviceArray& workspace() const { return workspace_; }
  const DeviceArray& expert_map() const { return expert_map_; }  // dirty until a test writes it
  const shunt_moe_weights& weights() const { return weights_; }

  shunt_status try_execute(const shunt_moe_args& args) const;

 private:
  // Gate, up and down. A null one is absent.
  std::array<const shunt_weights*, 3> upload(const std::vector<const Expert*>& experts, const Model& model);
  const shunt_weights* upload(const std::optional<Projection>& projection, const Model& model);
  const shunt_weights* with_biases(const shunt_weights* view, const Tensor& tensor, shunt_dtype dtype);
  const shunt_router* complete_router(const Model& model);
  const void* upload(const Table& rows, shunt_dtype dtype);

  const Rank& rank_;
  shunt_moe_desc desc_;
  Plan plan_;
  DeviceArray workspace_;
  DeviceArray expert_map_;
  std::deque<DeviceWeights> matrices_;
  std::deque<shunt_weights> views_;
  std::vector<DeviceArray> arrays_;
  DeviceRouter router_;
  shunt_router router_view_{};
  shunt_moe_weights weights_;
};

// A batch on the device and a dirty output, each of exactly its size: with no tokens, their pointers are null.
struct MoeCall {
  const MoeRank& moe;
  DeviceMatrix input;
  DeviceArray ids;
  DeviceMatrix weights;
  DeviceMatrix logits;
  DeviceMatrix output;
  DeviceMatrix router_input;
  DeviceMatrix shared_input;
  DeviceArray token_ids;
  shunt_moe_args args;

  MoeCall(const MoeRank& moe, const Batch& batch);

  void execute() const { REQUIRE_OK(moe.try_execute(args)); }
  // Replaces the batch with one of the same shape, and makes the output dirty.
  void write(const Batch& batch) const;
  // The output, wherever the batch's conventions put it.
  Table result() const;
};

// All ranks of one process, connected.
class Layer {
 public:
  Layer(shunt_backend backend, int num_ranks, const Model& model, const RankOptions& options = {});

  const Ranks& ranks() const { return ranks_; }
  const MoeRank& operator[](int rank) const { return members_[rank]; }

  // One batch for each rank.
  std::vector<MoeCall> prepare(const std::vector<Batch>& batches) const;
  // Waits for all ranks, each of which must report `status`.
  void finish(shunt_status status = SHUNT_OK, std::string_view fragment = {}) const;
  // Prepares, executes and finishes, and returns each rank's output.
  std::vector<Table> run(const std::vector<Batch>& batches, shunt_status status = SHUNT_OK,
                         std::string_view fragment = {}) const;
  void set_expert_map(const std::vector<int32_t>& map) const;

 private:
  Ranks ranks_;
  std::deque<MoeRank> members_;
};

// Every element within its tolerance, and the errors as a whole no larger than the noise model allows.
testing::AssertionResult is_within_noise(const Table& got, const Estimate& expected);

}  // namespace shunt::test
