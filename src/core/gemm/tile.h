// From a scheduler's item to the memory that one block reads and writes for it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/gemm/params.h"

namespace shunt {

struct Span {
  int32_t first = 0;
  int32_t count = 0;
};

// Part `index` of `units` divided into `parts`, as Partition divides them but in 32 bits.
SHUNT_HD constexpr Span even_part(int32_t units, int32_t parts, int32_t index) {
  const auto [share, remainder] = divide(units, parts);
  return {index * share + smaller(index, remainder), share + (index < remainder ? 1 : 0)};
}

enum class SharedOperand : uint8_t { kNone, kA, kB };

struct Tile {
  int32_t group = 0;
  int32_t batch = 0;         // general layout only
  int32_t part = 0;          // of a split K
  Span rows;                 // within the group
  int32_t first_column = 0;  // may be at or past N in a pair, if the n-tiles are odd in number
  Span k_tiles;
  SharedOperand shared = SharedOperand::kNone;
  int32_t tallest = 0;  // rows of this tile or its partner's
};

// A group's m-tiles share its rows evenly: 136 rows are 80 and 56, not 128 and 8, which would load as much for less
// math.
SHUNT_HD Span rows_of_tile(int32_t rows, int32_t m_tiles, int32_t index) {
  const Span quanta = even_part(ceil_div(rows, kRowQuantum), m_tiles, index);
  const int32_t first = quanta.first * kRowQuantum;
  return {first, smaller(quanta.count * kRowQuantum, rows - first)};
}

// A pair of blocks gets two tiles side by side, which share their rows of A. A tile of B is larger than one of A, so
// sharing B saves more. Where two items lie one above the other, their four tiles are therefore dealt by columns: each
// item becomes two tiles, one above the other, that share B.
SHUNT_HD Tile make_tile(const Tiling& tiling, const Problem& problem, int split_k, const WorkItem& item,
                        int block_in_pair) {
  const int32_t m_tiles = tiling.m_tiles(problem);
  const bool shares_b = tiling.cta_group == 2 && (item.m | 1) < m_tiles;
  const int32_t upper = shares_b ? item.m & ~1 : item.m;
  const Span upper_rows = rows_of_tile(problem.m, m_tiles, upper);
  const auto [batch, part] = divide(item.l, split_k);
  const int32_t tile_n = tiling.tile_n.value();
  return {.group = item.group,
          .batch = batch,
          .part = part,
          .rows = shares_b && block_in_pair == 1 ? rows_of_tile(problem.m, m_tiles, upper + 1) : upper_rows,
          .first_column = item.n * tile_n + (shares_b ? item.m & 1 : block_in_pair) * (tile_n / 2),
          .k_tiles = even_part(item.k_tile_count, split_k, part),
          .shared = shares_b                ? SharedOperand::kB
                    : tiling.cta_group == 2 ? SharedOperand::kA
                                            : SharedOperand::kNone,
          .tallest = upper_rows.count};
}

// One group of the general layout, with its batches as further rows of A and C and as the experts of B.
struct GeneralGroup {
  EncodedRows a;
  Weights b;
  Matrix c;
  bool valid = false;
};

// Reports a group whose widths, pointers or strides TMA could not take.
SHUNT_HD GeneralGroup general_group(const GemmParams& params, int group, const Problem& problem) {
  constexpr int64_t kMaxStride = int64_t{1} << 32;
  const GeneralOperands& all = params.general;
  const Format a_format = params.a.format;
  const Format b_format = params.b.format;
  const shunt_dtype c_dtype = params.linear.c.dtype;

  bool valid = problem.n % kItemElements == 0 && problem.k % b_format.width_multiple() == 0;
  const auto stride_bytes = [&](int operand, int32_t width, int bits) {
    const int64_t given = all.row_strides != nullptr ? all.row_strides[group * 3 + operand] : 0;
    const bool usable = given >= width && given < kMaxStride && given * bits % (8 * kVectorBytes) == 0;
    valid = valid && (given == 0 || usable);
    return (usable ? given : width) * bits / 8;
  };
  const auto pointer = [&](const void* const* pointers, bool needed, uintptr_t alignment) {
    const auto address = needed ? reinterpret_cast<uintptr_t>(pointers[group]) : 0;
    valid = valid && (!needed || (address != 0 && address % alignment == 0));
    return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
  };

  const bool reads = problem.k > 0;
  GeneralGroup result;
  result.a = {.data = pointer(all.a, reads, kVectorBytes),
              .stride_bytes = stride_bytes(0, problem.k, a_format.code_bits()),
              .scales = pointer(all.a_scales, reads && a_format.has_scales(), a_format.scale_bytes()),
              .scale_row_bytes = a_format.blocks(problem.k) * a_format.scale_bytes(),
              .scale_block_bytes = a_format.scale_bytes(),
              .format = a_format};
  result.b = {.data = pointer(all.b, reads, kVectorBytes),
              .row_stride = stride_bytes(1, problem.k, b_format.code_bits()),
              .scales = pointer(all.b_scales, reads && b_format.has_scales(), b_format.scale_bytes()),
              .scale_row_stride = b_format.blocks(problem.k) * b_format.scale_bytes(),
              .format = b_format};
  valid = valid && (!b_format.is_packed() || result.b.row_stride == b_format.code_bytes(problem.k));
  result.b.expert_stride = problem.n * result.b.row_stride;
  result.b.scale_expert_stride = ceil_div(problem.n, b_format.weight_block_rows()) * result.b.scale_row_stride;
  result.c = {pointer(all.c, true, kVectorBytes), stride_bytes(2, problem.n, 8 * bytes_of(c_dtype)), c_dtype};
  result.valid = valid;
  if (!valid) params.groups.fault.report(FaultKind::kBadGroup, group);
  return result;
}

}  // namespace shunt
