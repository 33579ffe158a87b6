#include "data/check.h"

#include <algorithm>
#include <cmath>

#include "support/errors.h"

namespace shunt::cli {
namespace {

double norm_of(const Table& row) {
  double squares = 0;
  for (const double value : row.values) squares += value * value;
  return std::sqrt(squares);
}

}  // namespace

Table decode(const Bytes& bytes, int64_t width, shunt_dtype dtype) {
  return from_bytes(bytes.data(), std::ssize(bytes) / bytes_of(dtype) / width, width, dtype);
}

double relative_error(const Table& got, const Table& expected) {
  Table errors = got;
  for (int64_t at = 0; at < got.columns; ++at) errors[0][at] -= expected[0][at];
  return norm_of(errors) / std::max(norm_of(expected), 1e-30);
}

void check_elements(const Table& got, const Estimate& expected, const std::string& what) {
  for (int64_t at = 0; at < got.columns; ++at) {
    if (std::abs(got[0][at] - expected.value[0][at]) <= expected.tolerance[0][at]) continue;
    fail("wrong result: {}, column {}, is {:.7g} and should be {:.7g}", what, at, got[0][at], expected.value[0][at]);
  }
}

double check_row(const Table& got, const Table& expected, double tolerance, const std::string& what) {
  const double floor = 5 * norm_of(expected) / std::sqrt(static_cast<double>(expected.columns));
  Table limits = expected;
  for (double& limit : limits.values) limit = tolerance * std::max(floor, std::abs(limit));
  check_elements(got, {expected, limits}, what);
  const double error = relative_error(got, expected);
  if (error > tolerance) fail("wrong result: {} is off by {:.3g} of its norm; the limit is {}", what, error, tolerance);
  return error;
}

void check_finite(const Table& output) {
  for (int64_t at = 0; at < std::ssize(output.values); ++at) {
    if (!std::isfinite(output.values[at]))
      fail("wrong result: token {} holds {}", at / output.columns, output.values[at]);
  }
}

std::vector<int64_t> sample(int64_t count, int64_t most) {
  std::vector<int64_t> indices(std::min(count, most));
  for (int64_t at = 1; at < std::ssize(indices); ++at) indices[at] = at * (count - 1) / (std::ssize(indices) - 1);
  return indices;
}

}  // namespace shunt::cli
