// Scratch folders, and checkpoints taken apart and saved again in other ways.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "support/numbers.h"

namespace shunt::test {

struct SavedTensor {
  std::string type;
  std::vector<int64_t> shape;
  Bytes bytes;

  // Of a BF16, F16 or F32 tensor, whose last dimension gives the columns.
  Table table() const;
  SavedTensor as(shunt_dtype dtype) const;
  // Swaps the last two of three dimensions.
  SavedTensor transposed() const;
};

using SavedTensors = std::map<std::string, SavedTensor>;

SavedTensor saved(const Table& values, shunt_dtype dtype, const std::vector<int64_t>& shape = {});

// A folder of tests/data/checkpoints.
std::string sample_folder(const std::string& name);

std::string read_file(const std::string& path);
SavedTensors read_tensors(const std::string& path);
// A safetensors file's bytes. With `misalignment`, the data starts that far past a multiple of 8.
std::string serialize(const SavedTensors& tensors, int misalignment = 0);
std::string with_header(const std::string& header, const std::string& data = {});
std::string replace_all(std::string text, const std::string& from, const std::string& to);
SavedTensors renamed(const SavedTensors& tensors, const std::string& from, const std::string& to);
// Moves the `parts` of every expert in model.layers.0.mlp into one tensor [experts, rows of all parts, columns].
void stack_experts(SavedTensors& tensors, const std::string& name, const std::vector<std::string>& parts);

// The folder is removed with all that it holds. Names are relative to it.
class Folder {
 public:
  // With `sample`, it starts as a copy of that one's config and weights.
  explicit Folder(const std::string& sample = {});
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  const std::string& path() const { return path_; }
  std::string path(const std::string& name) const { return path_ + "/" + name; }
  std::vector<std::string> list() const;

  std::string read(const std::string& name) const { return read_file(path(name)); }
  // These three make missing folders on the way.
  void write(const std::string& name, const std::string& content) const;
  void move(const std::string& name, const std::string& new_name) const;
  void link(const std::string& name, const std::string& target) const;
  void remove(const std::string& name) const;
  void replace(const std::string& name, const std::string& from, const std::string& to) const;

  // Sets a key of config.json to `value`, which need not be valid JSON. An empty value removes the key. The key may
  // start with "text_config.".
  void configure(const std::string& key, const std::string& value) const;
  SavedTensors tensors() const { return read_tensors(path("model.safetensors")); }
  void save(const SavedTensors& tensors) const { write("model.safetensors", serialize(tensors)); }
  void change_tensors(const std::function<void(SavedTensors&)>& change) const;
  // Deals the tensors out, in the order of their names, to shard-0.safetensors and so on.
  void shard(int count) const;

 private:
  std::string path_;
};

}  // namespace shunt::test
