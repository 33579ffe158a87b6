// Finds the tensors of an MoE layer under any of their known names. Every shape is checked against the config.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/checkpoint.h"
#include "checkpoint/matrix_tensors.h"
#include "checkpoint/stored_matrix.h"

namespace shunt::checkpoint {

struct StoredExpert {
  std::optional<StoredMatrix> gate;
  StoredMatrix up;
  StoredMatrix down;
  std::optional<StoredMatrix> interleaved;  // gate's and up's rows in turn, where they are stored so

  std::vector<StoredMatrix> matrices() const;
};

// In these two, what the layer lacks is empty.
struct StoredRouter {
  Grid matrix;
  Grid logit_bias;
  Grid choice_bias;
  Grid expert_scales;
  Grid norm;
  std::optional<StoredTensor> id_table;  // [vocabulary, top_k]
};

// What every token passes through, and every rank holds.
struct StoredShared {
  std::optional<StoredExpert> experts;
  Grid score;
  std::optional<StoredMatrix> latent_in;
  std::optional<StoredMatrix> latent_out;
  Grid latent_norm;

  std::vector<StoredMatrix> matrices() const;
};

struct ExpertNames;

// What it returns points into files that stay mapped as long as it lives. It opens a routed expert's shards only when
// that expert is asked for.
class StoredLayer {
 public:
  StoredLayer(const Checkpoint& checkpoint, int layer);

  const ModelConfig& config() const { return config_; }
  // It leaves out the formats.
  const shunt_moe_desc& desc() const { return moe_; }
  const StoredRouter& router() const { return router_; }
  const StoredShared& shared() const { return shared_; }
  const TensorStore& tensors() const { return tensors_; }
  StoredExpert expert(int index);

 private:
  struct ExpertPlace {
    std::string module;
    int64_t input_width = 0;
    int64_t width = 0;
    Stacking stacking;
  };

  std::optional<std::string> find_block(int layer);
  std::string first_in_block(std::span<const char* const> names);
  Grid floats(const std::string& name, const Shape& shape);
  StoredMatrix matrix(MatrixPlace place);
  void find_router(const std::string& module, bool is_hashed);
  void find_id_table(const std::string& name);
  void find_latent();
  std::optional<StoredExpert> find_shared_experts();
  const ExpertNames* names_in(const std::string& module, std::span<const ExpertNames> known);
  StoredExpert unstacked_expert(const ExpertPlace& place);
  StoredExpert find_expert(const ExpertPlace& place, const ExpertNames& names);
  StoredExpert fused_expert(const ExpertPlace& place, const ExpertNames& names);
  bool is_of_routed_expert(std::string_view name) const;
  void check_read(std::string_view name);
  void check_all_read(const std::string& prefix);

  const ModelConfig& config_;
  shunt_moe_desc moe_;
  TensorStore tensors_;
  std::string layer_;                     // such as "model.layers.3."
  std::string block_;                     // such as "model.layers.3.mlp."
  const ExpertNames* stacked_ = nullptr;  // null if each routed expert has its own tensors
  StoredRouter router_;
  StoredShared shared_;
};

}  // namespace shunt::checkpoint
