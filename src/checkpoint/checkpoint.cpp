#include "checkpoint/checkpoint.h"

#include "checkpoint/files.h"
#include "checkpoint/json.h"

namespace shunt::checkpoint {
namespace {

// Judged by the name alone: the links of a hub cache rightly lead out of the folder.
bool stays_inside(const std::string& name) {
  return !name.empty() && name[0] != '/' && name.find('\0') == std::string::npos &&
         ("/" + name + "/").find("/../") == std::string::npos;
}

// A hub cache keeps a model in snapshots/REVISION, and the current revision in refs/main.
std::string model_folder(const std::string& path) {
  std::string folder = resolve_folder(path);
  const std::string reference = folder + "/refs/main";
  if (exists(folder + "/config.json") || !exists(reference)) return folder;
  const MappedFile file(reference);
  const std::string revision(file.bytes().substr(0, file.bytes().find_first_not_of("0123456789abcdef")));
  if (revision.empty()) damaged(reference, "does not name a revision");
  return resolve_folder(folder + "/snapshots/" + revision);
}

}  // namespace

Checkpoint::Checkpoint(const std::string& path)
    : folder(model_folder(path)), config(read_config(folder + "/config.json")), listing(folder + "/model.safetensors") {
  if (exists(listing)) {
    const SafetensorsFile checked(listing);
    return;
  }
  listing += ".index.json";
  if (!exists(listing)) {
    if (exists(folder + "/pytorch_model.bin") || exists(folder + "/pytorch_model.bin.index.json")) {
      unsupported(folder,
                  "holds pytorch_model.bin files, which are pickles; download or save the model as safetensors");
    }
    damaged(folder, "holds neither model.safetensors nor model.safetensors.index.json");
  }
  const Json index = Json::parse(MappedFile(listing).bytes(), listing);
  index.at("weight_map").for_each_member([&](const std::string& tensor, const Json& shard) {
    if (!stays_inside(shard.string())) damaged(listing, "the shard name \"{}\" leaves the folder", shard.string());
    shard_of.emplace(tensor, shard.string());
  });
  if (shard_of.empty()) damaged(listing, "weight_map is empty");
}

const SafetensorsFile& TensorStore::open(const std::string& path) {
  return files_.try_emplace(path, path).first->second;
}

bool TensorStore::has(const std::string& name) {
  if (checkpoint_.shard_of.empty()) return open(checkpoint_.listing).find(name) != nullptr;
  return checkpoint_.shard_of.contains(name);
}

const StoredTensor& TensorStore::at(const std::string& name) {
  if (!has(name)) damaged(checkpoint_.listing, "has no tensor named {}, which config.json calls for", name);
  if (checkpoint_.shard_of.empty()) return open(checkpoint_.listing).at(name);
  const std::string shard = checkpoint_.folder + "/" + checkpoint_.shard_of.at(name);
  if (!files_.contains(shard) && !exists(shard)) damaged(shard, "is missing; this shard holds {}", name);
  return open(shard).at(name);
}

const StoredTensor& TensorStore::at(const std::string& name, const Shape& shape) {
  const StoredTensor& tensor = at(name);
  if (tensor.shape != shape) {
    damaged(tensor.path, "{} has shape {}, but config.json implies {}", name, to_string(tensor.shape),
            to_string(shape));
  }
  return tensor;
}

}  // namespace shunt::checkpoint
