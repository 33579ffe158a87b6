// One rank's weights of one layer, in a device's memory.
#pragma once

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "checkpoint/layer_formats.h"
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
    const shunt_weights* gate = nullptr;
    const shunt_weights* up = nullptr;
    const shunt_weights* down = nullptr;
  };

  std::byte* allocate(size_t bytes);
  const void* upload(const void* source, size_t bytes);
  const float* upload_floats(const std::vector<Grid>& grids);
  void upload_router(const StoredRouter& stored, int32_t num_experts);
  shunt_weights stack(std::span<const StoredMatrix> matrices, const Encoding& encoding);
  const shunt_weights* keep(shunt_weights stacked, std::span<const StoredMatrix> matrices);
  Matrices place(std::span<const StoredExpert> experts, Format format);
  void place_shared(const StoredShared& shared, Format format);
  void shorten_to_version_1();

  std::shared_ptr<Device> device_;
  std::vector<Allocation> memory_;
  std::vector<Transfer> transfers_;  // only while loading
  std::deque<shunt_weights> matrices_;
  shunt_router router_{};
  shunt_moe_weights weights_{};
};

}  // namespace shunt::checkpoint
