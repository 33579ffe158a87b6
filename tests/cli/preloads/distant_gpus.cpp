// Preloaded into the tool, it stands for two GPUs that cannot map each other's memory. The CPU does their work.
#include "capi.h"
#include "next.h"

shunt_status shunt_device_count(int32_t* count) {
  *count = 2;
  return SHUNT_OK;
}

shunt_status shunt_context_create(const shunt_context_desc* /*desc*/, shunt_context** context) {
  const shunt_context_desc on_cpu{.struct_size = sizeof on_cpu, .backend = SHUNT_BACKEND_CPU};
  return NEXT(shunt_context_create)(&on_cpu, context);
}

shunt_status shunt_mesh_get_peer(const shunt_mesh* mesh, int32_t rank, shunt_peer_info* info) {
  const shunt_status status = NEXT(shunt_mesh_get_peer)(mesh, rank, info);
  info->transport = SHUNT_TRANSPORT_NCCL;
  info->fallback_reason = "the GPUs have no peer access";
  return status;
}
