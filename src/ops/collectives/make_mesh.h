// Joins a mesh to its backend's peer memory.
#pragma once

#include <memory>

#include "capi.h"
#include "core/device/device.h"
#include "transport/mesh.h"

namespace shunt {

std::shared_ptr<Mesh> make_mesh(const std::shared_ptr<Device>& device, const shunt_mesh_desc& desc);

}  // namespace shunt
