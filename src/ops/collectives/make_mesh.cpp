#include "ops/collectives/make_mesh.h"

#include "cpu/collectives/shared_memory.h"
#include "cuda/collectives/ipc_memory.h"

namespace shunt {

std::shared_ptr<Mesh> make_mesh(const std::shared_ptr<Device>& device, const shunt_mesh_desc& desc) {
#if SHUNT_HAS_CUDA
  if (device->backend() == SHUNT_BACKEND_CUDA)
    return std::make_shared<Mesh>(device, cuda::make_peer_memory(device), desc);
#endif
  return std::make_shared<Mesh>(device, cpu::make_peer_memory(device), desc);
}

}  // namespace shunt
