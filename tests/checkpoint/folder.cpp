#include "checkpoint/folder.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <stdexcept>

#include "support/environment.h"

namespace shunt::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr std::string_view kNested = "text_config.";
constexpr std::array kTypes = {"BF16", "F16", "F32"};

std::string with_parents(const std::string& path) {
  fs::create_directories(fs::path(path).parent_path());
  return path;
}

}  // namespace

Table SavedTensor::table() const {
  const auto dtype = static_cast<shunt_dtype>(std::find(kTypes.begin(), kTypes.end(), type) - kTypes.begin());
  if (dtype == std::ssize(kTypes)) throw std::runtime_error(type + " is not a dtype");
  return from_bytes(bytes.data(), std::ssize(bytes) / bytes_of(dtype) / shape.back(), shape.back(), dtype);
}

SavedTensor SavedTensor::as(shunt_dtype dtype) const { return saved(table(), dtype, shape); }

SavedTensor SavedTensor::transposed() const {
  const int64_t rows = shape[1];
  const int64_t columns = shape[2];
  const int64_t size = std::ssize(bytes) / (shape[0] * rows * columns);
  SavedTensor result{type, {shape[0], columns, rows}, bytes};
  for (int64_t at = 0; at < shape[0] * rows * columns; ++at) {
    const int64_t within = at % (rows * columns);
    const int64_t to = at - within + within % columns * rows + within / columns;
    std::memcpy(&result.bytes[to * size], &bytes[at * size], size);
  }
  return result;
}

SavedTensor saved(const Table& values, shunt_dtype dtype, const std::vector<int64_t>& shape) {
  return {kTypes[dtype], shape.empty() ? std::vector{values.rows, values.columns} : shape, to_bytes(values, dtype)};
}

std::string sample_folder(const std::string& name) { return data_folder() + "/checkpoints/" + name; }

std::string read_file(const std::string& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path);
  std::ostringstream content;
  content << file.rdbuf();
  return content.str();
}

SavedTensors read_tensors(const std::string& path) {
  const std::string file = read_file(path);
  uint64_t length = 0;
  std::memcpy(&length, file.data(), sizeof length);
  const json header = json::parse(file.substr(sizeof length, length));
  const char* data = file.data() + sizeof length + length;
  SavedTensors tensors;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    const std::vector<size_t> offsets = entry["data_offsets"];
    tensors[name] = {entry["dtype"], entry["shape"], Bytes(data + offsets[0], data + offsets[1])};
  }
  return tensors;
}

std::string serialize(const SavedTensors& tensors, int misalignment) {
  json entries = json::object();
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    entries[name] = {{"dtype", tensor.type},
                     {"shape", tensor.shape},
                     {"data_offsets", {data.size(), data.size() + tensor.bytes.size()}}};
    data.append(reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size());
  }
  std::string header = entries.dump();
  header.resize((header.size() + 7) / 8 * 8 + misalignment, ' ');
  return with_header(header, data);
}

std::string with_header(const std::string& header, const std::string& data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

std::string replace_all(std::string text, const std::string& from, const std::string& to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size())) {
    text.replace(at, from.size(), to);
  }
  return text;
}

SavedTensors renamed(const SavedTensors& tensors, const std::string& from, const std::string& to) {
  SavedTensors result;
  for (const auto& [name, tensor] : tensors) result[replace_all(name, from, to)] = tensor;
  return result;
}

void stack_experts(SavedTensors& tensors, const std::string& name, const std::vector<std::string>& parts) {
  const std::string experts = "model.layers.0.mlp.experts.";
  SavedTensor& stacked = tensors[experts + name];
  for (int64_t expert = 0; tensors.contains(experts + std::to_string(expert) + "." + parts[0]); ++expert) {
    for (const std::string& part : parts) {
      const SavedTensor matrix = tensors.extract(experts + std::to_string(expert) + "." + part).mapped();
      stacked.type = matrix.type;
      stacked.shape = {expert + 1, std::ssize(parts) * matrix.shape[0], matrix.shape[1]};
      stacked.bytes.insert(stacked.bytes.end(), matrix.bytes.begin(), matrix.bytes.end());
    }
  }
}

Folder::Folder(const std::string& sample) : path_(fs::canonical(fs::temp_directory_path()) / "shunt-test-XXXXXX") {
  if (::mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot make " + path_);
  if (sample.empty()) return;
  for (const char* name : {"config.json", "hf_quant_config.json", "model.safetensors"}) {
    const std::string source = sample_folder(sample) + "/" + name;
    if (fs::exists(source)) write(name, read_file(source));
  }
}

Folder::~Folder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::vector<std::string> Folder::list() const {
  std::vector<std::string> names;
  for (const auto& entry : fs::recursive_directory_iterator(path_))
    names.push_back(entry.path().lexically_relative(path_));
  std::sort(names.begin(), names.end());
  return names;
}

void Folder::write(const std::string& name, const std::string& content) const {
  std::ofstream(with_parents(path(name)), std::ios::binary) << content;
}

void Folder::move(const std::string& name, const std::string& new_name) const {
  fs::rename(path(name), with_parents(path(new_name)));
}

void Folder::link(const std::string& name, const std::string& target) const {
  fs::create_symlink(target, with_parents(path(name)));
}

void Folder::remove(const std::string& name) const { fs::remove(path(name)); }

void Folder::replace(const std::string& name, const std::string& from, const std::string& to) const {
  const std::string content = read(name);
  if (content.find(from) == std::string::npos) throw std::runtime_error(name + " does not hold " + from);
  write(name, replace_all(content, from, to));
}

void Folder::configure(const std::string& key, const std::string& value) const {
  json config = json::parse(read("config.json"));
  const bool is_nested = key.starts_with(kNested);
  json& object = is_nested ? config["text_config"] : config;
  const std::string name = key.substr(is_nested ? kNested.size() : 0);
  object.erase(name);
  if (!value.empty()) object[name] = "@";
  write("config.json", replace_all(config.dump(2), "\"@\"", value));
}

void Folder::change_tensors(const std::function<void(SavedTensors&)>& change) const {
  SavedTensors all = tensors();
  change(all);
  save(all);
}

void Folder::shard(int count) const {
  const SavedTensors all = tensors();
  std::map<std::string, SavedTensors> shards;
  json index;
  size_t position = 0;
  for (const auto& [name, tensor] : all) {
    const std::string file = "shard-" + std::to_string(position++ * count / all.size()) + ".safetensors";
    shards[file][name] = tensor;
    index["weight_map"][name] = file;
  }
  for (const auto& [file, part] : shards) write(file, serialize(part));
  write("model.safetensors.index.json", index.dump(2));
  remove("model.safetensors");
}

}  // namespace shunt::test
