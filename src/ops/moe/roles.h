// Chooses a dispatch block's size and roles.
#pragma once

#include "capi.h"
#include "core/moe/role_split.h"

namespace shunt {

RoleSplit unsplit_roles(int32_t hidden);

// `desc`'s hidden and format have been checked. Refuses to force a split that does not fit.
RoleSplit choose_roles(const shunt_dispatch_desc& desc);

// Sizes are queried with no device, so only this refuses a split that one card cannot hold.
void check_roles_fit(const RoleSplit& roles, Format format, const shunt_context_info& device);

}  // namespace shunt
