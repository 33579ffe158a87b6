#include "checkpoint/nibbles.h"

#include <array>
#include <cstring>
#include <utility>

#include "core/base/arithmetic.h"
#include "core/base/vectorised.h"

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

// A tile's words fill one cache line of each column, and its nibbles one line of each row. The lines of both are often
// a power of two apart, and would push each other out of the cache if they were not gathered here.
constexpr int kTileSize = 128;
constexpr int kLineWords = kTileSize / kNibblesPerWord;
constexpr int64_t kLineBytes = kTileSize / 2;
using Tile = std::array<std::array<uint32_t, kLineWords>, kTileSize>;

// Each lane of these vectors is a word of its own square of 8 x 8 nibbles.
constexpr int kLanes = 8;
using Lanes = uint32_t __attribute__((vector_size(kLanes * sizeof(uint32_t))));
using Eight = std::array<Lanes, kNibblesPerWord>;

// Swaps the two off-diagonal quarters of every square of 2 * kSize nibbles. Sizes 1, 2 and 4 make a transposition.
template <int kSize>
[[gnu::always_inline]] inline void swap_nibbles(Eight& squares, uint32_t mask) {
#pragma GCC unroll 8
  for (int low = 0; low < kNibblesPerWord; ++low) {
    if ((low & kSize) != 0) continue;
    const Lanes difference = (squares[low] >> (4 * kSize) ^ squares[low + kSize]) & mask;
    squares[low + kSize] ^= difference;
    squares[low] ^= difference << (4 * kSize);
  }
}

// The same for a square of words.
template <int kSize, int... kLane>
[[gnu::always_inline]] inline void swap_words(Eight& square, std::integer_sequence<int, kLane...> /*lanes*/) {
#pragma GCC unroll 8
  for (int low = 0; low < kLanes; ++low) {
    if ((low & kSize) != 0) continue;
    const Lanes a = square[low];
    const Lanes b = square[low + kSize];
    square[low] = SHUNT_SHUFFLE(a, b, ((kLane & kSize) != 0 ? kLanes + kLane - kSize : kLane)...);
    square[low + kSize] = SHUNT_SHUFFLE(a, b, ((kLane & kSize) != 0 ? kLanes + kLane : kLane + kSize)...);
  }
}

// From a line for each column to a line for each row, 64 by 64 nibbles at a time.
SHUNT_VECTORISED void transpose(const Tile& columns, Packing packing, Tile& rows) {
  constexpr auto kEachLane = std::make_integer_sequence<int, kLanes>();
  for (int top = 0; top < kLineWords; top += kLanes) {
    for (int left = 0; left < kLineWords; left += kLanes) {
      std::array<Eight, kNibblesPerWord> by_position;
      for (int word = 0; word < kLanes; ++word) {
        Eight squares;
#pragma GCC unroll 8
        for (int i = 0; i < kNibblesPerWord; ++i) {
          std::memcpy(&squares[i], &columns[(left + word) * kNibblesPerWord + i][top], sizeof(Lanes));
        }
        swap_nibbles<1>(squares, 0x0F0F0F0F);
        swap_nibbles<2>(squares, 0x00FF00FF);
        swap_nibbles<4>(squares, 0x0000FFFF);
#pragma GCC unroll 8
        for (int i = 0; i < kNibblesPerWord; ++i) by_position[i][word] = squares[i];
      }
      for (int row = 0; row < kNibblesPerWord; ++row) {
        Eight square = by_position[position_of(packing, row)];
        swap_words<1>(square, kEachLane);
        swap_words<2>(square, kEachLane);
        swap_words<4>(square, kEachLane);
#pragma GCC unroll 8
        for (int i = 0; i < kLanes; ++i) {
          std::memcpy(&rows[(top + i) * kNibblesPerWord + row][left], &square[i], sizeof(Lanes));
        }
      }
    }
  }
}

// A whole line is a constant size, which the compiler copies in place.
void copy_line(void* destination, const void* source, int64_t bytes) {
  if (bytes >= kLineBytes) {
    std::memcpy(destination, source, kLineBytes);
  } else {
    std::memcpy(destination, source, bytes);
  }
}

// A column's words lie together, so a strip of columns is one run of the file.
void repack_rows(const Nibbles& source, std::byte* destination) {
  const Grid words = source.words;
  const auto row_at = [&](int64_t row, int64_t column) { return destination + (row * words.columns + column) / 2; };
  alignas(Lanes) Tile columns{};
  alignas(Lanes) Tile rows;
  for (int64_t left = 0; left < words.columns; left += kTileSize) {
    const int64_t width = smaller<int64_t>(kTileSize, words.columns - left);
    for (int64_t top = 0; top < words.rows; top += kLineWords) {
      for (int64_t i = 0; i < width; ++i) {
        copy_line(&columns[i], words.at(top, left + i), (words.rows - top) * int64_t{sizeof(uint32_t)});
        // The next strip comes in the file's order, and the lines that this tile will fill come for writing.
        if (left + 2 * int64_t{kTileSize} > words.columns || top + kLineWords > words.rows) continue;
        __builtin_prefetch(words.at(0, left + kTileSize) + (top * kNibblesPerWord + i) * kLineBytes, 0, 2);
        __builtin_prefetch(row_at(top * kNibblesPerWord + i, left), 1, 3);
      }
      transpose(columns, source.packing, rows);
      for (int64_t i = 0; i < smaller<int64_t>(kLineWords, words.rows - top) * kNibblesPerWord; ++i) {
        copy_line(row_at(top * kNibblesPerWord + i, left), &rows[i], width / 2);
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
  const int64_t columns = copy.columns();
  const bool is_by_columns = packing == Packing::kColumns;
  for (int64_t row = 0; row < copy.words.rows; ++row) {
    for (int64_t column = 0; column < copy.words.columns; ++column) {
      const uint32_t word = add_to_each(load_word(copy.words.at(row, column)), copy.addend);
      std::byte* first = destination + (is_by_columns ? row * columns + column * kNibblesPerWord
                                                      : row * kNibblesPerWord * columns + column);
#pragma GCC unroll 8
      for (int index = 0; index < kNibblesPerWord; ++index) {
        first[index * (is_by_columns ? 1 : columns)] = std::byte(word >> (4 * position_of(copy.packing, index)) & 0xF);
      }
    }
  }
}

}  // namespace shunt::checkpoint
