#include "api/guard.h"
#include "api/handles.h"

using namespace shunt;
using namespace shunt::api;

namespace {

// `data` may be null if the region is empty.
Region checked_region(const void* data, size_t bytes, std::string_view name) {
  constexpr size_t kMaxBytes = size_t{1} << 47;  // the address space
  require(bytes <= kMaxBytes, "bytes is {}; it must be at most {}", bytes, kMaxBytes);
  if (bytes > 0) check_pointer(data, 1, name);
  return {.name = name, .data = data, .row_bytes = static_cast<int64_t>(bytes)};
}

}  // namespace

shunt_status shunt_memory_allocate(shunt_context* context, shunt_memory kind, size_t bytes, void** pointer) {
  return guarded([&] {
    not_null(pointer, "pointer") = nullptr;
    check_enum(kind, kMemoryNames, "kind");
    *pointer = device_of(context)->allocate(kind, bytes);
  });
}

shunt_status shunt_memory_free(shunt_context* context, void* pointer) {
  return guarded([&] { device_of(context)->release(pointer); });
}

shunt_status shunt_memory_copy(shunt_context* context, void* destination, const void* source, size_t bytes,
                               void* stream) {
  return guarded([&] {
    Device& device = *device_of(context);
    const Region written = checked_region(destination, bytes, "destination");
    check_apart(written, checked_region(source, bytes, "source"));
    device.copy(destination, source, bytes, stream);
  });
}

shunt_status shunt_memory_fill(shunt_context* context, void* destination, int32_t byte, size_t bytes, void* stream) {
  return guarded([&] {
    Device& device = *device_of(context);
    checked_region(destination, bytes, "destination");
    check_range(byte, 0, UINT8_MAX, "byte");
    device.fill(destination, byte, bytes, stream);
  });
}
