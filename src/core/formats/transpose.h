// The launch that turns matrices [k, n] into [n, k], and its access to elements on either backend.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "core/base/arithmetic.h"

namespace shunt {

// Elements of `kBits`. A word is the smallest unit that can be addressed: one element, or two of four bits.
template <int kBits>
struct PackedElements {
  using Word = std::conditional_t<kBits == 32, uint32_t, std::conditional_t<kBits == 16, uint16_t, uint8_t>>;
  static constexpr int kPerWord = kBits == 4 ? 2 : 1;

  SHUNT_HD static Word load(const std::byte* data, int64_t index) {
    const Word word = reinterpret_cast<const Word*>(data)[index / kPerWord];
    if constexpr (kPerWord == 1) return word;
    return static_cast<Word>(word >> index % 2 * 4 & 0xFU);
  }

  // Stores the word that starts at element `index`. element(i) is its i-th element.
  template <class Element>
  SHUNT_HD static void store(std::byte* data, int64_t index, const Element& element) {
    Word word = element(0);
    if constexpr (kPerWord == 2) word |= static_cast<Word>(element(1) << 4);
    reinterpret_cast<Word*>(data)[index / kPerWord] = word;
  }
};

// The matrices are cut into square tiles, so that both sides are touched in runs. Strides and indices count elements.
struct TransposeParams {
  static constexpr int kTile = 64;

  struct Tile {
    int64_t input = 0;  // the index of its first element on each side
    int64_t output = 0;
    int32_t k = 0;
    int32_t n = 0;
  };

  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  int64_t row_stride = 0;
  int64_t expert_stride = 0;
  int64_t k = 0;
  int64_t n = 0;
  int32_t num_experts = 0;
  int32_t element_bits = 0;

  SHUNT_HD int64_t num_tiles() const { return num_experts * ceil_div(k, kTile) * ceil_div(n, kTile); }

  SHUNT_HD Tile tile(int64_t index) const {
    const int64_t across = ceil_div(n, kTile);
    const int64_t down = ceil_div(k, kTile);
    const int64_t expert = index / across / down;
    const int64_t row = index / across % down * kTile;
    const int64_t column = index % across * kTile;
    return {.input = expert * expert_stride + row * row_stride + column,
            .output = (expert * n + column) * k + row,
            .k = static_cast<int32_t>(smaller<int64_t>(kTile, k - row)),
            .n = static_cast<int32_t>(smaller<int64_t>(kTile, n - column))};
  }

  // Calls body(PackedElements<element_bits>{}).
  template <class Body>
  SHUNT_HD void with_elements(const Body& body) const {
    if (element_bits == 4) return body(PackedElements<4>{});
    if (element_bits == 8) return body(PackedElements<8>{});
    if (element_bits == 16) return body(PackedElements<16>{});
    body(PackedElements<32>{});
  }
};

}  // namespace shunt
