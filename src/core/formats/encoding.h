// Runs of numbers to and from F32, on the host. No pointer to bytes need be aligned.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/formats/formats.h"

namespace shunt {

void load_values(const std::byte* source, shunt_dtype dtype, std::span<float> values);
void store_values(std::span<const float> values, shunt_dtype dtype, std::byte* destination);

// Leaves NaN out; 0 if nothing is left.
float largest_magnitude(std::span<const float> values);

// The codes alone, without their scales. Four-bit codes come in even numbers. INT4 has the default zero point.
void load_codes(const std::byte* codes, Format format, std::span<float> values);
void store_codes(std::span<const float> values, float multiplier, Format format, std::byte* codes);

// One block's scale, without the tensor scale. It is 1, and nothing is read, if the format has no scales.
float load_scale(const std::byte* scale, Format format, shunt_dtype half_dtype = SHUNT_DTYPE_BF16);

// Writes the codes and scales of `row` from `first_column` on, which starts a block.
void encode(std::span<const float> values, const EncodedRows& rows, int64_t row, int32_t first_column);

// Code times block scale, without the tensor scale, for row `n` of an expert from `first_column` on, which starts a
// block.
void decode(const Weights& weights, int expert, int32_t n, int32_t first_column, std::span<float> values);

}  // namespace shunt
