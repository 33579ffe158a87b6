#include "checkpoint/matrix_tensors.h"

#include "checkpoint/files.h"

namespace shunt::checkpoint {

// Beside "up_proj.weight" lie "up_proj.weight_scale" and "up_proj.bias". A stacked tensor may have no module, so those
// of "down_proj" are "down_proj_scale" and "down_proj_bias".
std::string MatrixTensors::name_of(std::string_view part) const {
  constexpr std::string_view kWeight = "weight";
  const std::string& name = place_.name;
  if (part.starts_with(kWeight)) return std::string(name).append(part.substr(kWeight.size()));
  return (name.ends_with(kWeight) ? name.substr(0, name.size() - kWeight.size()) : name + "_").append(part);
}

std::optional<std::string> MatrixTensors::first_of(std::initializer_list<std::string_view> parts) const {
  for (const std::string_view part : parts) {
    if (std::string name = name_of(part); store_.has(name)) return name;
  }
  return std::nullopt;
}

Shape MatrixTensors::shape_of(int64_t rows, int64_t columns, bool is_transposed) const {
  return stacked(is_transposed ? Shape{columns, rows} : Shape{rows, columns});
}

Shape MatrixTensors::stacked(Shape shape) const {
  if (place_.stacking.count > 0) shape.insert(shape.begin(), place_.stacking.count);
  return shape;
}

bool MatrixTensors::is_one_number(const Shape& shape) const {
  return shape == stacked({}) || shape == stacked({1}) || shape == stacked({1, 1});
}

Grid MatrixTensors::grid(std::string_view name, Element element, int64_t rows, int64_t columns,
                         bool is_transposed) const {
  return is_transposed ? reshaped(name, {columns, rows}, element, columns, rows).transposed()
                       : reshaped(name, {rows, columns}, element, rows, columns);
}

Grid MatrixTensors::reshaped(std::string_view name, const Shape& shape, Element element, int64_t rows,
                             int64_t columns) const {
  return Grid::within(store_.at(name, stacked(shape)).bytes, element, rows, columns, place_.stacking.index);
}

Grid MatrixTensors::number(const StoredTensor& tensor, Element element) const {
  if (!is_one_number(tensor.shape)) {
    damaged(tensor.path, "{} has shape {}; it must hold one number for each matrix", tensor.name,
            to_string(tensor.shape));
  }
  return Grid::within(tensor.bytes, element, 1, 1, place_.stacking.index);
}

void MatrixTensors::check_widths(const StoredTensor& codes, Format format) const {
  const int multiple = format.width_multiple();
  if (place_.n % multiple == 0 && place_.k % multiple == 0) return;
  unsupported(codes.path, "{} is {} x {}; {} needs multiples of {}", codes.name, place_.n, place_.k, format.name(),
              multiple);
}

}  // namespace shunt::checkpoint
