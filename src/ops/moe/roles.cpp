#include "ops/moe/roles.h"

#include <optional>

#include "core/base/arguments.h"
#include "core/moe/dispatch_buffer.h"

namespace shunt {
namespace {

constexpr int kMaxBlockSize = 1024;

// Small blocks first, so that an SM works on several tokens at once; but a thread keeps only four items in flight.
std::optional<RoleSplit> fit_split(const shunt_dispatch_desc& desc) {
  constexpr int kTripsInFlight = 4;
  const auto hidden = static_cast<int32_t>(desc.hidden);
  if (DispatchBufferLayout{.hidden = hidden, .format = {desc.format}}.message_bytes() > RoleSplit::kMaxMessageBytes)
    return {};
  std::optional<RoleSplit> best;
  for (int block_size = kWarpSize; block_size <= kMaxBlockSize; block_size += kWarpSize) {
    RoleSplit roles{.hidden = hidden, .block_size = block_size, .flag = true};
    if (roles.n_copy_warps() < 1 || (desc.block_size != 0 && desc.block_size != block_size)) continue;
    roles.n_trips = desc.n_trips != 0 ? desc.n_trips : roles.n_items() / roles.n_copy_threads();
    if (!roles.enabled()) continue;
    best = roles;
    if (roles.n_trips <= kTripsInFlight) break;
  }
  return best;
}

}  // namespace

RoleSplit unsplit_roles(int32_t hidden) { return {.hidden = hidden, .block_size = kMaxBlockSize}; }

RoleSplit choose_roles(const shunt_dispatch_desc& desc) {
  check_enum(desc.role_split, kToggleNames, "role_split");
  check_range(desc.block_size, 0, kMaxBlockSize, "block_size");
  check_multiple(desc.block_size, kWarpSize, "block_size");
  check_range(desc.n_trips, 0, SHUNT_MAX_WIDTH, "n_trips");
  require(desc.role_split != SHUNT_TOGGLE_OFF || desc.n_trips == 0, "n_trips is {}, but role_split is SHUNT_TOGGLE_OFF",
          desc.n_trips);

  if (desc.role_split == SHUNT_TOGGLE_ON || desc.n_trips != 0) {
    const std::optional<RoleSplit> split = fit_split(desc);
    require(split.has_value() || desc.block_size != 0 || desc.n_trips != 0,
            "role_split cannot be on with hidden {}: it takes a multiple of {}, and a token of at most {} bytes",
            desc.hidden, kItemElements * kWarpSize, RoleSplit::kMaxMessageBytes);
    require(split.has_value(),
            "role_split cannot be on with hidden {}, block_size {} and n_trips {}: hidden must be "
            "8 * n_trips * (block_size - 128), and a token at most {} bytes",
            desc.hidden, desc.block_size, desc.n_trips, RoleSplit::kMaxMessageBytes);
    return *split;
  }
  RoleSplit roles = unsplit_roles(static_cast<int32_t>(desc.hidden));
  if (desc.block_size != 0) roles.block_size = desc.block_size;
  return roles;
}

void check_roles_fit(const RoleSplit& roles, Format format, const shunt_context_info& device) {
  constexpr int kBarrierBytes = 128;
  const int64_t bytes = DispatchBufferLayout{.hidden = roles.hidden, .format = format}.message_bytes();
  const int most = (device.shared_bytes - kBarrierBytes) / RoleSplit::kPublisherWarps;
  require(!roles.enabled() || bytes <= most,
          "role_split cannot be on with hidden {}: a token has {} bytes, and this card's shared memory holds {} of {}",
          roles.hidden, bytes, RoleSplit::kPublisherWarps, most);
}

}  // namespace shunt
