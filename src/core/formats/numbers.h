// Conversions of single numbers on the host and on GPUs that have no instruction for them. Narrowing gives the bits
// that Hopper's cvt.rn gives.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "core/formats/block_scale.h"

namespace shunt {

// The magnitudes of a float type that is narrower than F32 in both fields, with no code set aside for infinity or NaN.
template <int kMantissaBits, int kBias>
class SmallFloat {
 public:
  // To nearest, ties to even.
  SHUNT_HD static uint32_t narrow(float magnitude) {
    // The F32 whose last place is this type's smallest subnormal: adding to it does the rounding.
    constexpr float kRounder = kSmallestSubnormal * 0x1p23F;
    const uint32_t subnormal = std::bit_cast<uint32_t>(magnitude + kRounder) - std::bit_cast<uint32_t>(kRounder);
    const uint32_t bits = std::bit_cast<uint32_t>(magnitude) - kRebias;
    const uint32_t normal = (bits + (1U << (kDropped - 1)) - 1 + (bits >> kDropped & 1)) >> kDropped;
    return magnitude < kSmallestNormal ? subnormal : normal;
  }

  static float widen(uint32_t code) {
    const float subnormal = static_cast<float>(static_cast<int32_t>(code)) * kSmallestSubnormal;
    return code < (1U << kMantissaBits) ? subnormal : std::bit_cast<float>((code << kDropped) + kRebias);
  }

 private:
  static constexpr int kDropped = 23 - kMantissaBits;
  static constexpr uint32_t kRebias = (127U - kBias) << 23;
  static constexpr float kSmallestNormal = std::bit_cast<float>(kRebias + (1U << 23));
  static constexpr float kSmallestSubnormal = kSmallestNormal / (1 << kMantissaBits);
};

using F16 = SmallFloat<10, 15>;
using E4m3 = SmallFloat<3, 7>;
using E2m1 = SmallFloat<1, 1>;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

SHUNT_HD uint32_t sign_bit(float value) { return std::bit_cast<uint32_t>(value) >> 31; }

inline float with_sign(float magnitude, uint32_t sign) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(magnitude) | sign << 31);
}

inline float from_bf16(uint16_t code) { return std::bit_cast<float>(uint32_t{code} << 16); }

inline uint16_t to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::isnan(value) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

inline float from_f16(uint16_t code) {
  const uint32_t magnitude = code & 0x7FFFU;
  const auto infinity_or_nan = std::bit_cast<float>(magnitude << 13 | 0x7F800000U);
  return with_sign(magnitude >= 0x7C00 ? infinity_or_nan : F16::widen(magnitude), code >> 15);
}

// Overflows to infinity, whose code is the one that 65536 would have.
inline uint16_t to_f16(float value) {
  return std::isnan(value) ? 0x7FFF : sign_bit(value) << 15 | F16::narrow(smaller(std::abs(value), 65536.0F));
}

inline float from_e4m3(uint8_t code) {
  const uint32_t magnitude = code & 0x7FU;
  return with_sign(magnitude == 0x7F ? kNan : E4m3::widen(magnitude), code >> 7);
}

// Saturates.
SHUNT_HD uint8_t to_e4m3(float value) {
  return std::isnan(value) ? 0x7F : sign_bit(value) << 7 | E4m3::narrow(smaller(std::abs(value), kLargestE4m3));
}

// Reads the low nibble.
inline float from_e2m1(uint8_t code) { return with_sign(E2m1::widen(code & 7U), code >> 3 & 1U); }

// Saturates. E2M1 has no NaN, which becomes +6, as PTX defines it.
inline uint8_t to_e2m1(float value) {
  return std::isnan(value) ? 7 : sign_bit(value) << 3 | E2m1::narrow(smaller(std::abs(value), kLargestE2m1));
}

// Reads the low nibble, under the default zero point.
inline float from_int4(uint8_t code) { return static_cast<float>((code & 0xF) - kDefaultZeroPoint); }

// To nearest, ties to even. It saturates, and NaN becomes 0.
inline uint8_t to_int4(float value) {
  // The last place of this F32 is 1, so adding it does the rounding and leaves the nibble in the lowest bits.
  constexpr float kRounder = 0x1p23F + kDefaultZeroPoint;
  const float within = std::isnan(value) ? 0.0F : larger(smaller(value, kLargestInt4), -1.0F * kDefaultZeroPoint);
  return std::bit_cast<uint32_t>(within + kRounder) & 0xF;
}

// e8m0_scale() is the way back.
inline float from_e8m0(uint8_t code) {
  if (code == 0xFF) return kNan;
  return code == 0 ? 0x1p-127F : std::bit_cast<float>(uint32_t{code} << 23);
}

}  // namespace shunt
