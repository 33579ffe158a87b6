// The one table of number formats. Other code asks it for a property, or switches on a code or scale type with no
// default, so that the compiler lists every place that a new type must reach.
#pragma once

#include <array>
#include <cstdint>

#include "capi.h"
#include "core/base/arithmetic.h"

namespace shunt {

constexpr int kFp8Block = 128;
constexpr int kDefaultZeroPoint = 8;

// An INT4 code is a nibble minus its block's zero point. A half is a BF16 or an F16, as each matrix says.
enum class CodeType : uint8_t { kBf16, kE4m3, kE2m1, kInt4 };
enum class ScaleType : uint8_t { kNone, kF32, kE8m0, kE4m3, kHalf };
// The order of a matrix's codes: row by row as they are stored, or as packing.h describes.
enum class Packing : uint8_t { kNone, kForBf16, kForFp8 };
constexpr int kBandRows = 8;  // that are packed together

SHUNT_HD constexpr int bits_of(CodeType type) {
  switch (type) {
    case CodeType::kBf16: return 16;
    case CodeType::kE4m3: return 8;
    case CodeType::kE2m1:
    case CodeType::kInt4: return 4;
  }
  __builtin_unreachable();
}

SHUNT_HD constexpr int bytes_of(ScaleType type) {
  switch (type) {
    case ScaleType::kNone: return 0;
    case ScaleType::kF32: return 4;
    case ScaleType::kHalf: return 2;
    case ScaleType::kE8m0:
    case ScaleType::kE4m3: return 1;
  }
  __builtin_unreachable();
}

// A value is its code times its block's scale, and times the tensor's scale if the format has one.
struct FormatTraits {
  shunt_format id;
  const char* name;
  CodeType code;
  ScaleType scale;
  int block;              // elements of a row that share a scale; 0 if there are no scales
  int weight_block_rows;  // rows of a weight matrix that share a scale
  bool has_tensor_scale;
  shunt_format activations;  // the format of the rows that such weights multiply
  Packing packing = Packing::kNone;
  shunt_format stored = id;  // the format that it is packed from
};

inline constexpr auto kStoredFormats = std::to_array<FormatTraits>({
    {SHUNT_FORMAT_BF16, "bf16", CodeType::kBf16, ScaleType::kNone, 0, 1, false, SHUNT_FORMAT_BF16},
    {SHUNT_FORMAT_FP8, "fp8", CodeType::kE4m3, ScaleType::kF32, kFp8Block, kFp8Block, false, SHUNT_FORMAT_FP8},
    {SHUNT_FORMAT_MXFP8, "mxfp8", CodeType::kE4m3, ScaleType::kE8m0, 32, 1, false, SHUNT_FORMAT_BF16},
    {SHUNT_FORMAT_MXFP4, "mxfp4", CodeType::kE2m1, ScaleType::kE8m0, 32, 1, false, SHUNT_FORMAT_BF16},
    {SHUNT_FORMAT_NVFP4, "nvfp4", CodeType::kE2m1, ScaleType::kE4m3, 16, 1, true, SHUNT_FORMAT_BF16},
    // For weights only.
    {SHUNT_FORMAT_FP8_ROW, "fp8_row", CodeType::kE4m3, ScaleType::kF32, SHUNT_MAX_WIDTH, 1, false, SHUNT_FORMAT_FP8},
    {SHUNT_FORMAT_INT4_G32, "int4_g32", CodeType::kInt4, ScaleType::kHalf, 32, 1, false, SHUNT_FORMAT_BF16},
    {SHUNT_FORMAT_INT4_G64, "int4_g64", CodeType::kInt4, ScaleType::kHalf, 64, 1, false, SHUNT_FORMAT_BF16},
    {SHUNT_FORMAT_INT4_G128, "int4_g128", CodeType::kInt4, ScaleType::kHalf, 128, 1, false, SHUNT_FORMAT_BF16},
});

inline constexpr auto kFormatTable = [] {
  const auto packed = [](shunt_format id, const char* name, shunt_format stored, Packing packing) {
    FormatTraits row = kStoredFormats[stored];
    row.id = id;
    row.name = name;
    row.packing = packing;
    if (packing == Packing::kForFp8) row.activations = SHUNT_FORMAT_FP8;
    return row;
  };
  const std::array packed_formats = {
      packed(SHUNT_FORMAT_MXFP4_PACKED, "mxfp4_packed", SHUNT_FORMAT_MXFP4, Packing::kForBf16),
      packed(SHUNT_FORMAT_NVFP4_PACKED, "nvfp4_packed", SHUNT_FORMAT_NVFP4, Packing::kForBf16),
      packed(SHUNT_FORMAT_INT4_G32_PACKED, "int4_g32_packed", SHUNT_FORMAT_INT4_G32, Packing::kForBf16),
      packed(SHUNT_FORMAT_INT4_G64_PACKED, "int4_g64_packed", SHUNT_FORMAT_INT4_G64, Packing::kForBf16),
      packed(SHUNT_FORMAT_INT4_G128_PACKED, "int4_g128_packed", SHUNT_FORMAT_INT4_G128, Packing::kForBf16),
      packed(SHUNT_FORMAT_MXFP4_W4A8, "mxfp4_w4a8", SHUNT_FORMAT_MXFP4, Packing::kForFp8),
      packed(SHUNT_FORMAT_NVFP4_W4A8, "nvfp4_w4a8", SHUNT_FORMAT_NVFP4, Packing::kForFp8),
      packed(SHUNT_FORMAT_INT4_G32_W4A8, "int4_g32_w4a8", SHUNT_FORMAT_INT4_G32, Packing::kForFp8),
      packed(SHUNT_FORMAT_INT4_G64_W4A8, "int4_g64_w4a8", SHUNT_FORMAT_INT4_G64, Packing::kForFp8),
      packed(SHUNT_FORMAT_INT4_G128_W4A8, "int4_g128_w4a8", SHUNT_FORMAT_INT4_G128, Packing::kForFp8),
  };
  std::array<FormatTraits, kStoredFormats.size() + packed_formats.size()> table{};
  for (const FormatTraits& row : kStoredFormats) table[row.id] = row;
  for (const FormatTraits& row : packed_formats) table[row.id] = row;
  return table;
}();
constexpr shunt_format kNumFormats = kFormatTable.size();
// Activations can be encoded in the formats below this id.
constexpr shunt_format kNumActivationFormats = SHUNT_FORMAT_FP8_ROW;

static_assert(
    [] {
      for (shunt_format id = 0; id < kNumFormats; ++id) {
        const FormatTraits& row = kFormatTable[id];
        if (row.id != id || (row.scale == ScaleType::kNone) != (row.block == 0)) return false;
      }
      return true;
    }(),
    "Every id must have a row, and a format has blocks only if it has scales.");

// Throws an Error.
[[noreturn]] void refuse_unknown_format(shunt_format id);

#ifdef __CUDA_ARCH__
// A kernel cannot index a host array, so it selects among the rows as constants. The host has checked the id.
template <shunt_format kRow = 0>
SHUNT_HD constexpr FormatTraits traits_of(shunt_format id) {
  if constexpr (kRow < kNumFormats) {
    constexpr FormatTraits kTraits = kFormatTable[kRow];
    return id == kRow ? kTraits : traits_of<kRow + 1>(id);
  }
  __builtin_unreachable();
}
#else
constexpr FormatTraits traits_of(shunt_format id) {
  if (id < 0 || id >= kNumFormats) refuse_unknown_format(id);
  return kFormatTable[id];
}
#endif

}  // namespace shunt
