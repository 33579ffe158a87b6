// Brings one weight matrix into a Format, on the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "core/formats/formats.h"

namespace shunt {

struct WeightBytes {
  size_t data = 0;
  size_t scales = 0;
};

// Of a dense [n, k] matrix. Throws if the format is unknown or does not take that shape.
WeightBytes weight_bytes(Format format, int64_t n, int64_t k);

// Fills `values` with the k elements of a row. It may be asked for a row more than once.
using RowReader = std::function<void(int64_t row, std::span<float> values)>;

// Writes dense codes and scales, of the sizes that weight_bytes gives. Returns the tensor scale, which is 1 if the
// format has none.
float convert_weights(const RowReader& read_row, int64_t n, int64_t k, Format format, std::byte* data,
                      std::byte* scales);

}  // namespace shunt
