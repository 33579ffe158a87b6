#include "cuda/code_paths.h"

namespace shunt::cuda {
namespace {

// A context takes only an architecture that is built.
template <class Params>
void launch_on_path(Device& device, Stream stream, const Params& params) {
  switch (architecture_of(device.info())) {
    case Architecture::kSm80:
      if constexpr (SHUNT_HAS_SM80 != 0) sm80::launch(device, stream, params);
      break;
    case Architecture::kSm90:
      if constexpr (SHUNT_HAS_SM90 != 0) sm90::launch(device, stream, params);
      break;
  }
}

}  // namespace

bool is_built(Architecture architecture) {
  return (architecture == Architecture::kSm80 && SHUNT_HAS_SM80 != 0) ||
         (architecture == Architecture::kSm90 && SHUNT_HAS_SM90 != 0);
}

void launch(Device& device, Stream stream, const DecodeParams& params) { launch_on_path(device, stream, params); }
void launch(Device& device, Stream stream, const GemmParams& params) { launch_on_path(device, stream, params); }
void launch(Device& device, Stream stream, const LogitsParams& params) { launch_on_path(device, stream, params); }

}  // namespace shunt::cuda
