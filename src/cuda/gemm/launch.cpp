// Hands a GEMM to the kernel of the architecture that its configuration was chosen for.
#include "cuda/gemm/sm90/kernels.h"
#include "cuda/launchers.h"

namespace shunt::cuda {

void launch(Device& device, Stream stream, const GemmParams& params) {
  switch (params.config.architecture) {
    case Architecture::kSm90: return sm90::launch_gemm(device, stream, params);
  }
}

}  // namespace shunt::cuda
