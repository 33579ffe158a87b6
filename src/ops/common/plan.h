// What all plans share.
#pragma once

#include <cstddef>
#include <memory>

#include "capi.h"
#include "core/device/device.h"
#include "core/device/fault.h"
#include "ops/common/token_limit.h"
#include "transport/mesh.h"

namespace shunt {

class Plan {
 public:
  // `mesh` may be null: one rank.
  Plan(std::shared_ptr<Device> device, std::shared_ptr<Mesh> mesh);
  virtual ~Plan() = default;

  virtual shunt_sizes sizes() const = 0;

  // Only plans that exchange tokens have one.
  virtual TokenLimit& token_limit();

  // Throws, and forgets, what queued work has reported; or why the mesh is finished.
  void poll() const;

  Device& device() const { return *device_; }

 protected:
  const std::shared_ptr<Device>& shared_device() const { return device_; }
  const std::shared_ptr<Mesh>& mesh() const { return mesh_; }
  // The mesh's description, or that of one rank alone.
  shunt_mesh_desc ranks() const;
  FaultSlots faults() const { return {{fault_words_.get<uint64_t>()}, {fault_words_.get<uint64_t>() + 1}}; }
  void check_mesh_alive() const;

 private:
  std::shared_ptr<Device> device_;
  std::shared_ptr<Mesh> mesh_;
  Allocation fault_words_;
};

// The checked description of a mesh that a size query names; null is one rank.
shunt_mesh_desc queried_ranks(const shunt_mesh_desc* mesh);

}  // namespace shunt
