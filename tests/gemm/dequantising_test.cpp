// Microscaled weights times the identity: every code under every scale must come out exactly.
#include <algorithm>
#include <array>
#include <cmath>

#include "gemm/grouped_gemm.h"
#include "support/backend.h"
#include "support/compare.h"

namespace shunt::test {
namespace {

struct DequantisingCase {
  std::string name;
  shunt_format format;
  int least_scale;  // bytes; between them a BF16 holds every product
  int most_scale;
  int32_t height;  // of a group, which decides the mainloop
};

std::vector<DequantisingCase> dequantising_cases() {
  std::vector<DequantisingCase> cases;
  for (const int32_t height : {8, 16, 64}) {
    const std::string suffix = "_height_" + std::to_string(height);
    cases.push_back({"mxfp4" + suffix, SHUNT_FORMAT_MXFP4, 0, 252, height});
    cases.push_back({"nvfp4" + suffix, SHUNT_FORMAT_NVFP4, 0, 126, height});
    cases.push_back({"mxfp4_packed" + suffix, SHUNT_FORMAT_MXFP4_PACKED, 0, 252, height});
    cases.push_back({"nvfp4_packed" + suffix, SHUNT_FORMAT_NVFP4_PACKED, 0, 126, height});
    cases.push_back({"mxfp8" + suffix, SHUNT_FORMAT_MXFP8, 3, 246, height});
  }
  return cases;
}

BACKEND_CASES(Gemm, DequantisesEveryCodeUnderEveryScale, dequantising_cases()) {
  constexpr int32_t kSize = 256;
  const FloatType type = code_type(param.format);
  Projection weights{Encoded(param.format, kSize, kSize, Encoded::Role::kWeights)};
  Encoded& b = weights.matrix;
  for (int row = 0; row < kSize; ++row) {
    for (int column = 0; column < kSize; ++column) {
      const uint32_t code = (row + column) % (1 << type.bits());
      b.set_code(row, column, code % 128 == 127 ? 0 : code);  // E4M3's NaN would spread along the row
    }
    const int scale = std::clamp(row, param.least_scale, param.most_scale);
    std::fill_n(b.scales.begin() + row * b.scale_row_bytes(), b.scale_row_bytes(), Bytes::value_type(scale));
  }
  std::vector<int32_t> offsets;
  for (int32_t row = 0; row <= kSize; row += param.height) offsets.push_back(row);

  const Table decoded = b.decode();
  Table expected(kSize, kSize);
  for (int at = 0; at < kSize * kSize; ++at) expected.values[at] = decoded[at % kSize][at / kSize];
  const Table identity = diagonal(SHUNT_FORMAT_BF16, kSize, kSize, 1.0).decode();
  EXPECT_TRUE(is_equal(multiply_groups(backend, quantize(identity, SHUNT_FORMAT_BF16), weights, offsets), expected));
}

BACKEND_CASES(Gemm, ANanScaleSpoilsItsColumnOnly, dequantising_cases()) {
  constexpr int32_t kSize = 256;
  constexpr int kSpoilt = 77;
  Projection weights{diagonal(param.format, kSize, kSize, 1.0)};
  Encoded& b = weights.matrix;
  b.scales[kSpoilt * b.scale_row_bytes()] = Bytes::value_type{0xFF};
  Table ones(param.height, kSize);
  std::ranges::fill(ones.values, 1.0);

  const Table product = multiply_groups(backend, quantize(ones, SHUNT_FORMAT_BF16), weights, {0, param.height});
  for (int row = 0; row < param.height; ++row) {
    for (int column = 0; column < kSize; ++column) {
      const double sum = product[row][column];
      ASSERT_TRUE(column == kSpoilt ? !std::isfinite(sum) : sum == 1.0) << sum << " at " << row << ", " << column;
    }
  }
}

// Some kernels widen E4M3 with bit operations, which must tell NaN's code from the largest number's beside it.
BACKEND_TEST(Gemm, ANanCodeSpoilsItsColumnOnly) {
  constexpr int32_t kSize = 128;
  constexpr std::array kCodes{0x7F, 0x7E, 0xFF, 0xFE};
  constexpr std::array<double, kCodes.size()> kValues{NAN, 448, NAN, -448};
  for (const shunt_format format : {SHUNT_FORMAT_FP8, SHUNT_FORMAT_FP8_ROW, SHUNT_FORMAT_MXFP8}) {
    Projection weights{diagonal(format, kSize, kSize, 1.0)};
    for (int at = 0; at < kSize; ++at) weights.matrix.set_code(at, at, kCodes[at / 2 % kCodes.size()]);
    for (const int32_t height : {8, 64}) {
      Table expected(height, kSize);
      for (int at = 0; at < height * kSize; ++at) expected.values[at] = 448 * kValues[at / 2 % kCodes.size()];
      const Encoded rows = quantize(Table(height, kSize, 448.0), activation_format(format));
      EXPECT_TRUE(is_equal(multiply_groups(backend, rows, weights, {0, height}), expected)) << format;
    }
  }
}

}  // namespace
}  // namespace shunt::test
