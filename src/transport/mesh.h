// One rank's end of a group of ranks.
#pragma once

#include <memory>

#include "capi.h"
#include "core/device.h"

namespace shunt {

// Checks a mesh's description and fills in its defaults.
shunt_mesh_desc checked_mesh_desc(const shunt_mesh_desc& desc);

class Mesh {
 public:
  const std::shared_ptr<Device>& device() const;
  const shunt_mesh_desc& desc() const;

  // Throws if a time-out or an abort has finished the mesh.
  void check_alive() const;
};

}  // namespace shunt
