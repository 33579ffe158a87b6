// The safetensors format: a 64-bit length, a JSON header of that length, then the tensors' bytes with no gaps.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "capi.h"
#include "checkpoint/files.h"

namespace shunt::checkpoint {

class Json;

using Shape = std::vector<int64_t>;

std::string to_string(const Shape& shape);

// A tensor in a mapped file. Its strings point into the file's Header.
struct StoredTensor {
  const std::string& path;  // of its file
  std::string_view name;
  std::string_view type;  // as the header spells it
  Shape shape;
  std::span<const std::byte> bytes;  // at any alignment, since a header may have any length

  std::optional<shunt_dtype> float_dtype() const;
  // Refuses any type but BF16, F16 and F32.
  shunt_dtype dtype() const;
  // Both refuse any type but I32, U32 and I64. The second also refuses any element outside 0 to `high`.
  void check_holds_ids() const;
  std::vector<int32_t> to_ids(int32_t high) const;
};

// The parsed header of one version of a file. Every tensor's extent has been checked against its shape and the file's
// size. It does not keep the file mapped, and never changes, so threads may share it.
class Header {
 public:
  Header(const std::string& path, const MappedFile& file);

  bool describes(const MappedFile& file) const { return file.version() == version_; }
  bool has(std::string_view name) const { return find(name) != nullptr; }
  std::vector<std::string_view> names_starting(std::string_view prefix) const;
  // `file` is a mapping that this header describes.
  StoredTensor at(std::string_view name, const MappedFile& file) const;

 private:
  // A header may list hundreds of thousands of tensors, so an entry holds only positions in `text_` and `extents_`.
  struct Entry {
    uint32_t name_start;  // the type follows the name
    uint32_t name_size;
    uint32_t type_size;
    uint32_t shape_start;
    uint32_t num_dims;
    int64_t begin;  // bytes from `data_start_`
    int64_t end;
  };

  void add(std::string_view name, const Json& description);
  void check_extents(size_t file_size) const;
  std::string_view name_of(const Entry& entry) const { return {&text_[entry.name_start], entry.name_size}; }
  std::vector<Entry>::const_iterator first_from(std::string_view name) const;
  const Entry* find(std::string_view name) const;

  std::string path_;
  FileVersion version_;
  size_t data_start_ = 0;
  std::vector<Entry> entries_;  // sorted by name
  std::string text_;
  std::vector<int64_t> extents_;
};

// A tensor copied out of its file, which may then be replaced.
struct HostTensor {
  Shape shape;
  shunt_dtype dtype = SHUNT_DTYPE_BF16;
  std::vector<std::byte> bytes;
};

HostTensor read_tensor(const std::string& path, const std::string& name);
void read_ids(const std::string& path, const std::string& name, int32_t* ids, int64_t count);
void write_tensor(const std::string& path, std::string_view name, const shunt_tensor_view& view);

}  // namespace shunt::checkpoint
