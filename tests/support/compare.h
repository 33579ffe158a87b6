// Element-by-element comparisons. A failure says how many elements differ, where they lie, and shows the first few.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <vector>

#include "support/numbers.h"

namespace shunt::test {

// Where `expected` is NaN, `got` must be. An infinite tolerance accepts anything, NaN included.
testing::AssertionResult is_close(const Table& got, const Table& expected, const Table& tolerance);
testing::AssertionResult is_close(const Table& got, const Table& expected, double relative_tolerance);
testing::AssertionResult is_equal(const Table& got, const Table& expected);

// The last argument only shapes the report; 0 is one row.
testing::AssertionResult is_equal(const std::vector<int32_t>& got, const std::vector<int32_t>& expected,
                                  int64_t columns = 0);
testing::AssertionResult is_equal(const Bytes& got, const Bytes& expected, int64_t row_bytes = 0);

}  // namespace shunt::test
