// A set of MLPs as two GEMMs: a rank's routed experts, or the shared ones.
#pragma once

#include "core/gemm/params.h"
#include "ops/common/overlap_check.h"
#include "ops/common/queue.h"
#include "ops/common/workspace.h"
#include "ops/gemm/config.h"

namespace shunt {

class Experts {
 public:
  struct Shape {
    Format format;
    int32_t count = 0;
    int32_t hidden = 0;
    int32_t intermediate = 0;
    int32_t capacity = 0;  // rows
    Activation activation;
    bool is_batch_invariant = false;
    shunt_gemm_config gate_up_override{};
    shunt_gemm_config down_override{};
  };

  struct Load {
    int64_t expected_rows = 0;
    int64_t most_rows_per_expert = 0;
    int32_t max_split_k = 1;
  };

  struct Configs {
    GemmConfig gate_up;
    GemmConfig down;
  };

  struct Matrices {
    Weights gate;  // empty if the activation has none
    Weights up;
    Weights down;
  };

  struct Named {
    const shunt_weights* weights;
    std::string_view name;
  };

  Experts() = default;
  Experts(const Shape& shape, WorkspaceLayout& layout);

  const Shape& shape() const { return shape_; }
  PackedRows inputs(int64_t rows) const { return {shape_.format.activations(), rows, shape_.hidden}; }
  Configs configure(const Load& load, const shunt_context_info& device) const;
  Matrices checked_matrices(Named gate, Named up, Named down, OverlapCheck& overlaps) const;

  struct Input {
    Groups groups;  // the layout and the rows
    EncodedRows rows;
    const int32_t* sources = nullptr;    // if the first GEMM gathers its rows
    bool sizes_come_early = true;        // from before the launch just queued
    GemmSignals* signals = nullptr;      // may be null
    const float* row_weights = nullptr;  // that multiply the rows; may be null
  };

  // Another launch of this execution must come first, so that the caller's weights are known to be complete.
  struct Launches {
    GemmParams gate_up;
    GemmParams down;

    // Makes the one group of `others` the extra group of these.
    void absorb(const Launches& others);
    // Lets the second launch overlap the end of the first, which must come right before it.
    void hand_over(GemmSignals& signals, int32_t free_rows);
  };

  Launches launches(const Configs& configs, const Input& input, const Matrices& matrices, const LinearOutput& output,
                    const Workspace& workspace) const;

 private:
  PackedRows activations(int64_t rows) const { return {shape_.format.activations(), rows, shape_.intermediate}; }

  Shape shape_;
  Place<std::byte> activations_;
};

}  // namespace shunt
