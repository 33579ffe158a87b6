#include <memory>

#include "api/execute.h"
#include "ops/collectives/all_gather.h"
#include "ops/collectives/all_reduce.h"
#include "ops/collectives/gemm_reduce_scatter.h"
#include "ops/collectives/reduce_scatter.h"

using namespace shunt;
using api::execute;
using api::guarded;

namespace {

template <class Kind, class Desc>
shunt_status query_sizes(const Desc* desc, const shunt_mesh_desc* mesh, shunt_sizes* sizes) {
  return guarded([&] {
    const Desc known = read_struct(desc, "desc");
    write_struct(Kind::query_sizes(known, queried_ranks(mesh)), sizes, "sizes");
  });
}

template <class Kind, class Desc>
shunt_status make_plan(shunt_context* context, shunt_mesh* mesh, const Desc* desc, shunt_plan** plan) {
  return api::create(plan, "plan", [&] {
    const auto& device = api::device_of(context);
    return std::make_unique<Kind>(device, api::optional_mesh(mesh), read_struct(desc, "desc"));
  });
}

}  // namespace

shunt_status shunt_reduce_scatter_query_sizes(const shunt_reduce_scatter_desc* desc, const shunt_mesh_desc* mesh,
                                              shunt_sizes* sizes) {
  return query_sizes<ReduceScatterPlan>(desc, mesh, sizes);
}

shunt_status shunt_reduce_scatter_plan(shunt_context* context, shunt_mesh* mesh, const shunt_reduce_scatter_desc* desc,
                                       shunt_plan** plan) {
  return make_plan<ReduceScatterPlan>(context, mesh, desc, plan);
}

shunt_status shunt_reduce_scatter_execute(shunt_plan* plan, const shunt_reduce_scatter_args* args, void* stream) {
  return execute<ReduceScatterPlan>(plan, args, stream);
}

shunt_status shunt_all_reduce_query_sizes(const shunt_all_reduce_desc* desc, const shunt_mesh_desc* mesh,
                                          shunt_sizes* sizes) {
  return query_sizes<AllReducePlan>(desc, mesh, sizes);
}

shunt_status shunt_all_reduce_plan(shunt_context* context, shunt_mesh* mesh, const shunt_all_reduce_desc* desc,
                                   shunt_plan** plan) {
  return make_plan<AllReducePlan>(context, mesh, desc, plan);
}

shunt_status shunt_all_reduce_execute(shunt_plan* plan, const shunt_all_reduce_args* args, void* stream) {
  return execute<AllReducePlan>(plan, args, stream);
}

shunt_status shunt_all_gather_query_sizes(const shunt_all_gather_desc* desc, const shunt_mesh_desc* mesh,
                                          shunt_sizes* sizes) {
  return query_sizes<AllGatherPlan>(desc, mesh, sizes);
}

shunt_status shunt_all_gather_plan(shunt_context* context, shunt_mesh* mesh, const shunt_all_gather_desc* desc,
                                   shunt_plan** plan) {
  return make_plan<AllGatherPlan>(context, mesh, desc, plan);
}

shunt_status shunt_all_gather_get_schedule(const shunt_plan* plan, shunt_all_gather_schedule* schedule) {
  return guarded([&] { write_struct(api::plan_as<AllGatherPlan>(plan).schedule(), schedule, "schedule"); });
}

shunt_status shunt_all_gather_execute(shunt_plan* plan, const shunt_all_gather_args* args, void* stream) {
  return execute<AllGatherPlan>(plan, args, stream);
}

shunt_status shunt_gemm_reduce_scatter_query_sizes(const shunt_gemm_reduce_scatter_desc* desc,
                                                   const shunt_mesh_desc* mesh, shunt_sizes* sizes) {
  return query_sizes<GemmReduceScatterPlan>(desc, mesh, sizes);
}

shunt_status shunt_gemm_reduce_scatter_plan(shunt_context* context, shunt_mesh* mesh,
                                            const shunt_gemm_reduce_scatter_desc* desc, shunt_plan** plan) {
  return make_plan<GemmReduceScatterPlan>(context, mesh, desc, plan);
}

shunt_status shunt_gemm_reduce_scatter_execute(shunt_plan* plan, const shunt_gemm_reduce_scatter_args* args,
                                               void* stream) {
  return execute<GemmReduceScatterPlan>(plan, args, stream);
}
