// Preloaded into the tool, it stands for a libcuda.so.1 that cannot start. FAKE_DRIVER_VERSION is the CUDA version that
// it reports, and FAKE_DRIVER_ERROR is what all its other functions return. They write no results, so it must not be 0.
#include <cstdint>
#include <cstdlib>
#include <string_view>

namespace {

int number_in(const char* variable) { return static_cast<int>(std::strtol(std::getenv(variable), nullptr, 10)); }

int any_other_function() { return number_in("FAKE_DRIVER_ERROR"); }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are the driver's names
extern "C" {

int cuDriverGetVersion(int* version) {
  *version = number_in("FAKE_DRIVER_VERSION");
  return 0;
}

// The CUDA runtime finds every other function through this one.
int cuGetProcAddress_v2(const char* name, void** function, int /*version*/, uint64_t /*flags*/, int* status) {
  const std::string_view wanted = name;
  *function = reinterpret_cast<void*>(any_other_function);
  if (wanted == "cuDriverGetVersion") *function = reinterpret_cast<void*>(cuDriverGetVersion);
  if (wanted == "cuGetProcAddress") *function = reinterpret_cast<void*>(cuGetProcAddress_v2);
  if (status != nullptr) *status = 0;
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
