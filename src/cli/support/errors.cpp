#define FMT_HEADER_ONLY
#include "support/errors.h"

#include <fmt/format.h>

std::string shunt::cli::render(fmt::string_view pattern, fmt::format_args values) {
  return fmt::vformat(pattern, values);
}
