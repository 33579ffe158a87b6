#include "checkpoint/checkpoint.h"

#include <algorithm>

#include "checkpoint/files.h"
#include "checkpoint/json.h"

namespace shunt::checkpoint {
namespace {

// Only the name is judged, because the links of a hub cache rightly lead out of the folder.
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
    : folder_(model_folder(path)), config_(read_config(folder_)), listing_(folder_ + "/model.safetensors") {
  if (exists(listing_)) {
    map(listing_);
    return;
  }
  listing_ += ".index.json";
  if (!exists(listing_)) {
    if (exists(folder_ + "/pytorch_model.bin") || exists(folder_ + "/pytorch_model.bin.index.json")) {
      unsupported(folder_,
                  "holds pytorch_model.bin files, which are pickles; download or save the model as safetensors");
    }
    damaged(folder_, "holds neither model.safetensors nor model.safetensors.index.json");
  }
  read_index();
}

void Checkpoint::read_index() {
  const Json index = Json::parse(MappedFile(listing_).bytes(), listing_);
  index.at("weight_map").for_each_member([&](std::string_view tensor, const Json& shard) {
    auto known = shard_paths_.find(shard.string());
    if (known == shard_paths_.end()) {
      const std::string name(shard.string());
      if (!stays_inside(name)) damaged(listing_, "the shard name \"{}\" leaves the folder", name);
      known = shard_paths_.emplace(name, folder_ + "/" + name).first;
    }
    shard_of_.emplace_back(tensor, &known->second);
  });
  if (shard_of_.empty()) damaged(listing_, "weight_map is empty");
}

Checkpoint::Index::const_iterator Checkpoint::first_from(std::string_view tensor) const {
  return std::ranges::lower_bound(shard_of_, tensor, {}, [](const auto& each) { return std::string_view(each.first); });
}

const std::string* Checkpoint::path_of(std::string_view tensor) const {
  if (!is_sharded()) return &listing_;
  const auto found = first_from(tensor);
  return found != shard_of_.end() && found->first == tensor ? found->second : nullptr;
}

std::vector<std::string_view> Checkpoint::names_starting(std::string_view prefix) const {
  std::vector<std::string_view> names;
  for (auto at = first_from(prefix); at != shard_of_.end() && at->first.starts_with(prefix); ++at) {
    names.emplace_back(at->first);
  }
  return names;
}

MappedShard Checkpoint::map(const std::string& path) const {
  MappedFile file(path);
  // Ranks that load together ask for the same header at once. The first parses it while the others wait.
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<const Header>& header = headers_[path];
  if (header == nullptr || !header->describes(file)) header = std::make_shared<const Header>(path, file);
  return {std::move(file), header};
}

const MappedShard& TensorStore::open(const std::string& path) {
  const auto found = shards_.find(path);
  return found != shards_.end() ? found->second : shards_.emplace(path, checkpoint_.map(path)).first->second;
}

void TensorStore::release() const {
  for (const auto& [path, shard] : shards_) drop_pages(std::as_bytes(std::span(shard.file.bytes())));
}

bool TensorStore::has(std::string_view name) {
  const std::string* path = checkpoint_.path_of(name);
  return path != nullptr && (checkpoint_.is_sharded() || open(*path).header->has(name));
}

std::vector<std::string_view> TensorStore::names_starting(std::string_view prefix) {
  if (checkpoint_.is_sharded()) return checkpoint_.names_starting(prefix);
  return open(checkpoint_.listing()).header->names_starting(prefix);
}

const std::string& TensorStore::path_of(std::string_view name) {
  if (!has(name)) damaged(checkpoint_.listing(), "has no tensor named {}, which config.json calls for", name);
  return *checkpoint_.path_of(name);
}

StoredTensor TensorStore::at(std::string_view name) {
  const std::string& path = path_of(name);
  if (!shards_.contains(path) && !exists(path)) damaged(path, "is missing; this shard holds {}", name);
  const MappedShard& shard = open(path);
  StoredTensor tensor = shard.header->at(name, shard.file);
  read_.insert(tensor.name);
  return tensor;
}

StoredTensor TensorStore::at(std::string_view name, const Shape& shape) {
  StoredTensor tensor = at(name);
  if (tensor.shape != shape) {
    damaged(tensor.path, "{} has shape {}, but config.json implies {}", name, to_string(tensor.shape),
            to_string(shape));
  }
  return tensor;
}

}  // namespace shunt::checkpoint
