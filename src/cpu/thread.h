// Starts the backend's threads.
#pragma once

#include <cfenv>
#include <system_error>
#include <thread>

#include "core/base/error.h"

namespace shunt::cpu {

// A thread inherits its creator's rounding and flush-to-zero modes; this one starts from the defaults.
template <class Body>
std::thread start_thread(Body body) {
  try {
    return std::thread([body] {
      std::fesetenv(FE_DFL_ENV);
      body();
    });
  } catch (const std::system_error& error) {
    fail(SHUNT_ERROR_BACKEND, "could not start a thread: {}", error.what());
  }
}

}  // namespace shunt::cpu
