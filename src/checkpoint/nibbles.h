// A matrix of four-bit unsigned integers, as checkpoints pack them: eight to a 32-bit word.
#pragma once

#include <cstddef>
#include <cstdint>

#include "checkpoint/grid.h"

namespace shunt::checkpoint {

constexpr int kNibblesPerWord = 8;

// What a word holds, from its lowest nibble up.
enum class Packing : uint8_t {
  kColumns,         // eight columns of one row
  kRows,            // eight rows of one column
  kInterleavedRows  // rows 0, 2, 4, 6, 1, 3, 5 and 7 of one column
};

struct Nibbles {
  Grid words;  // with an eighth of the rows or of the columns; may be empty
  Packing packing = Packing::kColumns;
  uint32_t addend = 0;  // a value is its nibble plus this, modulo 16

  bool is_empty() const { return words.is_empty(); }
  int64_t rows() const { return words.rows * (packing == Packing::kColumns ? 1 : kNibblesPerWord); }
  int64_t columns() const { return words.columns * (packing == Packing::kColumns ? kNibblesPerWord : 1); }
  // Unless the packing is by columns, these must be whole words' rows, with a step of 1.
  Nibbles select_rows(int64_t first, int64_t count, int64_t step = 1) const;

  uint8_t at(int64_t row, int64_t column) const;
  bool all_are(uint32_t value) const;

  // Whether the file's bytes are already what pack_to would write.
  bool is_packed() const { return packing == Packing::kColumns && addend == 0 && words.is_dense(); }
  // Each writes the values as a dense matrix: two to a byte, the even column's lowest, or else a byte each.
  void pack_to(std::byte* destination) const;
  void unpack_to(std::byte* destination) const;
};

}  // namespace shunt::checkpoint
