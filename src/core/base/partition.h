// Divides units among ranks as evenly as possible, the remainder going to the low ranks.
#pragma once

#include <cstdint>

#include "core/base/arithmetic.h"

namespace shunt {

class Partition {
 public:
  Partition() = default;

  // `vector_width` is the number of elements in 16 bytes; it and `threads` matter only to the per-thread quantities.
  SHUNT_HD constexpr Partition(int64_t axis_size, int num_ranks, int64_t unit_numel = 1, int vector_width = 1,
                               int64_t threads = 0)
      : axis_part_(axis_size / num_ranks),
        axis_remainder_(axis_size % num_ranks),
        unit_numel_(unit_numel),
        threads_(threads),
        num_ranks_(num_ranks),
        vector_width_(vector_width) {}

  // Units of one vector. The last rank also owns the elements that fill no vector.
  SHUNT_HD static constexpr Partition flat(int64_t elements, int num_ranks, int vector_width, int64_t threads = 0) {
    Partition partition(elements / vector_width, num_ranks, vector_width, vector_width, threads);
    partition.tail_ = elements % vector_width;
    return partition;
  }

  SHUNT_HD constexpr int num_ranks() const { return num_ranks_; }
  SHUNT_HD constexpr int64_t axis_size() const { return axis_part_ * num_ranks_ + axis_remainder_; }
  SHUNT_HD constexpr int64_t axis_part() const { return axis_part_; }
  SHUNT_HD constexpr int64_t axis_remainder() const { return axis_remainder_; }
  SHUNT_HD constexpr int64_t unit_numel() const { return unit_numel_; }
  SHUNT_HD constexpr int64_t tail() const { return tail_; }
  SHUNT_HD constexpr int64_t stride() const { return threads_ * vector_width_; }
  SHUNT_HD constexpr int64_t thr_local_start(int64_t thread) const { return thread * vector_width_; }

  SHUNT_HD constexpr int64_t rank_unit_start(int rank) const {
    return rank * axis_part_ + smaller<int64_t>(rank, axis_remainder_);
  }
  SHUNT_HD constexpr int64_t rank_units(int rank) const { return axis_part_ + (rank < axis_remainder_ ? 1 : 0); }
  SHUNT_HD constexpr int64_t rank_num_elements(int rank) const {
    return rank_units(rank) * unit_numel_ + (rank == num_ranks_ - 1 ? tail_ : 0);
  }
  SHUNT_HD constexpr int64_t rank_start(int rank) const { return rank_unit_start(rank) * unit_numel_; }
  SHUNT_HD constexpr int64_t rank_end(int rank) const { return rank_start(rank) + rank_num_elements(rank); }

  // The rank that holds `unit`, for axes of fewer than 2^31 units: 32-bit division is several times faster on the GPU.
  SHUNT_HD constexpr int owner(int32_t unit) const {
    const auto part = static_cast<int32_t>(axis_part_);
    const auto remainder = static_cast<int32_t>(axis_remainder_);
    return unit < remainder * (part + 1) ? unit / (part + 1) : (unit - remainder) / part;
  }

 private:
  int64_t axis_part_ = 0;
  int64_t axis_remainder_ = 0;
  int64_t unit_numel_ = 1;
  int64_t tail_ = 0;
  int64_t threads_ = 0;
  int32_t num_ranks_ = 1;
  int32_t vector_width_ = 1;
};

}  // namespace shunt
