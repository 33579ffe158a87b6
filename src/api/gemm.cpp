// The grouped GEMM.
#include "ops/gemm/gemm.h"
#include "api/execute.h"

using namespace shunt;
using namespace shunt::api;

shunt_status shunt_gemm_query_sizes(const shunt_gemm_desc* desc, shunt_sizes* sizes) {
  return guarded([&] { write_struct(GemmPlan::query_sizes(read_struct(desc, "desc")), sizes, "sizes"); });
}

shunt_status shunt_gemm_plan(shunt_context* context, const shunt_gemm_desc* desc, shunt_plan** plan) {
  return create(plan, "plan",
                [&] { return std::make_unique<GemmPlan>(device_of(context), read_struct(desc, "desc")); });
}

shunt_status shunt_gemm_execute(shunt_plan* plan, const shunt_gemm_args* args, void* workspace, size_t workspace_bytes,
                                void* stream) {
  return execute<GemmPlan>(plan, args, Workspace{workspace, workspace_bytes}, stream);
}

shunt_status shunt_gemm_get_config(const shunt_plan* plan, int64_t expected_rows, shunt_gemm_config* config) {
  return guarded([&] { write_struct(to_public(plan_as<GemmPlan>(plan).config(expected_rows)), config, "config"); });
}
