// A Hugging Face folder: its config, and which file holds which tensor.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/safetensors.h"

namespace shunt::checkpoint {

// One safetensors file, mapped. Its header is shared with every other mapping of that file.
struct MappedShard {
  MappedFile file;
  std::shared_ptr<const Header> header;
};

// Threads may share a checkpoint. It keeps no file open, but it keeps each header that it has parsed.
class Checkpoint {
 public:
  explicit Checkpoint(const std::string& path);

  const ModelConfig& config() const { return config_; }
  // The path of model.safetensors, or of the shards' index.
  const std::string& listing() const { return listing_; }
  bool is_sharded() const { return !shard_of_.empty(); }
  // The path of the only file that can hold `tensor`. Null if the index does not list it.
  const std::string* path_of(std::string_view tensor) const;
  // Parses the header only if no thread has done so since the file last changed.
  MappedShard map(const std::string& path) const;

 private:
  void read_index();

  std::string folder_;
  ModelConfig config_;
  std::string listing_;
  std::map<std::string, std::string, std::less<>> shard_paths_;       // by the shard's name
  std::vector<std::pair<std::string, const std::string*>> shard_of_;  // each tensor and its shard's path, sorted
  mutable std::mutex mutex_;                                          // guards `headers_`
  mutable std::map<std::string, std::shared_ptr<const Header>> headers_;
};

// The tensors of a checkpoint, for one thread. A shard is mapped when first needed, so the others need not be there.
// A tensor is valid as long as the store.
class TensorStore {
 public:
  explicit TensorStore(const Checkpoint& checkpoint) : checkpoint_(checkpoint) {}

  bool has(std::string_view name);
  StoredTensor at(std::string_view name);
  // `shape` is what the config implies.
  StoredTensor at(std::string_view name, const Shape& shape);

 private:
  const MappedShard& open(const std::string& path);

  const Checkpoint& checkpoint_;
  std::map<std::string, MappedShard> shards_;
};

}  // namespace shunt::checkpoint
