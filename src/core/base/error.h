// Host-side failures. They travel as exceptions, and the API layer turns them into a status and a message.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>

#include "capi.h"

namespace shunt {

class Error : public std::runtime_error {
 public:
  Error(shunt_status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  shunt_status status() const { return status_; }

 private:
  shunt_status status_;
};

std::string render(fmt::string_view pattern, fmt::format_args values);

// fmt::format, compiled once in error.cpp so that the library needs no libfmt at run time.
template <class... Values>
std::string text(fmt::format_string<const Values&...> pattern, const Values&... values) {
#if FMT_VERSION >= 100000
  return render(pattern.get(), fmt::make_format_args(values...));
#else
  return render(pattern, fmt::make_format_args(values...));
#endif
}

template <class... Values>
[[noreturn]] void fail(shunt_status status, fmt::format_string<const Values&...> pattern, const Values&... values) {
  throw Error(status, text<Values...>(pattern, values...));
}

template <class... Values>
void require(bool condition, fmt::format_string<const Values&...> pattern, const Values&... values) {
  if (!condition) [[unlikely]] {
    fail<Values...>(SHUNT_ERROR_INVALID_ARGUMENT, pattern, values...);
  }
}

}  // namespace shunt
