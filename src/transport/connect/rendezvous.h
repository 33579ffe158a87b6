// Ways of exporting and connecting in one call. They first meet without an NCCL id, and again with one only if the
// tickets call for it, so that ranks that use peer memory never open NCCL.
#pragma once

#include <span>

#include "capi.h"
#include "transport/mesh.h"

namespace shunt {

void connect_local(std::span<Mesh* const> meshes);
void connect_with(Mesh& mesh, shunt_all_gather_function all_gather, void* user_data);

}  // namespace shunt
