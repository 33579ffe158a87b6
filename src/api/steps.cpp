// The layer's steps, for engines that bring their own experts.
#include "api/execute.h"
#include "ops/moe/combine.h"
#include "ops/moe/dispatch.h"
#include "ops/moe/quantize.h"
#include "ops/moe/route.h"

using namespace shunt;
using namespace shunt::api;

shunt_status shunt_route_query_sizes(const shunt_route_desc* desc, shunt_sizes* sizes) {
  return guarded([&] { write_struct(RoutePlan::query_sizes(read_struct(desc, "desc")), sizes, "sizes"); });
}

shunt_status shunt_route_plan(shunt_context* context, const shunt_route_desc* desc, shunt_plan** plan) {
  return create(plan, "plan",
                [&] { return std::make_unique<RoutePlan>(device_of(context), read_struct(desc, "desc")); });
}

shunt_status shunt_route_execute(shunt_plan* plan, const shunt_route_args* args, void* workspace,
                                 size_t workspace_bytes, void* stream) {
  return execute<RoutePlan>(plan, args, Workspace{workspace, workspace_bytes}, stream);
}

shunt_status shunt_quantize_plan(shunt_context* context, const shunt_quantize_desc* desc, shunt_plan** plan) {
  return create(plan, "plan",
                [&] { return std::make_unique<QuantizePlan>(device_of(context), read_struct(desc, "desc")); });
}

shunt_status shunt_quantize_execute(shunt_plan* plan, const shunt_quantize_args* args, void* stream) {
  return execute<QuantizePlan>(plan, args, stream);
}

shunt_status shunt_dispatch_query_sizes(const shunt_dispatch_desc* desc, const shunt_mesh_desc* mesh,
                                        shunt_sizes* sizes) {
  return guarded(
      [&] { write_struct(DispatchPlan::query_sizes(read_struct(desc, "desc"), queried_ranks(mesh)), sizes, "sizes"); });
}

shunt_status shunt_dispatch_plan(shunt_context* context, shunt_mesh* mesh, const shunt_dispatch_desc* desc,
                                 shunt_plan** plan) {
  return create(plan, "plan", [&] {
    return std::make_unique<DispatchPlan>(device_of(context), optional_mesh(mesh), read_struct(desc, "desc"));
  });
}

shunt_status shunt_dispatch_execute(shunt_plan* plan, const shunt_dispatch_args* args, void* workspace,
                                    size_t workspace_bytes, void* stream) {
  return execute<DispatchPlan>(plan, args, Workspace{workspace, workspace_bytes}, stream);
}

shunt_status shunt_combine_query_sizes(const shunt_combine_desc* desc, const shunt_mesh_desc* mesh,
                                       shunt_sizes* sizes) {
  return guarded(
      [&] { write_struct(CombinePlan::query_sizes(read_struct(desc, "desc"), queried_ranks(mesh)), sizes, "sizes"); });
}

shunt_status shunt_combine_plan(shunt_context* context, shunt_mesh* mesh, const shunt_combine_desc* desc,
                                shunt_plan** plan) {
  return create(plan, "plan", [&] {
    return std::make_unique<CombinePlan>(device_of(context), optional_mesh(mesh), read_struct(desc, "desc"));
  });
}

shunt_status shunt_combine_execute(shunt_plan* plan, const shunt_combine_args* args, void* stream) {
  return execute<CombinePlan>(plan, args, stream);
}
