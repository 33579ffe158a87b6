// What can be asked of any plan.
#include "api/guard.h"
#include "api/handles.h"
#include "ops/moe/dispatch.h"
#include "ops/moe/moe.h"

using shunt::not_null;
using shunt::write_struct;
using shunt::api::guarded;

shunt_status shunt_plan_get_sizes(const shunt_plan* plan, shunt_sizes* sizes) {
  return guarded([&] { write_struct(not_null(plan, "plan").plan->sizes(), sizes, "sizes"); });
}

shunt_status shunt_plan_poll(shunt_plan* plan) {
  return guarded([&] { not_null(plan, "plan").plan->poll(); });
}

shunt_status shunt_plan_limit_tokens(shunt_plan* plan, int64_t tokens) {
  return guarded([&] { not_null(plan, "plan").plan->token_limit().set(tokens); });
}

shunt_status shunt_plan_send_exact_sizes(shunt_plan* plan, int32_t enabled) {
  return guarded([&] { not_null(plan, "plan").plan->token_limit().set_exact(enabled != 0); });
}

shunt_status shunt_plan_get_role_split(const shunt_plan* plan, shunt_role_split_desc* desc) {
  return guarded([&] {
    const auto* dispatch = dynamic_cast<const shunt::DispatchPlan*>(not_null(plan, "plan").plan.get());
    const auto* moe = dynamic_cast<const shunt::MoePlan*>(plan->plan.get());
    shunt::require(dispatch != nullptr || moe != nullptr,
                   "plan was made by neither shunt_dispatch_plan nor shunt_moe_plan");
    const shunt::RoleSplit& roles = dispatch != nullptr ? dispatch->roles() : moe->roles();
    write_struct(
        {.hidden = roles.hidden, .block_size = roles.block_size, .n_trips = roles.n_trips, .flag = roles.flag ? 1 : 0},
        desc, "desc");
  });
}

void shunt_plan_destroy(shunt_plan* plan) { delete plan; }
