#include "checkpoint/safetensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <tuple>
#include <utility>

#include "checkpoint/json.h"
#include "core/base/arguments.h"
#include "core/formats/formats.h"

namespace shunt::checkpoint {
namespace {

constexpr int64_t kMaxBytes = int64_t{1} << 52;
constexpr std::array<std::string_view, 3> kDtypeNames = {"BF16", "F16", "F32"};  // by shunt_dtype

// 0 for the types that nothing here reads: such tensors may share a file with the experts.
int element_bytes(std::string_view type) {
  if (type == "F32") return 4;
  if (type == "BF16" || type == "F16") return 2;
  return type == "U8" || type.starts_with("F8_") ? 1 : 0;
}

// Stops growing above kMaxBytes.
int64_t size_in_bytes(const Shape& shape, int64_t element_size) {
  int64_t bytes = element_size;
  for (const int64_t extent : shape) {
    bytes = extent != 0 && bytes > kMaxBytes / extent ? kMaxBytes + 1 : bytes * extent;
  }
  return bytes;
}

std::string_view header_of(std::string_view file, const std::string& path) {
  uint64_t length = 0;
  if (file.size() < sizeof length) damaged(path, "has only {} bytes; was the download cut short?", file.size());
  std::memcpy(&length, file.data(), sizeof length);
  if (length > SHUNT_MAX_JSON_BYTES) {
    damaged(path, "is not a safetensors file: its header would have {} bytes, and the limit is {}", length,
            SHUNT_MAX_JSON_BYTES);
  }
  if (length == 0) damaged(path, "is not a safetensors file: it starts with zeros, as an unfinished download may");
  if (length > file.size() - sizeof length) {
    damaged(path, "has {} bytes, but its header alone needs {}; was the download cut short?", file.size(),
            length + sizeof length);
  }
  return file.substr(sizeof length, length);
}

struct Extent {
  int64_t begin;
  int64_t end;
  StoredTensor* tensor;
};

Extent read_entry(const Json& entry, StoredTensor& tensor) {
  tensor.type = entry.at("dtype").string();
  tensor.shape = entry.at("shape").integers(0, kMaxBytes);
  const Shape offsets = entry.at("data_offsets").integers(0, kMaxBytes);
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    damaged(tensor.path, "{} has data_offsets {}; they must be a begin and an end", tensor.name, to_string(offsets));
  }
  const int element_size = element_bytes(tensor.type);
  if (element_size != 0 && size_in_bytes(tensor.shape, element_size) != offsets[1] - offsets[0]) {
    damaged(tensor.path, "{} is {} of shape {}, which does not match its {} bytes", tensor.name, tensor.type,
            to_string(tensor.shape), offsets[1] - offsets[0]);
  }
  return {offsets[0], offsets[1], &tensor};
}

}  // namespace

std::string to_string(const Shape& shape) {
  std::string list;
  for (const int64_t extent : shape) list += (list.empty() ? "" : ", ") + std::to_string(extent);
  return "[" + list + "]";
}

std::optional<shunt_dtype> StoredTensor::float_dtype() const {
  const auto* found = std::find(kDtypeNames.begin(), kDtypeNames.end(), type);
  if (found == kDtypeNames.end()) return std::nullopt;
  return static_cast<shunt_dtype>(found - kDtypeNames.begin());
}

shunt_dtype StoredTensor::dtype() const {
  const std::optional<shunt_dtype> known = float_dtype();
  if (!known) unsupported(path, "{} is {}; it must be BF16, F16 or F32", name, type);
  return *known;
}

SafetensorsFile::SafetensorsFile(const std::string& path) : path_(path), file_(path) {
  const std::string_view header = header_of(file_.bytes(), path);
  std::vector<Extent> extents;
  Json::parse(header, path).for_each_member([&](const std::string& name, const Json& entry) {
    if (name != "__metadata__") extents.push_back(read_entry(entry, tensors_[name] = {.path = path, .name = name}));
  });

  std::sort(extents.begin(), extents.end(),
            [](const Extent& a, const Extent& b) { return std::tie(a.begin, a.end) < std::tie(b.begin, b.end); });
  int64_t end = 0;
  for (const Extent& extent : extents) {
    if (extent.begin != end) {
      damaged(path, "{} starts at byte {} of the data, but the tensor before it ends at {}", extent.tensor->name,
              extent.begin, end);
    }
    end = extent.end;
  }
  const size_t data_start = sizeof(uint64_t) + header.size();
  const size_t size = file_.bytes().size();
  if (size != data_start + end) {
    damaged(path, "has {} bytes, but its header describes {}; {}", size, data_start + end,
            size < data_start + end ? "was the download cut short?" : "was a download resumed badly?");
  }

  const std::span<const std::byte> data = std::as_bytes(std::span(file_.bytes())).subspan(data_start);
  for (const Extent& extent : extents) extent.tensor->bytes = data.subspan(extent.begin, extent.end - extent.begin);
}

const StoredTensor* SafetensorsFile::find(const std::string& name) const {
  const auto found = tensors_.find(name);
  return found != tensors_.end() ? &found->second : nullptr;
}

const StoredTensor& SafetensorsFile::at(const std::string& name) const {
  if (const StoredTensor* tensor = find(name)) return *tensor;
  if (tensors_.size() == 1) damaged(path_, "has no tensor named {}, only {}", name, tensors_.begin()->first);
  damaged(path_, "has no tensor named {}", name);
}

HostTensor read_tensor(const std::string& path, const std::string& name) {
  const SafetensorsFile file(path);
  const StoredTensor& tensor = file.at(name);
  if (tensor.shape.size() > SHUNT_MAX_DIMS) {
    unsupported(path, "{} has {} dimensions; the limit is {}", name, tensor.shape.size(), SHUNT_MAX_DIMS);
  }
  return {tensor.shape, tensor.dtype(), {tensor.bytes.begin(), tensor.bytes.end()}};
}

void write_tensor(const std::string& path, std::string_view name, const shunt_tensor_view& view) {
  require(name != "__metadata__", "name is __metadata__, which safetensors reserves");
  check_enum(view.dtype, SHUNT_DTYPE_F32, "view.dtype");
  check_range(view.num_dims, 0, SHUNT_MAX_DIMS, "view.num_dims");
  if (view.num_dims > 0) check_pointer(view.shape, alignof(int64_t), "view.shape");
  const Shape shape(view.shape, view.shape + view.num_dims);
  for (const int64_t extent : shape) check_range(extent, 0, kMaxBytes, "an entry of view.shape");
  const int64_t bytes = size_in_bytes(shape, bytes_of(view.dtype));
  require(bytes <= kMaxBytes, "view.shape is {}; a tensor has at most {} bytes", to_string(shape), kMaxBytes);
  if (bytes > 0) check_pointer(view.data, 1, "view.data");

  std::string header = text(R"({{{}:{{"dtype":"{}","shape":{},"data_offsets":[0,{}]}}}})", Json::quote(name, "name"),
                            kDtypeNames[view.dtype], to_string(shape), bytes);
  header.resize(round_up(header.size(), sizeof(uint64_t)), ' ');  // keeps the data aligned
  const uint64_t length = header.size();
  replace_file(path, {{reinterpret_cast<const char*>(&length), sizeof length},
                      header,
                      {static_cast<const char*>(view.data), static_cast<size_t>(bytes)}});
}

}  // namespace shunt::checkpoint
