// A layer of random weights, and what it should compute.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "data/random.h"
#include "moe/models.h"

namespace shunt::cli {

// Keeps alive the memory that it points to.
using LayerWeights = std::shared_ptr<const shunt_moe_weights>;

class RandomLayer {
 public:
  RandomLayer(const Model& model, uint64_t seed);

  LayerWeights upload(const Rank& rank, std::span<const int32_t> experts) const;

  // Compares sampled tokens with a plain computation, and returns the largest error. Every output must be finite. With
  // no `logits`, they come from the layer's router.
  double check_output(const Floats& input, const Floats& logits, const Floats& output) const;

 private:
  struct Mlp {
    RandomWeights gate;
    RandomWeights up;
    RandomWeights down;
  };

  static Mlp make_mlp(const Model& model, int64_t width, uint64_t seed);
  void add_expert(const Mlp& mlp, int expert, double weight, std::span<const float> token, Floats& sum) const;
  std::optional<Floats> compute(std::span<const float> token, std::span<const float> logits) const;

  shunt_moe_desc desc_;
  RandomWeights router_;
  Mlp routed_;
  std::optional<Mlp> shared_;
};

}  // namespace shunt::cli
