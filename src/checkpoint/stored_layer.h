// Where each family keeps the tensors of an MoE layer. Every shape is checked against the config.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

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
  Grid logit_bias;  // either may be empty
  Grid choice_bias;
};

// What it returns points into files that stay mapped as long as it lives.
class StoredLayer {
 public:
  StoredLayer(const Checkpoint& checkpoint, int layer);

  // That of the first routed expert, so that all ranks agree. Matrices stored otherwise are converted to it.
  Format format() { return expert(0).gate.format(); }
  StoredRouter router();
  StoredExpert expert(int index);
  std::optional<StoredExpert> shared_experts();

 private:
  struct Names;

  StoredMatrix matrix(const std::string& name, int64_t n, int64_t k, std::optional<int64_t> expert = {});
  StoredMatrix gpt_oss_matrix(const std::string& name, int64_t n, int64_t k, int expert);
  Grid floats(const std::string& name, const Shape& shape, int64_t rows, int64_t columns, int64_t index = 0);
  StoredExpert separate_matrices(const std::string& module, int64_t intermediate);

  const ModelConfig& config_;
  const shunt_moe_desc& moe_;
  TensorStore tensors_;
  const Names* names_ = nullptr;
  std::string module_;  // such as "model.layers.3.mlp."
};

// What the model fixes of a layer, with the stored format. Reads the headers of all the layer's shards.
shunt_moe_desc describe_layer(const Checkpoint& checkpoint, int layer);

// Refuses a format that cannot hold the model's widths.
void check_widths(const ModelConfig& config, Format format);

}  // namespace shunt::checkpoint
