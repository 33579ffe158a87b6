#define FMT_HEADER_ONLY
#include "core/base/error.h"

#include <fmt/format.h>

namespace shunt {

std::string render(fmt::string_view pattern, fmt::format_args values) { return fmt::vformat(pattern, values); }

}  // namespace shunt
