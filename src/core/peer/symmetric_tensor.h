// A tensor that lies at the same place in every rank's shunt_buffer.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/base/arithmetic.h"

namespace shunt {

struct SymmetricTensor {
  std::byte* const* buffers = nullptr;  // [num_ranks] in device memory; null if the tensor lies in no buffer
  int64_t offset = 0;

  SHUNT_HD bool exists() const { return buffers != nullptr; }
  SHUNT_HD std::byte* at(int rank) const { return buffers[rank] + offset; }
};

}  // namespace shunt
