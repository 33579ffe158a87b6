// Host allocations: executing makes none, and the other calls survive each one's failure.
#include "collectives/scatter_trial.h"
#include "mesh/workloads.h"
#include "support/allocations.h"
#include "support/backend.h"

namespace shunt::test {
namespace {

BACKEND_TEST(MeshAllocations, ExecutingMakesNone) {
  const Ranks ranks(backend, 2);
  for (const TrialCase& param : every_kind_of_wait()) {
    const std::unique_ptr<Trial> trials[] = {param.make(ranks[0]), param.make(ranks[1])};
    for (const auto& trial : trials) trial->prepare(0);
    ranks.connect();
    for (const auto& trial : trials) EXPECT_EQ(count_allocations([&] { trial->queue(); }), 0) << param.name;
    for (const auto& trial : trials) EXPECT_OK(trial->plan().finish());
  }
}

BACKEND_TEST(MeshAllocations, MayFailAnywhere) {
  const Ranks ranks(backend, 2, {.transport = SHUNT_TRANSPORT_PEER});
  shunt_context* context = ranks[0].context();
  shunt_mesh* mesh = ranks[0].mesh();
  const auto survives = []<class Handle>(void (*destroy)(Handle*), const auto& make, auto... arguments) {
    expect_to_survive_failing_allocations([&] {
      Handle* handle = nullptr;
      const shunt_status status = make(arguments..., &handle);
      destroy(handle);
      return status;
    });
  };
  const int64_t shape[] = {8, 16};
  const auto mesh_desc = sized<shunt_mesh_desc>({.num_ranks = 2});
  const auto scatter = sized<shunt_reduce_scatter_desc>({.shape = shape, .num_dims = 2});
  const auto gather = sized<shunt_all_gather_desc>({.shape = shape, .num_dims = 2, .element_bytes = 2});
  const auto reduce = sized<shunt_all_reduce_desc>({.max_elements = 128});
  const auto fused = sized<shunt_gemm_reduce_scatter_desc>({.max_rows = 8, .n = 16, .k = 16});
  survives(shunt_mesh_destroy, shunt_mesh_create, context, &mesh_desc);
  survives(shunt_buffer_destroy, shunt_buffer_create, mesh, size_t{64});
  survives(shunt_plan_destroy, shunt_reduce_scatter_plan, context, mesh, &scatter);
  survives(shunt_plan_destroy, shunt_all_gather_plan, context, mesh, &gather);
  survives(shunt_plan_destroy, shunt_all_reduce_plan, context, mesh, &reduce);
  survives(shunt_plan_destroy, shunt_gemm_reduce_scatter_plan, context, mesh, &fused);

  // A connect that has failed can be tried again with the same tickets.
  Bytes tickets(size_t{2} * SHUNT_TICKET_BYTES);
  const auto connect = [&] {
    for (const Rank& rank : ranks) {
      uint8_t* ticket = tickets.data() + rank.index() * tickets.size() / 2;
      expect_to_survive_failing_allocations([&] { return shunt_mesh_export(rank.mesh(), ticket); });
    }
    for (const Rank& rank : ranks) {
      expect_to_survive_failing_allocations(
          [&] { return shunt_mesh_connect(rank.mesh(), tickets.data(), tickets.size()); });
    }
  };
  run_trials({&ranks[0], &ranks[1]}, connect, {moe_trial(), trial(ScatterCase{.shape = {64}})});
}

}  // namespace
}  // namespace shunt::test
