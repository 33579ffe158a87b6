#include <array>
#include <cstdio>
#include <exception>
#include <new>

#include "api/guard.h"

namespace {

// A fixed buffer, so that running out of memory can be reported too.
thread_local std::array<char, 2048> last_error{};

shunt_status record(shunt_status status, const char* message) noexcept {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  return status;
}

}  // namespace

shunt_status shunt::api::record_current_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return record(error.status(), error.what());
  } catch (const std::bad_alloc&) {
    return record(SHUNT_ERROR_OUT_OF_MEMORY, "out of host memory");
  } catch (const std::exception& error) {
    return record(SHUNT_ERROR_INTERNAL, error.what());
  } catch (...) {
    return record(SHUNT_ERROR_INTERNAL, "a callback threw an exception");
  }
}

int32_t shunt_version(void) { return SHUNT_VERSION; }

const char* shunt_last_error(void) { return last_error.data(); }

const char* shunt_status_name(shunt_status status) {
  switch (status) {
    case SHUNT_OK: return "SHUNT_OK";
    case SHUNT_ERROR_INVALID_ARGUMENT: return "SHUNT_ERROR_INVALID_ARGUMENT";
    case SHUNT_ERROR_UNSUPPORTED: return "SHUNT_ERROR_UNSUPPORTED";
    case SHUNT_ERROR_OUT_OF_MEMORY: return "SHUNT_ERROR_OUT_OF_MEMORY";
    case SHUNT_ERROR_FILE: return "SHUNT_ERROR_FILE";
    case SHUNT_ERROR_BACKEND: return "SHUNT_ERROR_BACKEND";
    case SHUNT_ERROR_MISMATCH: return "SHUNT_ERROR_MISMATCH";
    case SHUNT_ERROR_BAD_INPUT: return "SHUNT_ERROR_BAD_INPUT";
    case SHUNT_ERROR_OVERFLOW: return "SHUNT_ERROR_OVERFLOW";
    case SHUNT_ERROR_TIMEOUT: return "SHUNT_ERROR_TIMEOUT";
    case SHUNT_ERROR_ABORTED: return "SHUNT_ERROR_ABORTED";
    case SHUNT_ERROR_INTERNAL: return "SHUNT_ERROR_INTERNAL";
    default: return "unknown status";
  }
}
