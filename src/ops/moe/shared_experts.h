// The experts that every token visits.
#pragma once

#include "ops/moe/experts.h"
#include "ops/moe/gemm_rows.h"

namespace shunt {

class SharedExperts : public Experts {
 public:
  struct Arguments {
    int32_t num_tokens = 0;
    Matrix input;
    EncodedRows encoded;   // the input, if another launch leaves it in these experts' format; else it has no data
    Matrix score_weights;  // may be null
    LinearOutput output;
  };

  struct Step {
    GemmRows input;
    ScoreParams score;  // may have no rows
    Launches gemms;

    bool has_preparation() const { return input.encode.num_tokens > 0 || score.num_rows > 0; }
    // All that comes before the GEMMs.
    void prepare(const Queue& queue) const;
  };

  SharedExperts() = default;
  SharedExperts(const Shape& shape, bool has_score, WorkspaceLayout& layout);

  // For the encoded input.
  std::byte* input_room(const Workspace& workspace) const { return inputs_.in(workspace); }
  Step prepare(const Arguments& arguments, const Matrices& matrices, const Workspace& workspace,
               const shunt_context_info& device) const;

 private:
  Place<std::byte> inputs_;
  Place<float> scores_;
};

}  // namespace shunt
