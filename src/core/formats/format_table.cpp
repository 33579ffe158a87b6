#include "core/formats/format_table.h"

#include "core/base/enum_names.h"
#include "core/base/error.h"

namespace shunt {

static_assert(kFormatNames.of(kNumFormats - 1) != nullptr && kFormatNames.of(kNumFormats) == nullptr,
              "The formats that callers may ask for must be those of the table.");

void refuse_unknown_format(shunt_format id) { fail(SHUNT_ERROR_INVALID_ARGUMENT, "{} is not a known format", id); }

}  // namespace shunt
