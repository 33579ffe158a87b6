#include "checkpoint/stored_layer.h"

#include <algorithm>
#include <array>

#include "checkpoint/files.h"
#include "checkpoint/storages.h"

namespace shunt::checkpoint {

// Gate and up in one tensor, with gate's rows first unless the family interleaves them.
struct StoredLayer::FusedNames {
  const char* gate_up;
  const char* down;
};

namespace {

// These lists hold the names under which the families are published, and those under which transformers 5 saves them.
// A model saved without its head lacks a "model.".
constexpr std::array kModels = {"model.", "", "model.language_model.", "language_model.model.", "language_model."};
constexpr std::array kBlocks = {"mlp.", "block_sparse_moe.", "feed_forward."};
constexpr std::array kRouters = {"gate.", "router.", "router.layer.", "router.gate."};
constexpr std::array kChoiceBiases = {"gate.e_score_correction_bias",
                                      "router.e_score_correction_bias",
                                      "e_score_correction_bias",
                                      "experts.e_score_correction_bias",
                                      "moe_statics.e_score_correction_bias",
                                      "gate.moe_statics.e_score_correction_bias",
                                      "expert_bias"};
constexpr std::array kSharedModules = {"shared_experts.", "shared_expert.", "shared_mlp."};

// Static scales of the activations, which the layer finds for itself, and a restatement of a packed tensor's shape.
constexpr std::array kNeedlessEndings = {"input_scale", "input_global_scale", "activation_scale", "weight_shape"};

}  // namespace

StoredLayer::StoredLayer(const Checkpoint& checkpoint, int layer)
    : config_(checkpoint.config()), moe_(config_.moe), tensors_(checkpoint) {
  // Prediction (MTP) layers lie past those that the config counts, so only their tensors tell of them.
  const bool is_counted = layer >= 0 && layer < config_.num_layers();
  require(!is_counted || config_.is_moe_layer[layer],
          "layer is {}, which {} makes a dense layer; the first with experts is {}", layer, config_.path,
          config_.first_moe_layer());
  const std::optional<std::string> router = find_block(layer);
  require(is_counted || router.has_value(), "layer is {}, but {} has layers 0 to {}", layer, config_.path,
          config_.num_layers() - 1);
  if (!router) {
    const bool is_dense = std::ranges::any_of(kModels, [&](const char* model) {
      return tensors_.has(text("{}layers.{}.mlp.down_proj.weight", model, layer));
    });
    damaged(checkpoint.listing(), "{} for layer {}, which config.json makes an MoE layer",
            is_dense ? "has a dense MLP" : "has no router", layer);
  }

  fused_ = fused_names(block_);
  router_ = find_router(*router);
  shared_ = find_shared_experts();
  for (const std::string_view name : tensors_.names_starting(block_)) {
    if (!is_of_routed_expert(name)) check_read(name);
  }
  for (const char* module : kSharedModules) check_all_read(layer_ + module);
}

// Sets `layer_` and `block_` from where the layer's router is, and returns the router's module.
std::optional<std::string> StoredLayer::find_block(int layer) {
  for (const char* model : kModels) {
    layer_ = text("{}layers.{}.", model, layer);
    for (const char* block : kBlocks) {
      block_ = layer_ + block;
      for (const char* router : kRouters) {
        if (tensors_.has(block_ + router + "weight")) return block_ + router;
      }
    }
  }
  return std::nullopt;
}

Grid StoredLayer::floats(const std::string& name, const Shape& shape, int64_t rows, int64_t columns) {
  const StoredTensor tensor = tensors_.at(name, shape);
  return Grid::within(tensor.bytes, static_cast<Element>(tensor.dtype()), rows, columns);
}

StoredRouter StoredLayer::find_router(const std::string& module) {
  const int64_t experts = moe_.num_experts;
  StoredRouter router{floats(module + "weight", {experts, moe_.hidden}, experts, moe_.hidden)};
  if (config_.family->has_biases) router.logit_bias = floats(module + "bias", {experts}, 1, experts);
  if (config_.has_choice_bias) {
    const auto* found =
        std::ranges::find_if(kChoiceBiases, [&](const char* name) { return tensors_.has(block_ + name); });
    const std::string name = found != kChoiceBiases.end() ? block_ + *found : module + "e_score_correction_bias";
    const bool is_matrix = tensors_.at(name).shape.size() == 2;
    router.choice_bias = floats(name, is_matrix ? Shape{1, experts} : Shape{experts}, 1, experts);
  }
  return router;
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
      const std::string module = parent + name;
      if (tensors_.names_starting(module).empty()) continue;
      const FusedNames* fused = fused_names(module);
      if (fused != nullptr) return fused_matrices(module, *fused, moe_.shared_intermediate, {});
      return separate_matrices(module, moe_.shared_intermediate);
    }
  }
  return separate_matrices(block_ + kSharedModules[0], moe_.shared_intermediate);  // names the tensor that is missing
}

StoredExpert StoredLayer::expert(int index) {
  if (fused_ != nullptr) return fused_matrices(block_, *fused_, moe_.intermediate, index);
  return separate_matrices(text("{}experts.{}.", block_, index), moe_.intermediate);
}

StoredExpert StoredLayer::separate_matrices(const std::string& module, int64_t width) {
  const bool is_numbered = !tensors_.names_starting(module + "w1.").empty();
  const auto matrix = [&](const char* name, int64_t n, int64_t k) {
    return find_matrix(tensors_, config_, {module + name + ".weight", n, k});
  };
  const StoredExpert expert{matrix(is_numbered ? "w1" : "gate_proj", width, moe_.hidden),
                            matrix(is_numbered ? "w3" : "up_proj", width, moe_.hidden),
                            matrix(is_numbered ? "w2" : "down_proj", moe_.hidden, width)};
  check_all_read(module);
  return expert;
}

const StoredLayer::FusedNames* StoredLayer::fused_names(const std::string& module) {
  static constexpr auto kKnown = std::to_array<FusedNames>({
      {"experts.gate_up_proj", "experts.down_proj"},
      {"input_linear.weight", "output_linear.weight"},
      {"gate_up_proj.weight", "down_proj.weight"},
  });
  for (const FusedNames& names : kKnown) {
    if (!tensors_.names_starting(module + names.gate_up).empty()) return &names;
  }
  return nullptr;
}

StoredExpert StoredLayer::fused_matrices(const std::string& module, const FusedNames& names, int64_t width,
                                         std::optional<int64_t> expert) {
  const std::string gate_up = module + names.gate_up;
  const std::string down = module + names.down;
  const int64_t hidden = moe_.hidden;
  // Either matrix alone may be square, but never both, so the two shapes tell whether they are transposed.
  const auto is_stacked_as = [&](const std::string& name, int64_t rows, int64_t columns) {
    return tensors_.has(name) && tensors_.at(name).shape == Shape{moe_.num_experts, rows, columns};
  };
  const bool is_interleaved = config_.family->is_interleaved;
  const bool is_transposed =
      is_interleaved || (is_stacked_as(gate_up, hidden, 2 * width) && is_stacked_as(down, width, hidden));

  const StoredMatrix both = find_matrix(tensors_, config_, {gate_up, 2 * width, hidden, expert, is_transposed});
  const int64_t first_up = is_interleaved ? 1 : width;
  const int64_t step = is_interleaved ? 2 : 1;
  if (!both.can_select_rows(first_up, step)) {
    unsupported(*both.path, "{} has {} gate rows and a scale for every {} rows, so a block would span gate and up",
                gate_up, width, both.scale_rows);
  }
  const StoredExpert found{both.select_rows(0, width, step), both.select_rows(first_up, width, step),
                           find_matrix(tensors_, config_, {down, hidden, width, expert, is_transposed}),
                           is_interleaved ? std::optional(both) : std::nullopt};
  check_all_read(gate_up);
  check_all_read(down);
  return found;
}

// Such tensors are checked when their expert is asked for.
bool StoredLayer::is_of_routed_expert(std::string_view name) const {
  name.remove_prefix(block_.size());
  if (fused_ != nullptr) return name.starts_with(fused_->gate_up) || name.starts_with(fused_->down);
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

shunt_moe_desc describe_layer(const Checkpoint& checkpoint, int layer) {
  StoredLayer stored(checkpoint, layer);
  shunt_moe_desc desc = checkpoint.config().moe;
  desc.format = stored.first_matrix().format.id;
  for (int index = 1; index < desc.num_experts; ++index) stored.expert(index);
  check_widths(checkpoint.config(), {desc.format});
  return desc;
}

}  // namespace shunt::checkpoint
