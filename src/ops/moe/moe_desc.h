// A layer's description: its checks, its defaults, and what the layer's parts make of it.
#pragma once

#include <vector>

#include "core/gemm/activation.h"
#include "transport/connect/plan_settings.h"

namespace shunt {

// Checks what no part of the layer checks for itself. The result has no pointer, and its shared_format and both its
// limits are those in force, with infinity for no limit.
shunt_moe_desc checked_moe_desc(shunt_moe_desc desc);

// The rest take a checked description.

// The ranks among which the experts are divided: the mesh's, or those of a partial sum.
shunt_mesh_desc ranks_of(const shunt_moe_desc& desc, const shunt_mesh_desc& mesh);
// Of the rows that the routed experts read and write.
inline int32_t routed_width(const shunt_moe_desc& desc) {
  return static_cast<int32_t>(desc.latent != 0 ? desc.latent : desc.hidden);
}
Activation activation_of(const shunt_moe_desc& desc, float limit);
shunt_route_desc route_desc_of(const shunt_moe_desc& desc);
shunt_dispatch_desc dispatch_desc_of(const shunt_moe_desc& desc);
// What ranks must agree on, besides the dispatch's settings and the routing rule.
std::vector<Setting> settings_of(const shunt_moe_desc& desc);

}  // namespace shunt
