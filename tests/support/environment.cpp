#include "support/environment.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "support/build_paths.h"

namespace shunt::test {

std::string data_folder() {
  const char* folder = std::getenv("SHUNT_TEST_DATA");
  return folder != nullptr ? folder : SHUNT_DEFAULT_TEST_DATA;
}

int slowdown() {
  const char* factor = std::getenv("SHUNT_TEST_SLOWDOWN");
  return factor != nullptr ? std::max(1, static_cast<int>(std::strtol(factor, nullptr, 10))) : 1;
}

bool runs_portable() { return std::getenv("SHUNT_TEST_PORTABLE") != nullptr; }

void allow_seconds(int seconds) {
  if (alarm(0) != 0) alarm(seconds * slowdown());
}

}  // namespace shunt::test
