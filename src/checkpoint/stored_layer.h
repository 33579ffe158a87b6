// Finds the tensors of an MoE layer under any of their known names. Every shape is checked against the config.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/checkpoint.h"
#include "checkpoint/stored_matrix.h"

namespace shunt::checkpoint {

struct StoredExpert {
  StoredMatrix gate;
  StoredMatrix up;
  StoredMatrix down;
  std::optional<StoredMatrix> interleaved;  // gate's and up's rows in turn, where they are stored so
};

struct StoredRouter {
  Grid matrix;
  Grid logit_bias;  // either bias may be empty
  Grid choice_bias;
};

// What it returns points into files that stay mapped as long as it lives. It opens a routed expert's shards only when
// that expert is asked for.
class StoredLayer {
 public:
  StoredLayer(const Checkpoint& checkpoint, int layer);

  const StoredRouter& router() const { return router_; }
  const std::optional<StoredExpert>& shared_experts() const { return shared_; }
  StoredExpert expert(int index);
  // The first routed expert's gate. Its format is the layer's, so that all ranks agree on it.
  StoredMatrix first_matrix() { return expert(0).gate; }

 private:
  struct FusedNames;

  std::optional<std::string> find_block(int layer);
  Grid floats(const std::string& name, const Shape& shape, int64_t rows, int64_t columns);
  StoredRouter find_router(const std::string& module);
  std::optional<StoredExpert> find_shared_experts();
  StoredExpert separate_matrices(const std::string& module, int64_t width);
  StoredExpert fused_matrices(const std::string& module, const FusedNames& names, int64_t width,
                              std::optional<int64_t> expert);
  const FusedNames* fused_names(const std::string& module);
  bool is_of_routed_expert(std::string_view name) const;
  void check_read(std::string_view name);
  void check_all_read(const std::string& prefix);

  const ModelConfig& config_;
  const shunt_moe_desc& moe_;
  TensorStore tensors_;
  std::string layer_;                  // such as "model.layers.3."
  std::string block_;                  // such as "model.layers.3.mlp."
  const FusedNames* fused_ = nullptr;  // null if each routed expert has its own tensors
  StoredRouter router_;
  std::optional<StoredExpert> shared_;
};

// What the model fixes of a layer, with the stored format. Reads the headers of all the layer's shards.
shunt_moe_desc describe_layer(const Checkpoint& checkpoint, int layer);

}  // namespace shunt::checkpoint
