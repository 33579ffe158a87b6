// A layer of random weights, and the check of its output against the F64 reference.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "data/random.h"
#include "moe/models.h"
#include "reference/moe.h"

namespace shunt::cli {

// It owns the device memory that it points to.
using LayerWeights = std::shared_ptr<const shunt_moe_weights>;

class RandomLayer {
 public:
  RandomLayer(const Model& model, uint64_t seed);

  LayerWeights upload(const Rank& rank, std::span<const int32_t> experts) const;

  // Checks sampled tokens of `output`, and returns the largest relative error. If `logits` is empty, they come from the
  // layer's router.
  double check_output(const Table& input, const std::vector<float>& logits, const Table& output,
                      bool spans_hosts) const;

 private:
  struct Mlp {
    Mlp(const Model& model, shunt_format format, int64_t width, uint64_t seed);
    test::Expert expert(int id) const { return {gate.projection(id), up.projection(id), down.projection(id)}; }

    RandomWeights gate;
    RandomWeights up;
    RandomWeights down;
  };

  shunt_moe_desc desc_;
  RandomWeights router_;
  Mlp routed_;
  std::optional<Mlp> shared_;
};

}  // namespace shunt::cli
