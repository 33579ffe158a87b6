#include "api/execute.h"

#if SHUNT_HAS_CUDA
#include <nvtx3/nvToolsExt.h>
#endif

namespace shunt::api {

#if SHUNT_HAS_CUDA
Range::Range(const char* name) noexcept { nvtxRangePushA(name); }
Range::~Range() { nvtxRangePop(); }
#else
Range::Range(const char* /*name*/) noexcept {}
Range::~Range() = default;
#endif

}  // namespace shunt::api
