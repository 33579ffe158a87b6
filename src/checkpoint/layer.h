// One rank's weights of one layer, in a device's memory.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "checkpoint/stored_layer.h"
#include "checkpoint/transfer.h"
#include "core/device/device.h"

namespace shunt::checkpoint {

class Layer {
 public:
  Layer(std::shared_ptr<Device> device, const Checkpoint& checkpoint, const shunt_layer_desc& desc);
  Layer(const Layer&) = delete;  // weights_ points into it
  Layer& operator=(const Layer&) = delete;

  const shunt_moe_weights& weights() const { return weights_; }

 private:
  struct Matrices {
    shunt_weights gate{};
    shunt_weights up{};
    shunt_weights down{};
  };

  std::byte* allocate(size_t bytes);
  const void* upload(const void* source, size_t bytes);
  const float* upload_floats(const std::vector<Grid>& grids);
  shunt_weights stack(const std::vector<StoredMatrix>& matrices, std::vector<Transfer>& transfers);
  Matrices place(std::span<const StoredExpert> experts, std::vector<Transfer>& transfers);

  std::shared_ptr<Device> device_;
  Format format_;
  std::vector<Allocation> memory_;
  Matrices routed_{};
  Matrices shared_{};
  shunt_router router_{};
  shunt_moe_weights weights_{};
};

}  // namespace shunt::checkpoint
