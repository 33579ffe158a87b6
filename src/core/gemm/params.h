// One launch of the grouped GEMM, as both backends receive it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/base/partition.h"
#include "core/device/fault.h"
#include "core/formats/formats.h"
#include "core/gemm/activation.h"
#include "core/gemm/config.h"
#include "core/gemm/signals.h"
#include "core/gemm/tile_scheduler.h"

namespace shunt {

enum class GroupLayout : uint8_t {
  kRagged,
  kMasked,
  kGeneral,
  kPartitioned,  // the rows of one matrix, known on the host, in `num_groups` parts that all multiply expert 0
};

// The general layout's arrays, each over the groups.
struct GeneralOperands {
  const void* const* a = nullptr;
  const void* const* a_scales = nullptr;
  const void* const* b = nullptr;
  const void* const* b_scales = nullptr;
  void* const* c = nullptr;
  const int64_t* row_strides = nullptr;
};

// The groups of a launch, as the scheduler's `Problems`. An invalid group is reported and reads as empty.
struct Groups {
  GroupLayout layout = GroupLayout::kPartitioned;
  int32_t num_groups = 1;
  const int32_t* sizes = nullptr;  // offsets, counts or problems
  int32_t rows = 0;                // of A: in each group if masked, else in all
  int32_t n = 0;
  int32_t k = 0;
  int32_t split_k = 1;     // the parts of K count as further batches
  int32_t first_part = 0;  // partitioned: the part that group 0 is
  Partition parts;         // partitioned
  FaultSlot fault;

  // One group, of all the rows.
  static Groups dense(int32_t rows, int32_t n = 0, int32_t k = 0) {
    return {.rows = rows, .n = n, .k = k, .parts = Partition(rows, 1)};
  }

  SHUNT_HD int32_t size() const { return num_groups; }

  SHUNT_HD Problem operator[](int group) const {
    Problem problem{.n = n, .k = k, .l = 1};
    bool valid = true;
    if (is_counted()) {
      problem.m = counted_rows(group);
      valid = problem.m >= 0;
    } else if (layout == GroupLayout::kGeneral) {
      problem = ProblemTable{sizes, num_groups}[group];
      valid = is_within_limits(problem);
    } else {
      problem.m = static_cast<int32_t>(parts.rank_units(part(group)));
    }
    if (!valid) {
      fault.report(FaultKind::kBadGroup, group);
      return {};
    }
    problem.l = larger(problem.l, 1) * split_k;
    return problem;
  }

  // Ragged or masked: the groups differ only in their rows, which lie in device memory.
  SHUNT_HD bool is_counted() const { return layout == GroupLayout::kRagged || layout == GroupLayout::kMasked; }

  // The rows of a ragged or masked group, or -1 if its sizes are invalid.
  SHUNT_HD int32_t counted_rows(int group) const {
    const bool ragged = layout == GroupLayout::kRagged;
    const int32_t first = sizes[group];
    const int32_t end = sizes[group + (ragged ? 1 : 0)];
    const int32_t begin = ragged ? first : 0;
    return begin >= 0 && begin <= end && end <= rows ? end - begin : -1;
  }

  SHUNT_HD int part(int group) const { return (group + first_part) % num_groups; }

  // The group's first row of A and C. The general layout has none.
  SHUNT_HD int32_t first_row(int group) const {
    if (layout == GroupLayout::kRagged) return sizes[group];
    if (layout == GroupLayout::kMasked) return group * rows;
    return static_cast<int32_t>(parts.rank_unit_start(part(group)));
  }

  SHUNT_HD int expert(int group) const { return layout == GroupLayout::kPartitioned ? 0 : group; }
  SHUNT_HD int32_t total_rows() const { return layout == GroupLayout::kMasked ? num_groups * rows : rows; }

 private:
  SHUNT_HD bool is_within_limits(const Problem& p) const {
    if (p.m < 0 || p.n < 0 || p.k < 0 || p.l < 0 || p.n > SHUNT_MAX_WIDTH || p.k > SHUNT_MAX_WIDTH) return false;
    const int64_t batches = larger(p.l, 1);
    if (batches * p.m > SHUNT_MAX_ROWS || batches * p.n > SHUNT_MAX_ROWS) return false;
    // The scheduler counts all groups' tiles, and a group's batches, in 31 bits.
    const int64_t tiles =
        batches * ceil_div(larger(p.m, 1), kRowQuantum) * ceil_div(larger(p.n, 1), kLeastGeneralTileN) * split_k;
    return tiles * num_groups <= INT32_MAX - kMaxGrid;
  }
};

// C = row_weight * (A B^T + bias), stored or added. Only the first part of a split K adds the bias.
struct LinearOutput {
  Matrix c;
  bool reduce = false;
  int32_t part_rows = 0;                       // part p of a split K goes to the rows from p * part_rows on
  std::byte* const* row_addresses = nullptr;   // [rows]: scattered rows, in place of c.data
  std::byte* const* part_addresses = nullptr;  // partitioned: where each part's first row goes, in place of c.data
  const float* row_weights = nullptr;          // [rows]; null is 1
};

// The activation of the products, encoded as the next GEMM's A. Each product is first rounded to BF16.
struct ActivatedOutput {
  Activation activation;
  EncodedRows rows;
  const float* row_weights = nullptr;  // [rows], which multiply the rows of A, and so not the bias; null is 1
};

// Whether there is a second matrix (`up`), which output is written (`activated` if it has rows, else `linear`) and how
// wide a tile is (`config.tile_n`) are independent. Only an activation with a gate has a second matrix.
struct GemmOperands {
  EncodedRows a;
  // [rows], if the launch gathers: row r is row a_sources[r] of `a`, and each row's scales are dense.
  const int32_t* a_sources = nullptr;
  Weights b;
  Weights up;  // has B's shape and format, and multiplies the same A; B is then the gate
  LinearOutput linear;
  ActivatedOutput activated;

  SHUNT_HD bool has_up() const { return up.data != nullptr; }
  SHUNT_HD bool is_activated() const { return activated.rows.data != nullptr; }
  SHUNT_HD int32_t a_source(int32_t row) const { return a_sources != nullptr ? a_sources[row] : row; }
};

// One more group ahead of the ragged ones, with its own widths and operands: the layer's shared experts. Its formats,
// dtypes and kind of output are those of the other groups. K is not split.
struct ExtraGroup {
  Problem problem;  // has no rows if there is no such group
  GemmOperands operands;

  SHUNT_HD int32_t count() const { return problem.m > 0 ? 1 : 0; }
};

// All the groups of a launch, as the scheduler's `Problems`.
template <class Problems>
struct WithExtraGroup {
  const ExtraGroup& extra;
  const Problems& others;

  SHUNT_HD int32_t size() const { return others.size() + extra.count(); }
  SHUNT_HD Problem operator[](int index) const {
    const Problem other = others[larger(index - extra.count(), 0)];
    return index < extra.count() ? extra.problem : other;
  }
};

struct GemmParams : GemmOperands {
  GemmConfig config;
  Groups groups;
  ExtraGroup extra;
  GeneralOperands general;
  std::byte* group_records = nullptr;  // the general layout's workspace
  // The sizes and B were complete before the previous launch began, so B may be loaded while that launch still runs.
  bool early_weights = false;
  uint32_t* tile_counter = nullptr;  // of GemmSignals; with none, a block takes every grid-th tile
  Handover handover;

  SHUNT_HD const GemmOperands& operands(bool of_extra) const { return of_extra ? extra.operands : *this; }
  // Only a launch with an activated output may gather.
  SHUNT_HD bool gathers() const { return a_sources != nullptr; }
  SHUNT_HD bool hands_over() const { return handover.finished_runs != nullptr && is_activated(); }
  SHUNT_HD bool takes_over() const { return handover.finished_runs != nullptr && !is_activated(); }

  Tiling tiling() const {
    return {.tile_m = Divisor(config.tile_m),
            .tile_n = Divisor(config.tile_n * config.cta_group),
            .tile_k = Divisor(config.tile_k),
            .max_groups = SHUNT_MAX_EXPERTS + 1,
            .cta_group = config.cta_group,
            .num_stages = config.scheduler_stages,
            .band = config.band};
  }
};

}  // namespace shunt
