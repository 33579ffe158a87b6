// A Hugging Face folder: its config, and which file holds which tensor.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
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
  // Of the tensors that the index lists.
  std::vector<std::string_view> names_starting(std::string_view prefix) const;
  // Parses the header only if no thread has done so since the file last changed.
  MappedShard map(const std::string& path) const;

 private:
  using Index = std::vector<std::pair<std::string, const std::string*>>;

  void read_index();
  Index::const_iterator first_from(std::string_view tensor) const;

  std::string folder_;
  ModelConfig config_;
  std::string listing_;
  std::map<std::string, std::string, std::less<>> shard_paths_;  // by the shard's name
  Index shard_of_;                                               // each tensor and its shard's path, sorted
  mutable std::mutex mutex_;                                     // guards `headers_`
  mutable std::map<std::string, std::shared_ptr<const Header>> headers_;
};

// The tensors of a checkpoint, for one thread. A shard is mapped when first needed, so the others need not be there.
// A tensor is valid as long as the store.
class TensorStore {
 public:
  explicit TensorStore(const Checkpoint& checkpoint) : checkpoint_(checkpoint) {}

  // In a sharded checkpoint, these three ask the index and open no shard.
  bool has(std::string_view name);
  std::vector<std::string_view> names_starting(std::string_view prefix);
  const std::string& path_of(std::string_view name);

  StoredTensor at(std::string_view name);
  // `shape` is what the config implies.
  StoredTensor at(std::string_view name, const Shape& shape);
  // Whether `at` has returned the tensor.
  bool was_read(std::string_view name) const { return read_.contains(name); }
  // Takes every mapped shard out of the resident set. Several threads may do so while none uses the rest of the store.
  void release() const;

 private:
  const MappedShard& open(const std::string& path);

  const Checkpoint& checkpoint_;
  std::map<std::string, MappedShard> shards_;
  std::set<std::string_view> read_;
};

}  // namespace shunt::checkpoint
