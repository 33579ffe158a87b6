#include "core/device/code_path.h"

#include "core/base/arguments.h"

namespace shunt {

int32_t checked_shared_bytes(const shunt_context_desc& desc, shunt_code_path path, int32_t most) {
  if (desc.shared_bytes == 0) return most;
  require(path == SHUNT_CODE_PATH_PORTABLE,
          "desc.shared_bytes is {}, but Hopper's kernels take all there is; it needs SHUNT_CODE_PATH_PORTABLE",
          desc.shared_bytes);
  check_range(desc.shared_bytes, kLeastSharedBytes, most, "desc.shared_bytes",
              "the portable kernels need 99 KiB, and the card offers no more");
  return desc.shared_bytes;
}

}  // namespace shunt
