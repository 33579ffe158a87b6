// What the environment tells the suite.
#pragma once

#include <string>

namespace shunt::test {

// SHUNT_TEST_DATA, or else tests/data of the source tree.
std::string data_folder();

// SHUNT_TEST_SLOWDOWN, or else 1. It multiplies every time-out, for runs under a sanitizer.
int slowdown();

}  // namespace shunt::test
