#include "checkpoint/safetensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "checkpoint/json.h"
#include "core/base/arguments.h"
#include "core/formats/formats.h"

namespace shunt::checkpoint {
namespace {

constexpr int64_t kMaxBytes = int64_t{1} << 52;
constexpr std::array<std::string_view, 3> kFileDtypes = {"BF16", "F16", "F32"};  // by shunt_dtype

// Returns 0 for the types that nothing here reads, since such tensors may share a file with the experts.
int element_bytes(std::string_view type) {
  if (type == "I64") return 8;
  if (type == "F32" || type == "I32" || type == "U32") return 4;
  if (type == "BF16" || type == "F16") return 2;
  return type == "U8" || type == "I8" || type.starts_with("F8_") ? 1 : 0;
}

// A size above kMaxBytes comes back as kMaxBytes + 1, so the product cannot overflow.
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

}  // namespace

std::string to_string(const Shape& shape) {
  std::string list;
  for (const int64_t extent : shape) list += (list.empty() ? "" : ", ") + std::to_string(extent);
  return "[" + list + "]";
}

std::optional<shunt_dtype> StoredTensor::float_dtype() const {
  const auto* found = std::find(kFileDtypes.begin(), kFileDtypes.end(), type);
  if (found == kFileDtypes.end()) return std::nullopt;
  return static_cast<shunt_dtype>(found - kFileDtypes.begin());
}

shunt_dtype StoredTensor::dtype() const {
  const std::optional<shunt_dtype> known = float_dtype();
  if (!known) unsupported(path, "{} is {}; it must be BF16, F16 or F32", name, type);
  return *known;
}

void StoredTensor::check_holds_ids() const {
  if (type != "I32" && type != "U32" && type != "I64") {
    unsupported(path, "{} is {}; it must be I32, U32 or I64", name, type);
  }
}

std::vector<int32_t> StoredTensor::to_ids(int32_t high) const {
  check_holds_ids();
  const size_t size = element_bytes(type);
  std::vector<int32_t> ids(bytes.size() / size);
  for (size_t at = 0; at < ids.size(); ++at) {
    int64_t id = 0;
    std::memcpy(&id, &bytes[at * size], size);
    if (type == "I32") id = static_cast<int32_t>(id);
    if (id < 0 || id > high) damaged(path, "element {} of {} is {}; it must be from 0 to {}", at, name, id, high);
    ids[at] = static_cast<int32_t>(id);
  }
  return ids;
}

Header::Header(const std::string& path, const MappedFile& file) : path_(path), version_(file.version()) {
  const std::string_view header = header_of(file.bytes(), path);
  data_start_ = sizeof(uint64_t) + header.size();
  const Json root = Json::parse(header, path);
  drop_pages(std::as_bytes(std::span(header)));
  root.for_each_member([&](std::string_view name, const Json& description) {
    if (name != "__metadata__") add(name, description);
  });
  check_extents(file.bytes().size());
}

void Header::add(std::string_view name, const Json& description) {
  const std::string_view type = description.at("dtype").string();
  const Shape shape = description.at("shape").integers(0, kMaxBytes);
  const Shape offsets = description.at("data_offsets").integers(0, kMaxBytes);
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    damaged(path_, "{} has data_offsets {}; they must be a begin and an end", name, to_string(offsets));
  }
  const int element_size = element_bytes(type);
  if (element_size != 0 && size_in_bytes(shape, element_size) != offsets[1] - offsets[0]) {
    damaged(path_, "{} is {} of shape {}, which does not match its {} bytes", name, type, to_string(shape),
            offsets[1] - offsets[0]);
  }
  // SHUNT_MAX_JSON_BYTES keeps every position far below 2^32.
  const auto size_of = [](const auto& list) { return static_cast<uint32_t>(list.size()); };
  entries_.push_back(
      {size_of(text_), size_of(name), size_of(type), size_of(extents_), size_of(shape), offsets[0], offsets[1]});
  text_.append(name).append(type);
  extents_.insert(extents_.end(), shape.begin(), shape.end());
}

// The tensors must fill the file after the header, with no gap or overlap.
void Header::check_extents(size_t file_size) const {
  std::vector<Entry> in_order = entries_;
  std::ranges::sort(in_order, {}, [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  int64_t end = 0;
  for (const Entry& entry : in_order) {
    if (entry.begin != end) {
      damaged(path_, "{} starts at byte {} of the data, but the tensor before it ends at {}", name_of(entry),
              entry.begin, end);
    }
    end = entry.end;
  }
  if (file_size != data_start_ + end) {
    damaged(path_, "has {} bytes, but its header describes {}; {}", file_size, data_start_ + end,
            file_size < data_start_ + end ? "was the download cut short?" : "was a download resumed badly?");
  }
}

std::vector<Header::Entry>::const_iterator Header::first_from(std::string_view name) const {
  return std::ranges::lower_bound(entries_, name, {}, [&](const Entry& entry) { return name_of(entry); });
}

const Header::Entry* Header::find(std::string_view name) const {
  const auto found = first_from(name);
  return found != entries_.end() && name_of(*found) == name ? &*found : nullptr;
}

std::vector<std::string_view> Header::names_starting(std::string_view prefix) const {
  std::vector<std::string_view> names;
  for (auto at = first_from(prefix); at != entries_.end() && name_of(*at).starts_with(prefix); ++at) {
    names.push_back(name_of(*at));
  }
  return names;
}

StoredTensor Header::at(std::string_view name, const MappedFile& file) const {
  const Entry* entry = find(name);
  if (entry == nullptr) {
    if (entries_.size() == 1) damaged(path_, "has no tensor named {}, only {}", name, name_of(entries_[0]));
    damaged(path_, "has no tensor named {}", name);
  }
  const auto shape = std::span(extents_).subspan(entry->shape_start, entry->num_dims);
  return {
      .path = path_,
      .name = name_of(*entry),
      .type = std::string_view(text_).substr(entry->name_start + entry->name_size, entry->type_size),
      .shape = {shape.begin(), shape.end()},
      .bytes = std::as_bytes(std::span(file.bytes())).subspan(data_start_ + entry->begin, entry->end - entry->begin)};
}

HostTensor read_tensor(const std::string& path, const std::string& name) {
  const MappedFile file(path);
  const Header header(path, file);
  const StoredTensor tensor = header.at(name, file);
  if (tensor.shape.size() > SHUNT_MAX_DIMS) {
    unsupported(path, "{} has {} dimensions; the limit is {}", name, tensor.shape.size(), SHUNT_MAX_DIMS);
  }
  return {tensor.shape, tensor.dtype(), {tensor.bytes.begin(), tensor.bytes.end()}};
}

void read_ids(const std::string& path, const std::string& name, int32_t* ids, int64_t count) {
  check_range(count, 0, kMaxBytes, "count");
  if (count > 0) check_pointer(ids, alignof(int32_t), "ids");
  const MappedFile file(path);
  const Header header(path, file);
  const StoredTensor tensor = header.at(name, file);
  require(size_in_bytes(tensor.shape, 1) == count, "{}: {} has shape {}, but the count of ids must be {}", path, name,
          to_string(tensor.shape), count);
  std::ranges::copy(tensor.to_ids(INT32_MAX), ids);
}

void write_tensor(const std::string& path, std::string_view name, const shunt_tensor_view& view) {
  require(name != "__metadata__", "name is __metadata__, which safetensors reserves");
  check_enum(view.dtype, kDtypeNames, "view.dtype");
  check_range(view.num_dims, 0, SHUNT_MAX_DIMS, "view.num_dims");
  if (view.num_dims > 0) check_pointer(view.shape, alignof(int64_t), "view.shape");
  const Shape shape(view.shape, view.shape + view.num_dims);
  for (const int64_t extent : shape) check_range(extent, 0, kMaxBytes, "an entry of view.shape");
  const int64_t bytes = size_in_bytes(shape, bytes_of(view.dtype));
  require(bytes <= kMaxBytes, "view.shape is {}; a tensor has at most {} bytes", to_string(shape), kMaxBytes);
  if (bytes > 0) check_pointer(view.data, 1, "view.data");

  std::string header = text(R"({{{}:{{"dtype":"{}","shape":{},"data_offsets":[0,{}]}}}})", Json::quote(name, "name"),
                            kFileDtypes[view.dtype], to_string(shape), bytes);
  header.resize(round_up(header.size(), sizeof(uint64_t)), ' ');  // keeps the data aligned
  const uint64_t length = header.size();
  replace_file(path, {{reinterpret_cast<const char*>(&length), sizeof length},
                      header,
                      {static_cast<const char*>(view.data), static_cast<size_t>(bytes)}});
}

}  // namespace shunt::checkpoint
