// Rows are worked on in pieces of F32 that fit on the stack, so that no launch allocates.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <span>

#include "core/formats/encoding.h"
#include "core/formats/formats.h"

namespace shunt::cpu {

constexpr int32_t kPieceElements = 8 * kFp8Block;  // whole blocks of every format
using Piece = std::array<float, kPieceElements>;

// Calls body(first column, count) for each piece of a row.
template <class Body>
void for_each_piece(int32_t width, const Body& body) {
  for (int32_t column = 0; column < width; column += kPieceElements) {
    body(column, smaller(width - column, kPieceElements));
  }
}

inline std::span<float> load_piece(const std::byte* row, shunt_dtype dtype, int32_t column, int32_t count,
                                   Piece& piece) {
  const std::span values(piece.data(), count);
  load_values(row + int64_t{column} * bytes_of(dtype), dtype, values);
  return values;
}

// `count` is a multiple of 8. The order of the sum is fixed, and does not depend on the instruction set.
[[gnu::always_inline]] inline float dot(const float* a, const float* b, int32_t count) {
  using Lanes = float __attribute__((vector_size(kItemElements * sizeof(float))));
  Lanes sum{};
  for (int32_t at = 0; at < count; at += kItemElements) {
    Lanes x;
    Lanes y;
    std::memcpy(&x, a + at, sizeof x);
    std::memcpy(&y, b + at, sizeof y);
    sum += x * y;
  }
  return ((sum[0] + sum[4]) + (sum[2] + sum[6])) + ((sum[1] + sum[5]) + (sum[3] + sum[7]));
}

}  // namespace shunt::cpu
