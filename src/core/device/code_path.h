// The sets of kernels, and what each needs of a card.
#pragma once

#include <cstdint>

#include "capi.h"

namespace shunt {

// Shared memory that a block may have: on Hopper, and on the least card that the portable path runs on.
constexpr int kHopperSharedBytes = 227 * 1024;
constexpr int kLeastSharedBytes = 99 * 1024;

// Whose kernels run. The CPU backend walks the same tiles.
enum class Architecture : uint8_t { kSm90, kSm80 };

constexpr Architecture architecture_of(const shunt_context_info& device) {
  return device.code_path == SHUNT_CODE_PATH_HOPPER ? Architecture::kSm90 : Architecture::kSm80;
}

// The info's `shared_bytes`, for a context that takes `path` on a card that offers `most`.
int32_t checked_shared_bytes(const shunt_context_desc& desc, shunt_code_path path, int32_t most);

}  // namespace shunt
