// Encoded activations in a rank's memory.
#pragma once

#include <gtest/gtest.h>

#include "reference/encoded.h"
#include "support/device_array.h"

namespace shunt::test {

enum class RowsLayout : uint8_t {
  kDense,
  kPadded,      // gaps after each row of codes and of scales
  kBlockMajor,  // the scales of one block are contiguous
};

class DeviceRows {
 public:
  DeviceRows(const Rank& rank, shunt_format format, int64_t rows, int64_t width, RowsLayout layout = RowsLayout::kDense,
             float tensor_scale = 1.0F);
  DeviceRows(const Rank& rank, const Encoded& values, RowsLayout layout = RowsLayout::kDense);

  const shunt_rows& view() const { return view_; }

  // The rows after `values` become dirty.
  void write(const Encoded& values) const;
  // The first `count` rows. It fails the test unless the gaps and the other rows are dirty.
  Encoded read(int64_t count) const;

 private:
  size_t code_gap() const;
  size_t scale_offset(int64_t row, int64_t block) const;

  Encoded shape_;  // with no rows
  int64_t rows_;
  RowsLayout layout_;
  DeviceArray codes_;
  DeviceArray scales_;
  DeviceArray tensor_scale_;
  shunt_rows view_;
};

// Whether `got` has exactly the scales and codes of `values`; but a quotient within F32 rounding of a tie may go either
// way.
testing::AssertionResult encodes(const Encoded& got, const Table& values);

}  // namespace shunt::test
