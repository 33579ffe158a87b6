// Experts' weights and a router in a rank's memory.
#pragma once

#include <vector>

#include "reference/route.h"
#include "support/device_array.h"

namespace shunt::test {

// How several tensors of one shape, such as gate and up, share their memory.
enum class Packing : uint8_t {
  kDense,        // not at all
  kPadded,       // not at all, and with gaps after each row and each expert
  kFused,        // each expert's rows of the first, then of the second
  kInterleaved,  // row by row in turn
};

using Tensor = std::vector<const Projection*>;  // one for each expert

// Does nothing unless the format is a packed one.
void pack_in_place(const Rank& rank, void* codes, shunt_format format, int64_t experts, int64_t n, int64_t k,
                   int64_t expert_stride = 0);

class DeviceWeights {
 public:
  DeviceWeights() = default;
  DeviceWeights(const Rank& rank, const std::vector<Tensor>& tensors, Packing packing = Packing::kDense);

  // Null if there are no experts.
  const shunt_weights* view(size_t tensor = 0) const { return tensor < views_.size() ? &views_[tensor] : nullptr; }

 private:
  void upload(const Rank& rank, const std::vector<Tensor>& tensors, Packing packing);

  std::vector<DeviceArray> arrays_;
  std::vector<shunt_weights> views_;
};

class DeviceRouter {
 public:
  DeviceRouter(const Rank& rank, const Router& router, int64_t gap = 0);

  // Null if the router is empty.
  const shunt_router* view() const;

 private:
  DeviceMatrix matrix_;
  DeviceArray logit_bias_;
  DeviceArray choice_bias_;
  shunt_router view_;
};

}  // namespace shunt::test
