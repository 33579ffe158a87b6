#include "checkpoint/nibbles.h"

#include <array>
#include <cstring>

#include "core/base/arithmetic.h"

namespace shunt::checkpoint {
namespace {

constexpr uint32_t kEveryNibble = 0x11111111;

uint32_t load_word(const std::byte* source) {
  uint32_t word = 0;
  std::memcpy(&word, source, sizeof word);
  return word;
}

void store_word(std::byte* destination, uint32_t word) { std::memcpy(destination, &word, sizeof word); }

// The sum of the low three bits cannot carry out of a nibble, and the top bits add up as their XOR.
uint32_t add_to_each(uint32_t word, uint32_t addend) {
  constexpr uint32_t kLow = 7 * kEveryNibble;
  const uint32_t addends = addend * kEveryNibble;
  return ((word & kLow) + (addends & kLow)) ^ ((word ^ addends) & ~kLow);
}

// Which nibble of a word holds its `row`th row.
int position_of(Packing packing, int row) { return packing == Packing::kInterleavedRows ? row / 2 + row % 2 * 4 : row; }

// Each lane of these vectors is a word of its own square of 8 x 8 nibbles.
constexpr int kLanes = 4;
using Lanes = uint32_t __attribute__((vector_size(kLanes * sizeof(uint32_t))));
using Squares = std::array<Lanes, kNibblesPerWord>;

// Swaps the two off-diagonal quarters of every square of 2 * kSize nibbles. Sizes 1, 2 and 4 make a transposition.
template <int kSize>
void swap_quarters(Squares& squares, uint32_t mask) {
#pragma GCC unroll 8
  for (int low = 0; low < kNibblesPerWord; ++low) {
    if ((low & kSize) != 0) continue;
    const Lanes difference = (squares[low] >> (4 * kSize) ^ squares[low + kSize]) & mask;
    squares[low + kSize] ^= difference;
    squares[low] ^= difference << (4 * kSize);
  }
}

// Repacks kLanes rows of words, from `top` on, at the eight columns from `first` on. Each column's words lie together.
void repack_squares(const Nibbles& source, int64_t top, int64_t first, std::byte* destination) {
  Squares squares;
  for (int column = 0; column < kNibblesPerWord; ++column) {
    std::memcpy(&squares[column], source.words.at(top, first + column), sizeof(Lanes));
  }
  swap_quarters<1>(squares, 0x0F0F0F0F);
  swap_quarters<2>(squares, 0x00FF00FF);
  swap_quarters<4>(squares, 0x0000FFFF);
  const int64_t row_bytes = source.columns() / 2;
  for (int row = 0; row < kNibblesPerWord; ++row) {
    const Lanes words = squares[position_of(source.packing, row)];
    for (int lane = 0; lane < kLanes; ++lane) {
      store_word(destination + ((top + lane) * kNibblesPerWord + row) * row_bytes + first / 2, words[lane]);
    }
  }
}

// A band's words fill one cache line of each column, and the 128 lines being written stay in the cache.
void repack_rows(const Nibbles& source, std::byte* destination) {
  constexpr int64_t kBand = 16;
  const Nibbles copy = source;  // a local cannot alias the destination, so its fields stay in registers
  for (int64_t band = 0; band < copy.words.rows; band += kBand) {
    const int64_t bottom = smaller(band + kBand, copy.words.rows);
    for (int64_t first = 0; first < copy.words.columns; first += kNibblesPerWord) {
      for (int64_t top = band; top < bottom; top += kLanes) repack_squares(copy, top, first, destination);
    }
  }
}

}  // namespace

Nibbles Nibbles::select_rows(int64_t first, int64_t count, int64_t step) const {
  const int64_t per_word = packing == Packing::kColumns ? 1 : kNibblesPerWord;
  return {words.select_rows(first / per_word, count / per_word, step), packing, addend};
}

uint8_t Nibbles::at(int64_t row, int64_t column) const {
  const bool is_by_columns = packing == Packing::kColumns;
  const uint32_t word =
      load_word(is_by_columns ? words.at(row, column / kNibblesPerWord) : words.at(row / kNibblesPerWord, column));
  const int position = position_of(packing, static_cast<int>((is_by_columns ? column : row) % kNibblesPerWord));
  return ((word >> (4 * position)) + addend) & 0xF;
}

bool Nibbles::all_are(uint32_t value) const {
  const uint32_t expected = ((value - addend) & 0xF) * kEveryNibble;
  for (int64_t row = 0; row < words.rows; ++row) {
    for (int64_t column = 0; column < words.columns; ++column) {
      if (load_word(words.at(row, column)) != expected) return false;
    }
  }
  return true;
}

// Codes that are packed by rows are always stored transposed, with a multiple of 32 rows.
void Nibbles::pack_to(std::byte* destination) const {
  if (packing == Packing::kColumns) {
    words.copy_to(destination);
  } else {
    repack_rows(*this, destination);
  }
  const uint32_t each = addend;
  const std::byte* end = destination + rows() * columns() / 2;
  for (std::byte* word = destination; each != 0 && word < end; word += sizeof(uint32_t)) {
    store_word(word, add_to_each(load_word(word), each));
  }
}

void Nibbles::unpack_to(std::byte* destination) const {
  const Nibbles copy = *this;
  for (int64_t row = 0; row < copy.rows(); ++row) {
    for (int64_t column = 0; column < copy.columns(); ++column) *destination++ = std::byte{copy.at(row, column)};
  }
}

}  // namespace shunt::checkpoint
