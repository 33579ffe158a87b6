// What the environment tells the suite.
#pragma once

#include <string>

namespace shunt::test {

// SHUNT_TEST_DATA, or else tests/data of the source tree.
std::string data_folder();

// SHUNT_TEST_SLOWDOWN, or else 1. It multiplies every time-out, for runs under a sanitizer.
int slowdown();

// Whether SHUNT_TEST_PORTABLE is set, which puts the tests' contexts on the portable path.
bool runs_portable();

// Gives the running test this long from now, in place of the usual limit. Without a limit, it stays without.
void allow_seconds(int seconds);

}  // namespace shunt::test
