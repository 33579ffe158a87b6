// The launches for which each architecture has a kernel of its own. All other kernels have one source.
#pragma once

#include "core/device/code_path.h"
#include "cuda/launchers.h"

namespace shunt::cuda {

// Whether the library was built with that architecture's kernels.
bool is_built(Architecture architecture);

namespace sm80 {
void launch(Device& device, Stream stream, const DecodeParams& params);
void launch(Device& device, Stream stream, const GemmParams& params);
void launch(Device& device, Stream stream, const LogitsParams& params);
}  // namespace sm80

namespace sm90 {
void launch(Device& device, Stream stream, const DecodeParams& params);
void launch(Device& device, Stream stream, const GemmParams& params);
void launch(Device& device, Stream stream, const LogitsParams& params);
}  // namespace sm90

}  // namespace shunt::cuda
