#include "checkpoint/stored_layer.h"

#include <algorithm>
#include <array>
#include <utility>

#include "checkpoint/files.h"
#include "checkpoint/storages.h"

namespace shunt::checkpoint {

// With no `gate`, `up` holds gate's rows too: before its own, unless the family interleaves them.
struct ExpertNames {
  const char* gate;
  const char* up;
  const char* down;
};

namespace {

// These lists hold the names under which the families are published, and those under which transformers 5 saves them.
// A model saved without its head lacks a "model.". Gemma's block has no module of its own.
constexpr std::array kModels = {"model.",          "",         "model.language_model.", "language_model.model.",
                                "language_model.", "backbone."};
constexpr std::array kPredictors = {"mtp.layers.", "mtp.", "model.mtp.layers."};  // these count from 0 again
constexpr std::array kBlocks = {"mlp.", "block_sparse_moe.", "feed_forward.", "ffn.", "mixer.", "moe.", ""};
constexpr std::array kRouters = {"gate.",        "router.",      "router.layer.",
                                 "router.gate.", "router.proj.", "router.classifier."};
constexpr std::array kChoiceBiases = {"gate.e_score_correction_bias",
                                      "router.e_score_correction_bias",
                                      "e_score_correction_bias",
                                      "experts.e_score_correction_bias",
                                      "moe_statics.e_score_correction_bias",
                                      "gate.moe_statics.e_score_correction_bias",
                                      "expert_bias",
                                      "gate.expert_bias",
                                      "router_bias",
                                      "gate.bias"};
constexpr std::array kSharedModules = {"shared_experts.", "shared_expert.", "shared_mlp.", "share_expert."};
constexpr std::array kLatentIns = {"fc1_latent_proj.", "routed_expert_down_proj."};
constexpr std::array kLatentOuts = {"fc2_latent_proj.", "routed_expert_up_proj."};

// The matrices of one expert, within its module.
constexpr auto kOwnNames = std::to_array<ExpertNames>({
    {"gate_proj.weight", "up_proj.weight", "down_proj.weight"},
    {"w1.weight", "w3.weight", "w2.weight"},
    {nullptr, "input_linear.weight", "output_linear.weight"},
    {nullptr, "gate_up_proj.weight", "down_proj.weight"},
});
// Those that are stacked over all routed experts, within the block.
constexpr auto kStackedNames = std::to_array<ExpertNames>({
    {nullptr, "experts.gate_up_proj", "experts.down_proj"},
    {nullptr, "input_linear.weight", "output_linear.weight"},
    {nullptr, "gate_up_proj.weight", "down_proj.weight"},
    {"experts.gate_proj", "experts.up_proj", "experts.down_proj"},
    {"gate_proj.weight", "up_proj.weight", "down_proj.weight"},
});

// Static scales of the activations, which the layer finds for itself; a restatement of a packed tensor's shape; and a
// choice bias for image tokens, which the layer cannot tell from text.
constexpr std::array kNeedlessEndings = {"input_scale", "input_global_scale", "activation_scale", "weight_shape",
                                         "gate.bias_vl"};

// What all the tensors of a matrix start with, whatever its storage.
std::string_view stem_of(std::string_view name) {
  constexpr std::string_view kWeight = "weight";
  return name.ends_with(kWeight) ? name.substr(0, name.size() - kWeight.size()) : name;
}

}  // namespace

std::vector<StoredMatrix> StoredExpert::matrices() const {
  return gate ? std::vector{*gate, up, down} : std::vector{up, down};
}

std::vector<StoredMatrix> StoredShared::matrices() const {
  std::vector<StoredMatrix> all = experts ? experts->matrices() : std::vector<StoredMatrix>();
  if (latent_in && latent_out) all.insert(all.end(), {*latent_in, *latent_out});
  return all;
}

StoredLayer::StoredLayer(const Checkpoint& checkpoint, int layer)
    : config_(checkpoint.config()), moe_(config_.describe(layer)), tensors_(checkpoint) {
  require(config_.kind_of(layer) != LayerKind::kDense,
          "layer is {}, which {} makes a dense layer; the first with experts is {}", layer, config_.path,
          config_.first_moe_layer());
  // Prediction (MTP) layers lie past those that the config counts, so only their tensors tell of them.
  const std::optional<std::string> router = find_block(layer);
  require((layer >= 0 && layer < config_.num_layers()) || router.has_value(), "layer is {}, but {} has layers 0 to {}",
          layer, config_.path, config_.num_layers() - 1);
  if (!router) {
    const bool is_dense = std::ranges::any_of(kModels, [&](const char* model) {
      return tensors_.has(text("{}layers.{}.mlp.down_proj.weight", model, layer));
    });
    damaged(checkpoint.listing(), "{} for layer {}, which config.json makes an MoE layer",
            is_dense ? "has a dense MLP" : "has no router", layer);
  }

  stacked_ = names_in(block_, kStackedNames);
  find_router(*router, config_.kind_of(layer) == LayerKind::kHashed);
  shared_.experts = find_shared_experts();
  if (moe_.has_shared_score != 0) shared_.score = floats(block_ + "shared_expert_gate.weight", {1, moe_.hidden});
  if (moe_.latent > 0) find_latent();

  const bool has_module = block_ != layer_;
  for (const std::string_view name : tensors_.names_starting(has_module ? block_ : block_ + "experts.")) {
    if (!is_of_routed_expert(name)) check_read(name);
  }
  if (!has_module) check_all_read(block_ + "router.");
  for (const char* module : kSharedModules) check_all_read(layer_ + module);
}

// Sets `layer_` and `block_` from where the layer's router is, and returns the router's module.
std::optional<std::string> StoredLayer::find_block(int layer) {
  std::vector<std::string> layers;
  layers.reserve(kModels.size() + kPredictors.size());
  for (const char* model : kModels) layers.push_back(text("{}layers.{}.", model, layer));
  if (layer >= config_.num_layers()) {
    for (const char* predictor : kPredictors) layers.push_back(text("{}{}.", predictor, layer - config_.num_layers()));
  }
  for (const std::string& prefix : layers) {
    layer_ = prefix;
    for (const char* block : kBlocks) {
      block_ = layer_ + block;
      for (const char* router : kRouters) {
        if (tensors_.has(block_ + router + "weight")) return block_ + router;
      }
    }
  }
  return std::nullopt;
}

// If no tensor starts with any of `names`, it returns the first, so that the refusal names what is missing.
std::string StoredLayer::first_in_block(std::span<const char* const> names) {
  for (const char* name : names) {
    if (!tensors_.names_starting(block_ + name).empty()) return block_ + name;
  }
  return block_ + names[0];
}

// A vector comes back as one row.
Grid StoredLayer::floats(const std::string& name, const Shape& shape) {
  const StoredTensor tensor = tensors_.at(name, shape);
  return Grid::within(tensor.bytes, static_cast<Element>(tensor.dtype()), shape.size() > 1 ? shape[0] : 1,
                      shape.back());
}

StoredMatrix StoredLayer::matrix(MatrixPlace place) { return find_matrix({tensors_, std::move(place)}, config_); }

void StoredLayer::find_router(const std::string& module, bool is_hashed) {
  const int64_t choices = moe_.num_experts + moe_.num_identity_experts;
  router_.matrix = floats(module + "weight", {choices, moe_.hidden});
  if (config_.family->has_biases) router_.logit_bias = floats(module + "bias", {choices});
  if (moe_.has_router_norm != 0) router_.norm = floats(block_ + "router.scale", {moe_.hidden});
  if (config_.family->routing.has_expert_scales) {
    router_.expert_scales = floats(block_ + "router.per_expert_scale", {choices});
  }
  if (is_hashed) {
    find_id_table(module + "tid2eid");
  } else if (config_.has_choice_bias) {
    const std::string name = first_in_block(kChoiceBiases);
    const bool is_matrix = tensors_.at(name).shape.size() == 2;
    router_.choice_bias = floats(name, is_matrix ? Shape{1, choices} : Shape{choices});
  }
}

void StoredLayer::find_id_table(const std::string& name) {
  const Shape shape = tensors_.at(name).shape;
  const int64_t vocabulary = shape.empty() ? 1 : larger<int64_t>(shape[0], 1);
  router_.id_table.emplace(tensors_.at(name, {vocabulary, moe_.top_k}));
  router_.id_table->check_holds_ids();
}

void StoredLayer::find_latent() {
  shared_.latent_in = matrix({first_in_block(kLatentIns) + "weight", moe_.latent, moe_.hidden});
  shared_.latent_out = matrix({first_in_block(kLatentOuts) + "weight", moe_.hidden, moe_.latent});
  if (moe_.has_latent_norm != 0) shared_.latent_norm = floats(block_ + "routed_expert_norm.weight", {moe_.latent});
}

std::optional<StoredExpert> StoredLayer::find_shared_experts() {
  if (moe_.shared_intermediate == 0) {
    // Shared experts that the config denies are refused as having the wrong shape, even in a lenient checkpoint.
    const std::string denied = block_ + "shared_experts.up_proj.weight";
    if (tensors_.has(denied)) tensors_.at(denied, {0, moe_.hidden});
    return std::nullopt;
  }
  for (const std::string& parent : {block_, layer_}) {
    for (const char* name : kSharedModules) {
      if (tensors_.names_starting(parent + name).empty()) continue;
      return unstacked_expert({parent + name, moe_.hidden, moe_.shared_intermediate});
    }
  }
  // This names what is missing.
  return unstacked_expert({block_ + kSharedModules[0], moe_.hidden, moe_.shared_intermediate});
}

StoredExpert StoredLayer::expert(int index) {
  const int64_t input_width = moe_.latent > 0 ? moe_.latent : moe_.hidden;
  if (stacked_ == nullptr) {
    return unstacked_expert({text("{}experts.{}.", block_, index), input_width, moe_.intermediate});
  }
  const StoredExpert found =
      find_expert({block_, input_width, moe_.intermediate, {index, moe_.num_experts}}, *stacked_);
  for (const char* name : {stacked_->gate, stacked_->up, stacked_->down}) {
    if (name != nullptr) check_all_read(std::string(block_).append(stem_of(name)));
  }
  return found;
}

const ExpertNames* StoredLayer::names_in(const std::string& module, std::span<const ExpertNames> known) {
  for (const ExpertNames& names : known) {
    if (!tensors_.names_starting(std::string(module).append(stem_of(names.up))).empty()) return &names;
  }
  return nullptr;
}

StoredExpert StoredLayer::unstacked_expert(const ExpertPlace& place) {
  const ExpertNames* names = names_in(place.module, kOwnNames);
  const StoredExpert found = find_expert(place, names != nullptr ? *names : kOwnNames[0]);
  check_all_read(place.module);
  return found;
}

StoredExpert StoredLayer::find_expert(const ExpertPlace& place, const ExpertNames& names) {
  const bool has_gate = moe_.activation != SHUNT_ACTIVATION_RELU2;
  if (has_gate && names.gate == nullptr) return fused_expert(place, names);
  const auto widening = [&](const char* name) {
    return matrix({place.module + name, place.width, place.input_width, place.stacking});
  };
  return {has_gate ? std::optional(widening(names.gate)) : std::nullopt, widening(names.up),
          matrix({place.module + names.down, place.input_width, place.width, place.stacking})};
}

StoredExpert StoredLayer::fused_expert(const ExpertPlace& place, const ExpertNames& names) {
  const std::string gate_up = place.module + names.up;
  const std::string down = place.module + names.down;
  const int64_t input = place.input_width;
  const int64_t width = place.width;
  // Either matrix alone may be square, but never both, so the two shapes tell whether they are transposed.
  const auto is_stacked_as = [&](const std::string& name, int64_t rows, int64_t columns) {
    return tensors_.has(name) && tensors_.at(name).shape == Shape{moe_.num_experts, rows, columns};
  };
  const bool is_interleaved = config_.family->is_interleaved;
  const bool is_transposed =
      is_interleaved || (is_stacked_as(gate_up, input, 2 * width) && is_stacked_as(down, width, input));

  const StoredMatrix both = matrix({gate_up, 2 * width, input, place.stacking, is_transposed});
  const int64_t first_up = is_interleaved ? 1 : width;
  const int64_t step = is_interleaved ? 2 : 1;
  if (!both.can_select_rows(first_up, step)) {
    unsupported(*both.path, "{} has {} gate rows, and its blocks of rows would span gate and up", gate_up, width);
  }
  return {both.select_rows(0, width, step), both.select_rows(first_up, width, step),
          matrix({down, input, width, place.stacking, is_transposed}),
          is_interleaved ? std::optional(both) : std::nullopt};
}

// Such tensors are checked when their expert is asked for.
bool StoredLayer::is_of_routed_expert(std::string_view name) const {
  name.remove_prefix(block_.size());
  if (stacked_ != nullptr) {
    return std::ranges::any_of(std::array{stacked_->gate, stacked_->up, stacked_->down},
                               [&](const char* each) { return each != nullptr && name.starts_with(stem_of(each)); });
  }
  constexpr std::string_view kExperts = "experts.";
  return name.starts_with(kExperts) && name.find_first_of("0123456789") == kExperts.size();
}

// A tensor of the block that nothing has read stands for a feature that the result would lack.
void StoredLayer::check_read(std::string_view name) {
  if (config_.is_lenient || tensors_.was_read(name)) return;
  if (std::ranges::any_of(kNeedlessEndings, [&](const char* ending) { return name.ends_with(ending); })) return;
  unsupported(tensors_.path_of(name), "holds {}, which is not known for {}, and may change the MoE block", name,
              config_.model_type);
}

void StoredLayer::check_all_read(const std::string& prefix) {
  for (const std::string_view name : tensors_.names_starting(prefix)) check_read(name);
}

}  // namespace shunt::checkpoint
