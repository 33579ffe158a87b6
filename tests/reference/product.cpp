#include "reference/product.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <thread>

namespace shunt::test {
namespace {

using Pair = double __attribute__((vector_size(16)));  // a value and a variance

// The error bounds are multiples of the norm of a dot product's terms. The tests' terms have random signs, so no
// partial sum passes 6 norms.
constexpr double kLargestPartialSum = 6.0;

// Each of the k additions, and of the few steps that apply scales and bias, may truncate a partial sum to F32.
double f32_error(int64_t k, double norm, double bias) {
  return static_cast<double>(k + 8) * 0x1p-23 * (kLargestPartialSum * norm + std::abs(bias));
}

// Within a block of 128, Hopper's FP8 tensor cores cut each term towards zero, 13 bits below the leading bit of the
// running sum, which is below 4 norms for most of the way. The cuts have the terms' random signs, so 128 of them stay
// within 6 * sqrt(128 / 3) = 39 such steps. Blocks add up as their norms do.
double fp8_error(double norm) { return 39 * 4 * 0x1p-13 * norm; }

// `k` is a multiple of 4.
Pair dot(const Pair* a, const Pair* b, int64_t k) {
  Pair sums[4] = {};
  for (int64_t at = 0; at < k; at += 4) {
    sums[0] += a[at] * b[at];
    sums[1] += a[at + 1] * b[at + 1];
    sums[2] += a[at + 2] * b[at + 2];
    sums[3] += a[at + 3] * b[at + 3];
  }
  return sums[0] + sums[1] + sums[2] + sums[3];
}

Noisy multiply_rows(const Noisy& a, int64_t n, const std::function<void(int64_t, double*)>& read_row,
                    const std::vector<float>& bias) {
  const int64_t m = a.value.rows;
  const int64_t k = a.value.columns;
  std::vector<Pair> left(m * k);
  for (int64_t at = 0; at < m * k; ++at) left[at] = Pair{a.value.values[at], a.variance.values[at]};
  std::vector<double> weights(k);
  std::vector<Pair> right(k);
  Noisy c{Table(m, n), Table(m, n)};
  for (int64_t column = 0; column < n && m > 0; ++column) {
    read_row(column, weights.data());
    for (int64_t at = 0; at < k; ++at) right[at] = Pair{weights[at], weights[at] * weights[at]};
    for (int64_t row = 0; row < m; ++row) {
      const Pair sum = dot(left.data() + row * k, right.data(), k);
      c.value[row][column] = sum[0] + (bias.empty() ? 0.0 : bias[column]);
      c.variance[row][column] = sum[1];
    }
  }
  return c;
}

// Rounds like kBf16.round() within BF16's normal range, and is much quicker.
double to_eight_bits(double value) {
  constexpr uint64_t kStep = uint64_t{1} << 45;
  const auto bits = std::bit_cast<uint64_t>(value);
  return std::bit_cast<double>((bits + kStep / 2 - 1 + bits / kStep % 2) / kStep * kStep);
}

// With this as its variance, a product's "variance" is the squared norm of its terms.
Noisy with_squares(const Table& table) {
  Noisy result{table, table};
  for (double& value : result.variance.values) value *= value;
  return result;
}

}  // namespace

Projection random_projection(Random& random, shunt_format format, int64_t n, int64_t k, bool has_bias) {
  const double deviation = 1 / std::sqrt(std::max<double>(k, 1));
  Projection projection{random_encoded(random, format, n, k, Encoded::Role::kWeights, deviation), {}};
  for (int64_t row = 0; has_bias && row < n; ++row) projection.bias.push_back(static_cast<float>(random.bell()));
  return projection;
}

Noisy multiply(const Noisy& a, const Projection& b) {
  const auto read_row = [&](int64_t row, double* values) {
    b.matrix.decode_row(row, values);
    if (is_int4(b.matrix.format) && !is_w4a8(b.matrix.format))
      std::transform(values, values + b.matrix.width, values, to_eight_bits);
  };
  return multiply_rows(a, b.matrix.rows, read_row, b.bias);
}

Estimate expected_gemm(const Table& a, const Projection& b, const Table& c, const Accumulation& accumulation) {
  auto [value, tolerance] = multiply(with_squares(a), b);
  const FloatType type = type_of(accumulation.dtype);
  for (size_t at = 0; at < value.values.size(); ++at) {
    const double product = value.values[at];
    const double norm = std::sqrt(tolerance.values[at]);
    const double bias = b.bias.empty() ? 0.0 : b.bias[at % value.columns];
    const double old = accumulation.adders > 0 ? c.values[at] : 0.0;
    double error = f32_error(a.columns, norm, bias) + (accumulation.on_fp8_tensor_cores ? fp8_error(norm) : 0.0);
    if (accumulation.adders > 1) {
      error +=
          2 * accumulation.adders * type.rounding_error(std::abs(old) + std::abs(bias) + kLargestPartialSum * norm);
    } else {
      error += type.rounding_error(std::abs(product) + error);
      if (accumulation.adders == 1) error += type.rounding_error(std::abs(old + product) + error);
    }
    value.values[at] = old + product;
    tolerance.values[at] = error;
  }
  return {std::move(value), std::move(tolerance)};
}

Estimate expected_logits(const Table& a, const Table& b, const std::vector<float>& bias) {
  auto [value, tolerance] = multiply_rows(
      with_squares(a), b.rows, [&](int64_t row, double* values) { std::copy_n(b[row], b.columns, values); }, bias);
  for (size_t at = 0; at < value.values.size(); ++at) {
    tolerance.values[at] =
        f32_error(a.columns, std::sqrt(tolerance.values[at]), bias.empty() ? 0.0 : bias[at % b.rows]);
  }
  return {std::move(value), std::move(tolerance)};
}

void parallel_for(int64_t count, const std::function<void(int64_t)>& body) {
  constexpr int64_t kMostThreads = 16;
  std::atomic<int64_t> next = 0;
  const auto work = [&] {
    for (int64_t index = next++; index < count; index = next++) body(index);
  };
  std::vector<std::jthread> helpers;
  const int64_t threads = std::min({count, kMostThreads, int64_t{std::thread::hardware_concurrency()}});
  while (std::ssize(helpers) + 1 < threads) helpers.emplace_back(work);
  work();
}

}  // namespace shunt::test
