#include "core/formats/encoding.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "core/base/vectorised.h"
#include "core/formats/block_scale.h"
#include "core/formats/numbers.h"
#include "core/formats/packing.h"

namespace shunt {
namespace {

template <class T>
T load(const std::byte* array, size_t index) {
  T value;
  std::memcpy(&value, array + index * sizeof value, sizeof value);
  return value;
}

template <class T>
void store(std::byte* array, size_t index, T value) {
  std::memcpy(array + index * sizeof value, &value, sizeof value);
}

// Looking a code up is twice as quick as converting it, even in vectors.
const auto kE4m3Values = [] {
  std::array<float, 256> values{};
  for (size_t code = 0; code < values.size(); ++code) values[code] = from_e4m3(code);
  return values;
}();

// Calls body(block's index, its first column, its values) for each block of a run that starts at `first_column`.
template <class T, class Body>
void for_each_block(Format format, int32_t first_column, std::span<T> values, const Body& body) {
  const size_t block = format.block();
  for (size_t at = 0; at < values.size(); at += block) {
    const int32_t column = first_column + static_cast<int32_t>(at);
    body(column / format.block(), column, values.subspan(at, std::min(block, values.size() - at)));
  }
}

void load_packed_codes(const Weights& weights, int expert, int32_t n, int32_t first_column, std::span<float> values) {
  constexpr int32_t kRun = 256;
  for (int32_t done = 0; done < std::ssize(values); done += kRun) {
    const int32_t count = smaller(static_cast<int32_t>(values.size()) - done, kRun);
    std::array<std::byte, kRun / 2> codes;
    unpack_row(weights, expert, n, (first_column + done) / kVectorCodes, count / kVectorCodes, codes.data());
    load_codes(codes.data(), weights.format, values.subspan(done, count));
  }
}

}  // namespace

SHUNT_VECTORISED void load_values(const std::byte* source, shunt_dtype dtype, std::span<float> values) {
  if (dtype == SHUNT_DTYPE_BF16) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = from_bf16(load<uint16_t>(source, i));
  } else if (dtype == SHUNT_DTYPE_F16) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = from_f16(load<uint16_t>(source, i));
  } else {
    for (size_t i = 0; i < values.size(); ++i) values[i] = load<float>(source, i);
  }
}

SHUNT_VECTORISED void store_values(std::span<const float> values, shunt_dtype dtype, std::byte* destination) {
  if (dtype == SHUNT_DTYPE_BF16) {
    for (size_t i = 0; i < values.size(); ++i) store(destination, i, to_bf16(values[i]));
  } else if (dtype == SHUNT_DTYPE_F16) {
    for (size_t i = 0; i < values.size(); ++i) store(destination, i, to_f16(values[i]));
  } else {
    for (size_t i = 0; i < values.size(); ++i) store(destination, i, values[i]);
  }
}

// Magnitudes order as their bits do, and an integer maximum vectorises where a float one may not.
SHUNT_VECTORISED float largest_magnitude(std::span<const float> values) {
  constexpr int32_t kInfinity = 0x7F800000;
  int32_t largest = 0;
  for (const float value : values) {
    const int32_t bits = std::bit_cast<int32_t>(value) & INT32_MAX;
    largest = larger(largest, bits & -static_cast<int32_t>(bits <= kInfinity));
  }
  return std::bit_cast<float>(largest);
}

SHUNT_VECTORISED void load_codes(const std::byte* codes, Format format, std::span<float> values) {
  switch (format.code_type()) {
    case CodeType::kBf16: load_values(codes, SHUNT_DTYPE_BF16, values); break;
    case CodeType::kE4m3:
      for (size_t i = 0; i < values.size(); ++i) values[i] = kE4m3Values[load<uint8_t>(codes, i)];
      break;
    case CodeType::kE2m1:
      for (size_t i = 0; i < values.size() / 2; ++i) {
        values[2 * i] = from_e2m1(load<uint8_t>(codes, i));
        values[2 * i + 1] = from_e2m1(load<uint8_t>(codes, i) >> 4);
      }
      break;
    case CodeType::kInt4:
      for (size_t i = 0; i < values.size() / 2; ++i) {
        values[2 * i] = from_int4(load<uint8_t>(codes, i));
        values[2 * i + 1] = from_int4(load<uint8_t>(codes, i) >> 4);
      }
      break;
  }
}

SHUNT_VECTORISED void store_codes(std::span<const float> values, float multiplier, Format format, std::byte* codes) {
  switch (format.code_type()) {
    case CodeType::kBf16:
      for (size_t i = 0; i < values.size(); ++i) store(codes, i, to_bf16(values[i] * multiplier));
      break;
    case CodeType::kE4m3:
      for (size_t i = 0; i < values.size(); ++i) store(codes, i, to_e4m3(values[i] * multiplier));
      break;
    case CodeType::kE2m1:
      for (size_t i = 0; i < values.size() / 2; ++i) {
        store<uint8_t>(codes, i, to_e2m1(values[2 * i] * multiplier) | to_e2m1(values[2 * i + 1] * multiplier) << 4);
      }
      break;
    case CodeType::kInt4:
      for (size_t i = 0; i < values.size() / 2; ++i) {
        store<uint8_t>(codes, i, to_int4(values[2 * i] * multiplier) | to_int4(values[2 * i + 1] * multiplier) << 4);
      }
      break;
  }
}

float load_scale(const std::byte* scale, Format format, shunt_dtype half_dtype) {
  switch (format.scale_type()) {
    case ScaleType::kNone: return 1.0F;
    case ScaleType::kF32: return load<float>(scale, 0);
    case ScaleType::kE8m0: return from_e8m0(load<uint8_t>(scale, 0));
    case ScaleType::kE4m3: return from_e4m3(load<uint8_t>(scale, 0));
    case ScaleType::kHalf: return (half_dtype == SHUNT_DTYPE_F16 ? from_f16 : from_bf16)(load<uint16_t>(scale, 0));
  }
  __builtin_unreachable();
}

void encode(std::span<const float> values, const EncodedRows& rows, int64_t row, int32_t first_column) {
  const Format format = rows.format;
  if (!format.has_scales()) {
    store_codes(values, 1.0F, format, rows.row(row) + format.code_bytes(first_column));
    return;
  }
  const float tensor_scale = rows.tensor_scale != nullptr ? *rows.tensor_scale : 1.0F;
  for_each_block(format, first_column, values, [&](int32_t index, int32_t column, std::span<const float> block) {
    const BlockScale scale = block_scale(format, largest_magnitude(block), tensor_scale);
    store_codes(block, scale.multiplier, format, rows.row(row) + format.code_bytes(column));
    std::memcpy(rows.scale(row, index), &scale.stored, format.scale_bytes());
  });
}

SHUNT_VECTORISED void decode(const Weights& weights, int expert, int32_t n, int32_t first_column,
                             std::span<float> values) {
  const Format format = weights.format;
  if (format.is_packed()) {
    load_packed_codes(weights, expert, n, first_column, values);
  } else {
    load_codes(weights.row(expert, n) + format.code_bytes(first_column), format, values);
  }
  if (!format.has_scales()) return;
  const std::byte* scales = weights.row_scales(expert, n);
  for_each_block(format, first_column, values, [&](int64_t index, int32_t /*column*/, std::span<float> block) {
    const std::byte* stored = scales + index * format.scale_bytes();
    if (weights.zero_points != nullptr) {
      const float zero_point = from_int4(*weights.zero_point_of(stored));
      for (float& value : block) value -= zero_point;
    }
    const float scale = load_scale(stored, format, weights.scale_dtype);
    for (float& value : block) value *= scale;
  });
}

}  // namespace shunt
