// The safetensors format: a 64-bit length, a JSON header of that length, then the tensors' bytes with no gaps.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "capi.h"
#include "checkpoint/files.h"

namespace shunt::checkpoint {

using Shape = std::vector<int64_t>;

std::string to_string(const Shape& shape);

struct StoredTensor {
  std::string path;  // of its file
  std::string name;
  std::string type;  // as the header spells it
  Shape shape;
  std::span<const std::byte> bytes;  // at any alignment, since a header may have any length

  std::optional<shunt_dtype> float_dtype() const;
  // Refuses any type but BF16, F16 and F32.
  shunt_dtype dtype() const;
};

// Every tensor's extent has been checked against its shape and the file's size.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(const std::string& path);

  const StoredTensor* find(const std::string& name) const;
  const StoredTensor& at(const std::string& name) const;

 private:
  std::string path_;
  MappedFile file_;
  std::map<std::string, StoredTensor> tensors_;
};

// A tensor copied out of its file, which may then be replaced.
struct HostTensor {
  Shape shape;
  shunt_dtype dtype = SHUNT_DTYPE_BF16;
  std::vector<std::byte> bytes;
};

HostTensor read_tensor(const std::string& path, const std::string& name);
void write_tensor(const std::string& path, std::string_view name, const shunt_tensor_view& view);

}  // namespace shunt::checkpoint
