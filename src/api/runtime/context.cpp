#include <memory>
#include <string>

#include "api/guard.h"
#include "api/handles.h"
#include "cpu/device.h"
#include "cuda/device.h"

using namespace shunt;
using namespace shunt::api;

namespace {

std::shared_ptr<Device> make_device(const shunt_context_desc& desc) {
  check_enum(desc.backend, kBackendNames, "desc.backend");
  check_range(desc.device, 0, INT32_MAX, "desc.device");
  check_range(desc.sm_budget, 0, INT32_MAX, "desc.sm_budget");
  check_range(desc.cpu_threads, 0, cpu::kMaxThreads, "desc.cpu_threads");
  check_enum(desc.code_path, kCodePathNames, "desc.code_path");
  if (desc.backend == SHUNT_BACKEND_CPU) return cpu::make_device(desc, "");
#if SHUNT_HAS_CUDA
  const std::string reason = cuda::why_unsupported(desc);
  if (reason.empty()) return cuda::make_device(desc);
#else
  const std::string reason = "this library was built without the CUDA backend";
#endif
  if (desc.backend == SHUNT_BACKEND_CUDA) fail(SHUNT_ERROR_UNSUPPORTED, "backend is CUDA, but {}", reason);
  return cpu::make_device(desc, reason);
}

}  // namespace

shunt_status shunt_device_count(int32_t* count) {
  return guarded([&] {
    not_null(count, "count") = 0;
#if SHUNT_HAS_CUDA
    *count = cuda::count_devices();
#endif
  });
}

shunt_status shunt_context_create(const shunt_context_desc* desc, shunt_context** context) {
  return create(context, "context", [&] { return make_device(read_optional_struct(desc, "desc")); });
}

shunt_status shunt_context_get_info(const shunt_context* context, shunt_context_info* info) {
  return guarded([&] { write_struct(device_of(context)->info(), info, "info"); });
}

void shunt_context_destroy(shunt_context* context) { delete context; }
