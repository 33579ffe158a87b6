#include "support/compare.h"

#include <algorithm>
#include <cmath>
#include <sstream>

namespace shunt::test {
namespace {

constexpr int kShownElements = 5;
constexpr int kShownRuns = 10;

// The set flags as runs, such as "0-15 32".
std::string runs_of(const std::vector<bool>& flags) {
  std::ostringstream text;
  int runs = 0;
  for (auto begin = std::ranges::find(flags, true); begin != flags.end();) {
    if (++runs > kShownRuns) return text.str() + " ...";
    const auto end = std::find(begin, flags.end(), false);
    text << ' ' << begin - flags.begin();
    if (end - begin > 1) text << '-' << end - flags.begin() - 1;
    begin = std::find(end, flags.end(), true);
  }
  return text.str();
}

bool agrees(double got, double expected, double tolerance) {
  if (got == expected || (std::isinf(tolerance) && !std::isinf(expected))) return true;
  return std::isnan(expected) ? std::isnan(got) : std::isfinite(expected) && std::abs(got - expected) <= tolerance;
}

template <class T, class Tolerance>
testing::AssertionResult compare(const std::vector<T>& got, const std::vector<T>& expected, int64_t columns,
                                 const Tolerance& tolerance_at) {
  const int64_t size = std::ssize(expected);
  if (std::ssize(got) != size) return testing::AssertionFailure() << got.size() << " elements, expected " << size;
  if (columns == 0) columns = std::max<int64_t>(size, 1);
  std::vector<bool> bad_rows(size / columns + 1);
  std::vector<bool> bad_columns(columns);
  int64_t differing = 0;
  int64_t nans = 0;
  int64_t zeros = 0;
  std::ostringstream examples;
  examples.precision(std::is_integral_v<T> ? 10 : 7);
  for (int64_t at = 0; at < size; ++at) {
    const double value = got[at];
    if (agrees(value, expected[at], tolerance_at(at))) continue;
    ++differing;
    // The first few, and then ever sparser ones, so that the examples span the whole failure.
    if (differing <= kShownElements || std::pow(8.0, std::round(std::log2(differing) / 3)) == differing) {
      examples << "\n  [" << at / columns << ", " << at % columns << "] is " << value << ", expected " << +expected[at];
      if (tolerance_at(at) > 0) examples << " +- " << tolerance_at(at);
    }
    bad_rows[at / columns] = true;
    bad_columns[at % columns] = true;
    nans += std::isnan(value) ? 1 : 0;
    zeros += value == 0 ? 1 : 0;
  }
  if (differing == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << differing << " of " << size / columns << " x " << columns << " differ (" << nans
                                     << " NaN, " << zeros << " zero), in rows" << runs_of(bad_rows) << " and columns"
                                     << runs_of(bad_columns) << examples.str();
}

double exactly(int64_t /*at*/) { return 0.0; }

}  // namespace

testing::AssertionResult is_close(const Table& got, const Table& expected, const Table& tolerance) {
  return compare(got.values, expected.values, expected.columns, [&](int64_t at) { return tolerance.values[at]; });
}

testing::AssertionResult is_close(const Table& got, const Table& expected, double relative_tolerance) {
  return compare(got.values, expected.values, expected.columns,
                 [&](int64_t at) { return relative_tolerance * std::abs(expected.values[at]); });
}

testing::AssertionResult is_equal(const Table& got, const Table& expected) { return is_close(got, expected, 0.0); }

testing::AssertionResult is_equal(const std::vector<int32_t>& got, const std::vector<int32_t>& expected,
                                  int64_t columns) {
  return compare(got, expected, columns, exactly);
}

testing::AssertionResult is_equal(const Bytes& got, const Bytes& expected, int64_t row_bytes) {
  return got == expected ? testing::AssertionSuccess() : compare(got, expected, row_bytes, exactly);
}

}  // namespace shunt::test
