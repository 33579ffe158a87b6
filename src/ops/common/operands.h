// From the ABI's pointers and strides to checked views. An operand with no elements may be null.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/base/arguments.h"
#include "core/formats/formats.h"

namespace shunt {

shunt_dtype checked_dtype(shunt_dtype dtype, std::string_view name);
shunt_dtype checked_real_type(shunt_real_type type, std::string_view name);
Format checked_format(shunt_format format, std::string_view name);
Format checked_activation_format(shunt_format format, std::string_view name);
int32_t checked_width(int64_t width, int multiple, std::string_view name, int64_t least = 1);

struct MatrixArgument {
  const void* data;
  int64_t stride;
  std::string_view name;
  std::string_view stride_name;
};

// `alignment` applies to every row.
Matrix checked_matrix(const MatrixArgument& argument, int64_t rows, int64_t width, shunt_dtype dtype,
                      int alignment = kVectorBytes);
EncodedRows checked_rows(const shunt_rows* argument, int64_t rows, int64_t width, Format format, std::string_view name);
Weights checked_weights(const shunt_weights* argument, int64_t experts, int64_t n, int64_t k, Format format,
                        std::string_view name);

template <class T>
T* checked_array(T* pointer, int64_t count, std::string_view name) {
  if (count > 0) check_pointer(pointer, alignof(T), name);
  return pointer;
}

struct WeightStrides {
  int64_t row;
  int64_t expert;
};

// From a caller's elements to bytes.
WeightStrides checked_weight_strides(WeightStrides given, int64_t experts, int64_t n, int64_t k, Format format,
                                     std::string_view name);

}  // namespace shunt
