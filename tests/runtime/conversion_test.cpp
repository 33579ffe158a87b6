// The host's conversions over every code, and shunt_weights_convert, against the reference's definitions.
#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <string>
#include <tuple>

#include "core/formats/numbers.h"
#include "reference/encoded.h"
#include "support/status.h"

namespace shunt::test {
namespace {

template <class Code>
void check_every_code(FloatType type, float (*widen)(Code), Code (*narrow)(float), Code nan) {
  const auto check_narrowing = [&](float value) {
    ASSERT_EQ(narrow(value), type.encode(value)) << "narrowing " << std::hexfloat << value;
  };
  for (uint32_t code = 0; code < 1U << type.bits() && !testing::Test::HasFailure(); ++code) {
    const double expected = type.decode(code);
    if (std::isnan(expected)) {
      ASSERT_TRUE(std::isnan(widen(code))) << "code " << code;
      continue;
    }
    ASSERT_EQ(std::bit_cast<uint64_t>(double{widen(code)}), std::bit_cast<uint64_t>(expected)) << "code " << code;
    ASSERT_EQ(narrow(widen(code)), code);
    if (expected == 0.0 || std::isinf(expected)) continue;

    // The ties on both sides and the F32 next to each. Above the largest number, the step below goes on.
    const double below = type.decode(code - 1);
    const double above = std::abs(expected) < type.largest() ? type.decode(code + 1) : 2 * expected - below;
    for (const double neighbour : {below, above}) {
      const auto tie = static_cast<float>((expected + neighbour) / 2);
      for (const float value : {std::nextafter(tie, 0.0F), tie, std::nextafter(tie, 2 * tie)}) check_narrowing(value);
    }
  }
  for (const float extreme : {FLT_TRUE_MIN, FLT_MIN, FLT_MAX, INFINITY}) {
    check_narrowing(extreme);
    check_narrowing(-extreme);
  }
  for (const uint32_t bits : {0x7F800001U, 0x7FC00000U, 0xFFFFFFFFU})
    EXPECT_EQ(narrow(std::bit_cast<float>(bits)), nan);
}

TEST(Conversion, Bf16) { check_every_code<uint16_t>(kBf16, from_bf16, to_bf16, 0x7FFF); }
TEST(Conversion, F16) { check_every_code<uint16_t>(kF16, from_f16, to_f16, 0x7FFF); }
TEST(Conversion, E4m3) { check_every_code<uint8_t>(kE4m3, from_e4m3, to_e4m3, 0x7F); }
TEST(Conversion, E2m1) { check_every_code<uint8_t>(kE2m1, from_e2m1, to_e2m1, 7); }

TEST(Conversion, Int4) {
  for (uint8_t code = 0; code < 16; ++code) EXPECT_EQ(from_int4(code), kInt4.decode(code));
  for (int halves = -20; halves <= 20; ++halves) {
    const float middle = static_cast<float>(halves) / 2;
    for (const float value : {std::nextafter(middle, -INFINITY), middle, std::nextafter(middle, INFINITY)}) {
      EXPECT_EQ(to_int4(value), kInt4.encode(value)) << value;
    }
  }
  for (const float value : {NAN, INFINITY, -INFINITY}) EXPECT_EQ(to_int4(value), kInt4.encode(value)) << value;
}

TEST(Conversion, E8m0) {
  for (uint32_t code = 0; code < 255; ++code) {
    const float power = std::ldexp(1.0F, static_cast<int>(code) - 127);
    ASSERT_EQ(from_e8m0(code), power);
    if (code > 252) continue;  // no finite block needs more
    ASSERT_EQ(e8m0_scale(power).stored, code);
    ASSERT_EQ(e8m0_scale(power).multiplier * power, 1.0F);
    ASSERT_EQ(e8m0_scale(std::nextafter(power, 0.0F)).stored, code);
    ASSERT_EQ(e8m0_scale(std::nextafter(power, INFINITY)).stored, code + 1);
  }
  EXPECT_TRUE(std::isnan(from_e8m0(255)));
}

Encoded convert(const Table& values, shunt_dtype dtype, shunt_format format) {
  Encoded result(format, values.rows, values.columns, Encoded::Role::kWeights);
  size_t data_bytes = 0;
  size_t scale_bytes = 0;
  REQUIRE_OK(shunt_weights_query_bytes(format, values.rows, values.columns, &data_bytes, &scale_bytes));
  EXPECT_EQ(data_bytes, result.codes.size());
  EXPECT_EQ(scale_bytes, result.scales.size());
  REQUIRE_OK(shunt_weights_convert(to_bytes(values, dtype).data(), dtype, values.rows, values.columns, format,
                                   result.codes.data(), scale_bytes > 0 ? result.scales.data() : nullptr,
                                   format == SHUNT_FORMAT_NVFP4 ? &result.tensor_scale : nullptr));
  return result;
}

double largest_in_block(const Table& values, const Encoded& layout, int64_t first_row, int64_t block) {
  double largest = 0.0;
  for (int64_t row = first_row; row < std::min(first_row + layout.block_rows, values.rows); ++row) {
    for (int64_t at = block * layout.block(); at < std::min((block + 1) * layout.block(), values.columns); ++at) {
      largest = std::max(largest, std::abs(values[row][at]));
    }
  }
  return largest;
}

void check_scales(const Table& values, const Encoded& got) {
  constexpr double kF32Steps = 3e-7;  // two roundings of a quotient
  for (int64_t row = 0; row < values.rows; row += got.block_rows) {
    for (int64_t block = 0; block < got.blocks(); ++block) {
      const double ratio = largest_in_block(values, got, row, block) / code_type(got.format).largest();
      const double scale = got.scale(row, block);
      if (activation_format(got.format) == SHUNT_FORMAT_FP8) {
        ASSERT_NEAR(scale, ratio, ratio * kF32Steps);
      } else if (is_int4(got.format)) {
        ASSERT_NEAR(scale, ratio, kBf16.rounding_error(ratio) + ratio * kF32Steps);
      } else if (got.format == SHUNT_FORMAT_NVFP4) {
        const double wanted = ratio / got.tensor_scale;
        ASSERT_NEAR(scale, wanted, kE4m3.rounding_error(wanted) + wanted * kF32Steps);
      } else {
        ASSERT_EQ(scale, std::exp2(std::ceil(std::log2(ratio))));
      }
    }
  }
}

// Each code is the nearest under the stored scale, unless F32 cannot tell its quotient from a tie.
void check_codes(const Table& values, const Encoded& got) {
  constexpr double kF32Steps = 3e-7;
  const FloatType type = code_type(got.format);
  for (int64_t row = 0; row < values.rows; ++row) {
    for (int64_t column = 0; column < values.columns; ++column) {
      const double scale = got.scales.empty() ? 1.0 : got.scale(row, column / got.block()) * got.tensor_scale;
      const double quotient = values[row][column] / scale;
      const uint32_t code = got.code(row, column);
      ASSERT_TRUE(code == type.encode(quotient * (1 - kF32Steps)) || code == type.encode(quotient * (1 + kF32Steps)))
          << "code " << code << " for " << quotient << " at " << row << ", " << column;
    }
  }
}

TEST(WeightConversion, FollowsEachFormatsDefinition) {
  Random random(7);
  for (const shunt_format format : kFormats) {
    for (const shunt_dtype dtype : kDtypes) {
      SCOPED_TRACE(dtype_name(dtype) + " to " + format_name(format));
      // Partial blocks both ways, and magnitudes that differ between blocks.
      Table values = random.table(131, code_type(format).bits() == 4 ? 160 : 144, dtype);
      for (int64_t row = 0; row < values.rows; ++row) {
        for (int64_t at = 0; at < values.columns; ++at) values[row][at] *= 1 << (row / 64 + at / 48);
      }
      const Encoded got = convert(values, dtype, format);
      if (format != SHUNT_FORMAT_BF16) check_scales(values, got);
      check_codes(values, got);
      if (format == SHUNT_FORMAT_NVFP4) {
        EXPECT_EQ(std::ranges::max(got.scale_table().values), kE4m3.largest());
      }
    }
  }
}

TEST(WeightConversion, KeepsExtremesFinite) {
  for (const shunt_format format : kFormats) {
    for (const double value : {0.0, 1e-38, 3e38}) {
      const Encoded got = convert(rounded(Table(2, 32, value), SHUNT_DTYPE_F32), SHUNT_DTYPE_F32, format);
      EXPECT_TRUE(std::isfinite(got.tensor_scale) && got.tensor_scale > 0.0F);
      // Four bits are within a third; what is below every scale may become zero.
      EXPECT_NEAR(got.decode()[1][31], value, value > 1.0 ? value / 3 : value) << format_name(format);
    }
  }
}

TEST(FormatQuery, GivesEachFormatsGeometryAndThenRefuses) {
  // Name, code bits, width multiple, scale bytes, block width, weight block rows, tensor scale, activations.
  using Geometry = std::tuple<std::string, int, int, int, int, int, int, shunt_format>;
  const Geometry expected[] = {
      {"bf16", 16, 8, 0, 0, 1, 0, SHUNT_FORMAT_BF16},
      {"fp8", 8, 16, 4, 128, 128, 0, SHUNT_FORMAT_FP8},
      {"mxfp8", 8, 16, 1, 32, 1, 0, SHUNT_FORMAT_BF16},
      {"mxfp4", 4, 32, 1, 32, 1, 0, SHUNT_FORMAT_BF16},
      {"nvfp4", 4, 32, 1, 16, 1, 1, SHUNT_FORMAT_BF16},
      {"fp8_row", 8, 16, 4, SHUNT_MAX_WIDTH, 1, 0, SHUNT_FORMAT_FP8},
      {"int4_g32", 4, 32, 2, 32, 1, 0, SHUNT_FORMAT_BF16},
      {"int4_g64", 4, 32, 2, 64, 1, 0, SHUNT_FORMAT_BF16},
      {"int4_g128", 4, 32, 2, 128, 1, 0, SHUNT_FORMAT_BF16},
  };
  auto info = sized<shunt_format_info>();
  shunt_format format = 0;
  for (const Geometry& geometry : expected) {
    REQUIRE_OK(shunt_format_query(format++, &info));
    EXPECT_EQ(Geometry(info.name, info.code_bits, info.width_multiple, info.scale_bytes, info.block_width,
                       info.weight_block_rows, info.has_tensor_scale, info.activations),
              geometry);
  }
  for (; format <= kLastFormat; ++format) {
    const shunt_format stored = stored_format(format);
    Geometry geometry = expected[stored];
    std::get<0>(geometry) = format_name(format);
    std::get<7>(geometry) = activation_format(format);
    REQUIRE_OK(shunt_format_query(format, &info));
    EXPECT_EQ(Geometry(info.name, info.code_bits, info.width_multiple, info.scale_bytes, info.block_width,
                       info.weight_block_rows, info.has_tensor_scale, info.activations),
              geometry);
    EXPECT_EQ(info.stored, stored);
    REQUIRE_OK(shunt_format_query(stored, &info));
    EXPECT_EQ(is_w4a8(format) ? info.w4a8 : info.packed, format);
  }
  REQUIRE_OK(shunt_format_query(SHUNT_FORMAT_FP8, &info));
  EXPECT_EQ(std::tuple(info.stored, info.packed, info.w4a8), std::tuple(1, 1, 1));
  EXPECT_INVALID(shunt_format_query(format, &info), "format is 19");
  EXPECT_INVALID(shunt_format_query(-1, &info), "format is -1");
  EXPECT_INVALID(shunt_format_query(SHUNT_FORMAT_FP8, nullptr), "info");
}

TEST(WeightConversion, RefusesBadArguments) {
  Bytes source(4 * 32 * 2);
  Bytes data(4 * 32 * 2);
  Bytes scales(16);
  float scale = 0.0F;
  size_t bytes = 0;
  EXPECT_INVALID(shunt_weights_query_bytes(kLastFormat + 1, 4, 32, &bytes, &bytes), "format");
  EXPECT_INVALID(shunt_weights_query_bytes(SHUNT_FORMAT_MXFP4_PACKED, 4, 32, &bytes, &bytes), "multiple of 8");
  EXPECT_INVALID(shunt_weights_query_bytes(SHUNT_FORMAT_FP8, -1, 32, &bytes, &bytes), "n is");
  EXPECT_INVALID(shunt_weights_query_bytes(SHUNT_FORMAT_FP8, INT64_MAX, 32, &bytes, &bytes), "n is");
  EXPECT_INVALID(shunt_weights_query_bytes(SHUNT_FORMAT_FP8, 4, INT64_MIN, &bytes, &bytes), "k is");
  EXPECT_INVALID(shunt_weights_query_bytes(SHUNT_FORMAT_MXFP4, 4, 48, &bytes, &bytes), "multiple of 32");
  EXPECT_INVALID(shunt_weights_query_bytes(SHUNT_FORMAT_FP8, 4, 32, nullptr, &bytes), "data_bytes");
  EXPECT_INVALID(shunt_weights_query_bytes(SHUNT_FORMAT_FP8, 4, 32, &bytes, nullptr), "scale_bytes");

  const auto call = [](const void* from, shunt_format format, void* to, void* to_scales, float* tensor_scale) {
    return shunt_weights_convert(from, SHUNT_DTYPE_BF16, 4, 32, format, to, to_scales, tensor_scale);
  };
  EXPECT_INVALID(call(nullptr, SHUNT_FORMAT_FP8, data.data(), scales.data(), nullptr), "source");
  EXPECT_INVALID(call(source.data(), SHUNT_FORMAT_FP8, nullptr, scales.data(), nullptr), "data");
  EXPECT_INVALID(call(source.data(), SHUNT_FORMAT_FP8, data.data(), nullptr, nullptr), "scales");
  EXPECT_INVALID(call(source.data(), SHUNT_FORMAT_FP8, data.data(), scales.data(), &scale), "tensor_scale");
  EXPECT_INVALID(call(source.data(), SHUNT_FORMAT_BF16, data.data(), scales.data(), nullptr), "scales");
  EXPECT_INVALID(call(source.data(), SHUNT_FORMAT_NVFP4, data.data(), scales.data(), nullptr), "tensor_scale");
  EXPECT_INVALID(call(source.data(), SHUNT_FORMAT_FP8, &source[16], scales.data(), nullptr), "overlaps");
  EXPECT_INVALID(shunt_weights_convert(source.data(), 3, 4, 32, SHUNT_FORMAT_BF16, data.data(), nullptr, nullptr),
                 "dtype");
  EXPECT_OK(shunt_weights_convert(nullptr, SHUNT_DTYPE_F32, 0, 32, SHUNT_FORMAT_FP8, nullptr, nullptr, nullptr));
}

}  // namespace
}  // namespace shunt::test
