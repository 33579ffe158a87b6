// The MoE layer.
#include "ops/moe/moe.h"
#include "api/execute.h"

using namespace shunt;
using namespace shunt::api;

shunt_status shunt_moe_query_sizes(const shunt_moe_desc* desc, const shunt_mesh_desc* mesh, shunt_sizes* sizes) {
  return guarded(
      [&] { write_struct(MoePlan::query_sizes(read_struct(desc, "desc"), queried_ranks(mesh)), sizes, "sizes"); });
}

shunt_status shunt_moe_plan(shunt_context* context, shunt_mesh* mesh, const shunt_moe_desc* desc, shunt_plan** plan) {
  return create(plan, "plan", [&] {
    return std::make_unique<MoePlan>(device_of(context), optional_mesh(mesh), read_struct(desc, "desc"));
  });
}

shunt_status shunt_moe_execute(shunt_plan* plan, const shunt_moe_args* args, void* workspace, size_t workspace_bytes,
                               void* stream) {
  return execute<MoePlan>(plan, args, Workspace{workspace, workspace_bytes}, stream);
}

shunt_status shunt_moe_get_config(const shunt_plan* plan, int64_t num_tokens, shunt_gemm_config* gate_up,
                                  shunt_gemm_config* down) {
  return guarded([&] {
    const Experts::Configs configs = plan_as<MoePlan>(plan).configs(num_tokens);
    write_struct(to_public(configs.gate_up), gate_up, "gate_up");
    write_struct(to_public(configs.down), down, "down");
  });
}
