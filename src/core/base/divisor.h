// Division where its latency matters. The GPU has no divider: a quotient is a chain of some 25 instructions.
#pragma once

#include <bit>
#include <cstdint>

#include "core/base/arithmetic.h"

namespace shunt {

// Both operands are below 2^31 and not negative.
struct Divided {
  int32_t quotient;
  int32_t remainder;
};

// Quickest where the divisor is 1 or more than the value, as in a decoding batch.
SHUNT_HD constexpr Divided divide(int32_t value, int32_t divisor) {
  if (value >= divisor && divisor != 1) [[unlikely]] {
    const auto quotient = static_cast<int32_t>(static_cast<uint32_t>(value) / static_cast<uint32_t>(divisor));
    return {quotient, value - quotient * divisor};
  }
  return value < divisor ? Divided{0, value} : Divided{value, 0};
}

// For a divisor that the host knows: a multiplication by its reciprocal, rounded up to 32 bits, which is exact.
class Divisor {
 public:
  constexpr Divisor() : Divisor(1) {}
  constexpr explicit Divisor(int32_t value)
      : value_(value),
        shift_(31 + static_cast<int32_t>(std::bit_width(static_cast<uint32_t>(value - 1)))),
        reciprocal_(static_cast<uint32_t>((uint64_t{1} << shift_) / value + 1)) {}

  SHUNT_HD constexpr int32_t value() const { return value_; }

  SHUNT_HD constexpr Divided divide(int32_t value) const {
    const auto quotient = static_cast<int32_t>(uint64_t{reciprocal_} * static_cast<uint32_t>(value) >> shift_);
    return {quotient, value - quotient * value_};
  }

  SHUNT_HD constexpr int32_t divide_up(int32_t value) const {
    const Divided division = divide(value);
    return division.quotient + (division.remainder != 0 ? 1 : 0);
  }

 private:
  int32_t value_;
  int32_t shift_;
  uint32_t reciprocal_;
};

}  // namespace shunt
