// Matrices in the block-scaled formats.
#pragma once

#include <cstdint>

#include "support/numbers.h"
#include "support/random.h"

namespace shunt::test {

FloatType code_type(shunt_format format);
bool is_int4(shunt_format format);
// The format of the activations that multiply weights in `format`.
shunt_format activation_format(shunt_format format);

// Dense codes and dense scales. The codes are in the stored order even if the format is a packed one.
struct Encoded {
  enum class Role : uint8_t { kRows, kWeights };

  shunt_format format = SHUNT_FORMAT_BF16;
  int64_t rows = 0;
  int64_t width = 0;
  int64_t block_rows = 1;
  float tensor_scale = 1.0F;
  Bytes codes;
  Bytes scales;
  Bytes zero_points;                           // INT4: one for each scale, or none if all are 8
  shunt_dtype scale_dtype = SHUNT_DTYPE_BF16;  // INT4

  Encoded() = default;
  // All bytes are zero.
  Encoded(shunt_format format, int64_t rows, int64_t width, Role role = Role::kRows);

  int64_t block() const;
  int64_t blocks() const;
  int64_t scale_bytes() const;
  int64_t scale_rows() const { return (rows + block_rows - 1) / block_rows; }
  int64_t scale_row_bytes() const { return blocks() * scale_bytes(); }
  int64_t row_bytes() const { return width * code_type(format).bits() / 8; }

  uint32_t code(int64_t row, int64_t column) const;
  void set_code(int64_t row, int64_t column, uint32_t code);
  // A block's scale leaves out the tensor's. Setting one rounds E8M0 up, and the others to nearest.
  double scale(int64_t row, int64_t block) const;
  void set_scale(int64_t row, int64_t block, double scale);

  void decode_row(int64_t row, double* values) const;
  Table decode() const;
  Table code_table() const;
  Table scale_table() const;
};

// A quotient may lie so near a tie that F32 arithmetic can round it either way. This chooses the way.
enum class Lean : int8_t { kDown = -1, kNone = 0, kUp = 1 };

Encoded quantize(const Table& values, shunt_format format, float tensor_scale = 1.0F, Lean lean = Lean::kNone);

// Bell-shaped values of about `deviation`, under scales that differ from block to block. INT4 weights have zero points
// in groups of 64 and 128, and F16 scales in groups of 128.
Encoded random_encoded(Random& random, shunt_format format, int64_t rows, int64_t width, Encoded::Role role,
                       double deviation);
void randomize_scales(Random& random, Encoded& matrix, double deviation);

struct Int4Storage {
  shunt_dtype scale_dtype = SHUNT_DTYPE_BF16;
  bool has_zero_points = false;
};

// Keeps the codes, and the scales to within about 1%, and draws the zero points anew.
void change_storage(Random& random, Encoded& matrix, Int4Storage storage);

// In a W4A8 format, moves each scale to a power of two times the first of its 128 columns, so that no weight is
// rounded. Random weights come so.
void make_exact_in_fp8(Encoded& matrix);

// Weights with `value` on the diagonal, in BF16 or as FP8 ones under that scale.
Encoded diagonal(shunt_format format, int64_t rows, int64_t width, double value);

}  // namespace shunt::test
