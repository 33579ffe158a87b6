// The opaque handles that several entry points share.
#pragma once

#include <memory>

#include "capi.h"
#include "core/base/arguments.h"
#include "core/device/device.h"
#include "ops/common/plan.h"
#include "transport/mesh.h"

struct shunt_context {
  std::shared_ptr<shunt::Device> device;
};

struct shunt_mesh {
  std::shared_ptr<shunt::Mesh> mesh;
};

struct shunt_plan {
  std::unique_ptr<shunt::Plan> plan;
};

namespace shunt::api {

inline const std::shared_ptr<Device>& device_of(const shunt_context* context) {
  return not_null(context, "context").device;
}

inline std::shared_ptr<Mesh> optional_mesh(const shunt_mesh* mesh) { return mesh != nullptr ? mesh->mesh : nullptr; }

// `Kind::kOperation` names the operation in messages.
template <class Kind>
Kind& plan_as(const shunt_plan* plan) {
  auto* kind = dynamic_cast<Kind*>(not_null(plan, "plan").plan.get());
  require(kind != nullptr, "plan was not made by shunt_{}_plan", Kind::kOperation);
  return *kind;
}

}  // namespace shunt::api
