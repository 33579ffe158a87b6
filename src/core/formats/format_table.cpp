#include "core/formats/format_table.h"

#include "core/base/error.h"

namespace shunt {

void refuse_unknown_format(shunt_format id) { fail(SHUNT_ERROR_INVALID_ARGUMENT, "{} is not a known format", id); }

}  // namespace shunt
