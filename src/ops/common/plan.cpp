#include "ops/common/plan.h"

#include <utility>

#include "core/base/arguments.h"

namespace shunt {

Plan::Plan(std::shared_ptr<Device> device, std::shared_ptr<Mesh> mesh)
    : device_(std::move(device)),
      mesh_(std::move(mesh)),
      fault_words_(device_, SHUNT_MEMORY_PINNED_HOST, 2 * sizeof(uint64_t)) {
  require(!mesh_ || mesh_->device() == device_, "mesh was made on another context");
  *faults().bad_input.word = *faults().overflow.word = 0;
  check_mesh_alive();
}

TokenLimit& Plan::token_limit() {
  fail(SHUNT_ERROR_INVALID_ARGUMENT,
       "plan was made by none of shunt_moe_plan, shunt_dispatch_plan and shunt_combine_plan");
}

void Plan::poll() const {
  check_mesh_alive();
  const Fault bad_input = faults().bad_input.take();
  throw_fault(faults().overflow.take());
  throw_fault(bad_input);
}

shunt_mesh_desc Plan::ranks() const { return mesh_ ? mesh_->desc() : queried_ranks(nullptr); }

void Plan::check_mesh_alive() const {
  if (mesh_) mesh_->check_alive();
}

shunt_mesh_desc queried_ranks(const shunt_mesh_desc* mesh) {
  shunt_mesh_desc alone{};
  alone.num_ranks = 1;
  return checked_mesh_desc(mesh != nullptr ? read_struct(mesh, "mesh") : alone);
}

}  // namespace shunt
