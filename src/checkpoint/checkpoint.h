// A Hugging Face folder: its config, and which file holds which tensor.
#pragma once

#include <map>
#include <string>
#include <unordered_map>

#include "checkpoint/config.h"
#include "checkpoint/safetensors.h"

namespace shunt::checkpoint {

// Never changes once made, so threads may share it. It keeps no file open.
struct Checkpoint {
  explicit Checkpoint(const std::string& path);

  std::string folder;
  ModelConfig config;
  std::string listing;                                    // the path of model.safetensors, or of the shards' index
  std::unordered_map<std::string, std::string> shard_of;  // empty for a single file
};

// The tensors of a checkpoint, for one thread. A shard is mapped when first needed, so the others need not be there.
class TensorStore {
 public:
  explicit TensorStore(const Checkpoint& checkpoint) : checkpoint_(checkpoint) {}

  bool has(const std::string& name);
  const StoredTensor& at(const std::string& name);
  // `shape` is what the config implies.
  const StoredTensor& at(const std::string& name, const Shape& shape);

 private:
  const SafetensorsFile& open(const std::string& path);

  const Checkpoint& checkpoint_;
  std::map<std::string, SafetensorsFile> files_;
};

}  // namespace shunt::checkpoint
