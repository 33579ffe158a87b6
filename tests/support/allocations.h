// Counts this thread's calls of operator new, in the library as in the tests, and makes one of them fail.
#pragma once

#include <cstdint>
#include <functional>

#include "capi.h"

namespace shunt::test {

int64_t count_allocations(const std::function<void()>& body);

// Makes the call's first allocation fail, then its second, and so on until it needs no more. Each of those calls must
// report SHUNT_ERROR_OUT_OF_MEMORY, or succeed all the same. `call` must not allocate by itself.
void expect_to_survive_failing_allocations(const std::function<shunt_status()>& call);

}  // namespace shunt::test
