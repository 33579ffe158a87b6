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

// A tile's words fill one cache line of each column, and its nibbles one line of each row. The lines of both are often
// a power of two apart, and would push each other out of the cache if they were not gathered here.
constexpr int64_t kTileSize = 128;
using Tile = std::array<std::array<uint32_t, kTileSize / kNibblesPerWord>, kTileSize>;

// Repacks kLanes rows of `words`, from `top` on, at the eight columns from `first` on. A column's words lie together.
void repack_squares(const Grid& words, Packing packing, int64_t top, int64_t first, Tile& tile) {
  Squares squares;
#pragma GCC unroll 8
  for (int column = 0; column < kNibblesPerWord; ++column) {
    std::memcpy(&squares[column], words.at(top, first + column), sizeof(Lanes));
    __builtin_prefetch(words.at(top, smaller(first + column + 32, words.columns - 1)));
  }
  swap_quarters<1>(squares, 0x0F0F0F0F);
  swap_quarters<2>(squares, 0x00FF00FF);
  swap_quarters<4>(squares, 0x0000FFFF);
#pragma GCC unroll 8
  for (int position = 0; position < kNibblesPerWord; ++position) {
    const int row = packing == Packing::kInterleavedRows ? position % 4 * 2 + position / 4 : position;
#pragma GCC unroll 4
    for (int lane = 0; lane < kLanes; ++lane) {
      tile[(top + lane) * kNibblesPerWord + row][first % kTileSize / kNibblesPerWord] = squares[position][lane];
    }
  }
}

void repack_rows(const Nibbles& source, std::byte* destination) {
  const int64_t columns = source.columns();
  Tile tile;
  for (int64_t band = 0; band < source.rows(); band += kTileSize) {
    const int64_t rows = smaller(kTileSize, source.rows() - band);
    const Grid words = source.select_rows(band, rows).words;
    for (int64_t left = 0; left < columns; left += kTileSize) {
      const int64_t right = smaller(left + kTileSize, columns);
      for (int64_t first = left; first < right; first += kNibblesPerWord) {
        for (int64_t top = 0; top < words.rows; top += kLanes) repack_squares(words, source.packing, top, first, tile);
      }
      for (int64_t row = 0; row < rows; ++row) {
        std::memcpy(destination + ((band + row) * columns + left) / 2, tile[row].data(), (right - left) / 2);
      }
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
