// The boundary of the ABI: no exception crosses it.
#pragma once

#include "capi.h"
#include "core/base/arguments.h"

namespace shunt::api {

// Keeps the message of the exception being handled for this thread, and returns its status.
shunt_status record_current_exception() noexcept;

template <class Body>
shunt_status guarded(const Body& body) noexcept {
  try {
    body();
    return SHUNT_OK;
  } catch (...) {
    return record_current_exception();
  }
}

// Sets `*handle` to a new Handle that wraps what `make` returns, or to null on failure.
template <class Handle, class Make>
shunt_status create(Handle** handle, const char* name, const Make& make) noexcept {
  return guarded([&] {
    not_null(handle, name) = nullptr;
    *handle = new Handle{make()};
  });
}

}  // namespace shunt::api
