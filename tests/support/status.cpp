#include "support/status.h"

#include <stdexcept>
#include <string>

namespace shunt::test {
namespace {

std::string describe(shunt_status status) {
  const std::string name = shunt_status_name(status);
  return status == SHUNT_OK ? name : name + " (" + shunt_last_error() + ")";
}

}  // namespace

testing::AssertionResult has_status(shunt_status got, shunt_status expected, std::string_view fragment) {
  const bool is_named = got == SHUNT_OK || std::string_view(shunt_last_error()).find(fragment) != std::string::npos;
  if (got == expected && is_named) return testing::AssertionSuccess();
  auto failure = testing::AssertionFailure() << "got " << describe(got) << ", expected " << shunt_status_name(expected);
  return fragment.empty() ? failure : failure << " naming \"" << fragment << "\"";
}

void require_ok(shunt_status status, const char* call) {
  if (status != SHUNT_OK) throw std::runtime_error(call + (" gave " + describe(status)));
}

}  // namespace shunt::test
