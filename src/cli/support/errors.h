// Formatting, and the two ways in which the tool fails.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>

namespace shunt::cli {

// This gives exit status 2. Any other exception gives 1.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

std::string render(fmt::string_view pattern, fmt::format_args values);

// This is fmt::format. Its body is compiled once, into the tool, which so needs no libfmt at run time.
template <class... Values>
std::string text(fmt::format_string<const Values&...> pattern, const Values&... values) {
#if FMT_VERSION >= 100000
  return render(pattern.get(), fmt::make_format_args(values...));
#else
  return render(pattern, fmt::make_format_args(values...));
#endif
}

template <class Error = std::runtime_error, class... Values>
[[noreturn]] void fail(fmt::format_string<const Values&...> pattern, const Values&... values) {
  throw Error(text<Values...>(pattern, values...));
}

}  // namespace shunt::cli
