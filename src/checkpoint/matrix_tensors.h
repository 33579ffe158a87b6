// The tensors of one weight matrix: their names, and views of them.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "checkpoint/checkpoint.h"
#include "checkpoint/grid.h"
#include "core/formats/formats.h"

namespace shunt::checkpoint {

// One expert's part of a tensor that is stacked over all experts.
struct Stacking {
  int64_t index = 0;
  int64_t count = 0;  // 0 if the tensor holds one matrix, with no axis for the experts
};

// One [n, k] matrix, as the config implies it.
struct MatrixPlace {
  std::string name;  // of its tensor when unquantised: "experts.3.up_proj.weight" or "experts.down_proj"
  int64_t n = 0;
  int64_t k = 0;
  Stacking stacking;
  bool is_transposed = false;  // stored as [k, n], unless its codes have four bits
};

// Checks each tensor's shape, and reads none of its data.
class MatrixTensors {
 public:
  MatrixTensors(TensorStore& store, MatrixPlace place) : store_(store), place_(std::move(place)) {}

  const MatrixPlace& place() const { return place_; }
  StoredTensor at(std::string_view name) const { return store_.at(name); }

  // A part goes by the name that it has in a module, such as "weight_scale" or "bias".
  std::string name_of(std::string_view part) const;
  // The name of the first of `parts` that the checkpoint has.
  std::optional<std::string> first_of(std::initializer_list<std::string_view> parts) const;

  // The shape of a tensor whose matrices are [rows, columns], or the transposes of such.
  Shape shape_of(int64_t rows, int64_t columns, bool is_transposed = false) const;
  Shape stacked(Shape shape) const;
  // A matrix's one number may have any number of axes.
  bool is_one_number(const Shape& shape) const;

  Grid grid(std::string_view name, Element element, int64_t rows, int64_t columns, bool is_transposed = false) const;
  // The same for a tensor in which each dense matrix has another `shape`.
  Grid reshaped(std::string_view name, const Shape& shape, Element element, int64_t rows, int64_t columns) const;
  Grid number(const StoredTensor& tensor, Element element) const;

  // Refuses a matrix whose rows or columns would not fill whole vectors of `format`.
  void check_widths(const StoredTensor& codes, Format format) const;

 private:
  TensorStore& store_;
  MatrixPlace place_;
};

}  // namespace shunt::checkpoint
