#include "checkpoint/stored_layer.h"

#include <array>

#include "checkpoint/files.h"

namespace shunt::checkpoint {

// An expert's matrices lie apart, in experts.N, or stacked over all experts with gate's rows before up's.
struct StoredLayer::Names {
  const char* module;
  const char* router;
  const char* stacked_gate_up = "experts.gate_up_proj";
  const char* stacked_down = "experts.down_proj";
};

StoredLayer::StoredLayer(const Checkpoint& checkpoint, int layer)
    : config_(checkpoint.config()), moe_(config_.moe), tensors_(checkpoint) {
  // As the families are published, and as transformers 5 holds them in memory and can save them.
  static constexpr std::array<Names, 5> kKnown = {{
      {"mlp", "gate"},
      {"mlp", "router"},
      {"block_sparse_moe", "gate"},
      {"block_sparse_moe", "router"},
      {"block_sparse_moe", "router.layer", "input_linear.weight", "output_linear.weight"},
  }};
  config_.check_moe_layer(layer);
  for (const char* model : {"model.", ""}) {  // a model saved without its head has no prefix
    for (const Names& names : kKnown) {
      module_ = text("{}layers.{}.{}.", model, layer, names.module);
      if (!tensors_.has(module_ + names.router + ".weight")) continue;
      names_ = &names;
      return;
    }
  }
  const bool is_dense = tensors_.has(text("model.layers.{}.mlp.down_proj.weight", layer));
  damaged(checkpoint.listing(), "{} for layer {}, which config.json makes an MoE layer",
          is_dense ? "has a dense MLP" : "has no router", layer);
}

Grid StoredLayer::floats(const std::string& name, const Shape& shape, int64_t rows, int64_t columns, int64_t index) {
  const StoredTensor tensor = tensors_.at(name, shape);
  return Grid::within(tensor, static_cast<Element>(tensor.dtype()), rows, columns, index);
}

// With `expert`, the tensor is stacked over all experts.
StoredMatrix StoredLayer::matrix(const std::string& name, int64_t n, int64_t k, std::optional<int64_t> expert) {
  const auto shape = [&](int64_t rows, int64_t columns) {
    return expert ? Shape{moe_.num_experts, rows, columns} : Shape{rows, columns};
  };
  const int64_t index = expert.value_or(0);
  const std::string scale_name = name + "_scale_inv";
  const StoredTensor tensor = tensors_.at(name);
  if (tensor.float_dtype()) {
    if (tensors_.has(scale_name)) damaged(tensor.path, "{} is {}, yet has FP8's scales", name, tensor.type);
    return {floats(name, shape(n, k), n, k, index)};
  }
  if (tensor.type != "F8_E4M3") {
    unsupported(tensor.path, "unsupported quantisation: {} is {}, not BF16, F16, F32 or F8_E4M3", name, tensor.type);
  }
  if (!tensors_.has(scale_name)) {
    unsupported(tensor.path, "unsupported quantisation: {} is FP8, but has no block scales {}", name, scale_name);
  }
  const Grid codes = Grid::within(tensors_.at(name, shape(n, k)), Element::kE4m3, n, k, index);
  const int64_t rows = ceil_div(n, kFp8Block);
  const int64_t columns = ceil_div(k, kFp8Block);
  const StoredTensor scales = tensors_.at(scale_name, shape(rows, columns));
  const bool are_exponents = scales.type == "F8_E8M0" || scales.type == "U8";
  const Element element = are_exponents ? Element::kE8m0 : static_cast<Element>(scales.dtype());
  return {codes, Grid::within(scales, element, rows, columns, index)};
}

// Floats are stored transposed, as [experts, k, n].
StoredMatrix StoredLayer::gpt_oss_matrix(const std::string& name, int64_t n, int64_t k, int expert) {
  const int64_t experts = moe_.num_experts;
  const Grid bias = floats(name + "_bias", {experts, n}, n, 1, expert);
  if (!tensors_.has(name + "_blocks")) return {floats(name, {experts, k, n}, k, n, expert).transposed(), {}, bias};

  constexpr Format kMxfp4{SHUNT_FORMAT_MXFP4};
  check_widths(config_, kMxfp4);
  const int64_t blocks = kMxfp4.blocks(k);
  const StoredTensor codes = tensors_.at(name + "_blocks", {experts, n, blocks, kMxfp4.code_bytes(kMxfp4.block())});
  const StoredTensor scales = tensors_.at(name + "_scales", {experts, n, blocks});
  if (codes.type != "U8" || (scales.type != "U8" && scales.type != "F8_E8M0")) {
    unsupported(codes.path, "{} has {} blocks and {} scales; MXFP4 has U8 for both", name, codes.type, scales.type);
  }
  return {Grid::within(codes, Element::kE2m1, n, k, expert), Grid::within(scales, Element::kE8m0, n, blocks, expert),
          bias};
}

StoredExpert StoredLayer::separate_matrices(const std::string& module, int64_t intermediate) {
  const bool numbered = config_.family == Family::kMixtral;
  return {matrix(module + (numbered ? "w1" : "gate_proj") + ".weight", intermediate, moe_.hidden),
          matrix(module + (numbered ? "w3" : "up_proj") + ".weight", intermediate, moe_.hidden),
          matrix(module + (numbered ? "w2" : "down_proj") + ".weight", moe_.hidden, intermediate)};
}

StoredExpert StoredLayer::expert(int index) {
  const int64_t hidden = moe_.hidden;
  const int64_t width = moe_.intermediate;
  const std::string gate_up = module_ + names_->stacked_gate_up;
  const std::string down = module_ + names_->stacked_down;
  if (config_.family == Family::kGptOss) {
    const StoredMatrix both = gpt_oss_matrix(gate_up, 2 * width, hidden, index);
    return {both.select_rows(0, width, 2), both.select_rows(1, width, 2), gpt_oss_matrix(down, hidden, width, index),
            both};
  }
  if (config_.family != Family::kGraniteMoe && !tensors_.has(gate_up)) {
    return separate_matrices(text("{}experts.{}.", module_, index), width);
  }
  const StoredMatrix both = matrix(gate_up, 2 * width, hidden, index);
  if (width % both.format().weight_block_rows() != 0) {
    unsupported(tensors_.at(gate_up).path, "{} is FP8 with {} gate rows, so a block of 128 would span gate and up",
                gate_up, width);
  }
  return {both.select_rows(0, width), both.select_rows(width, width), matrix(down, hidden, width, index)};
}

std::optional<StoredExpert> StoredLayer::shared_experts() {
  const std::string module = module_ + "shared_experts.";
  if (moe_.shared_intermediate > 0) return separate_matrices(module, moe_.shared_intermediate);
  if (tensors_.has(module + "up_proj.weight")) tensors_.at(module + "up_proj.weight", {0, moe_.hidden});
  return std::nullopt;
}

StoredRouter StoredLayer::router() {
  const std::string name = module_ + names_->router;
  const int64_t experts = moe_.num_experts;
  StoredRouter router{floats(name + ".weight", {experts, moe_.hidden}, experts, moe_.hidden)};
  if (config_.family == Family::kGptOss) router.logit_bias = floats(name + ".bias", {experts}, 1, experts);
  if (config_.family == Family::kDeepSeekV3) {
    router.choice_bias = floats(name + ".e_score_correction_bias", {experts}, 1, experts);
  }
  return router;
}

void check_widths(const ModelConfig& config, Format format) {
  const int multiple = format.width_multiple();
  if (config.moe.hidden % multiple != 0 || config.moe.intermediate % multiple != 0) {
    unsupported(config.path, "the hidden size is {} and the experts' width {}; this format needs multiples of {}",
                config.moe.hidden, config.moe.intermediate, multiple);
  }
}

shunt_moe_desc describe_layer(const Checkpoint& checkpoint, int layer) {
  StoredLayer stored(checkpoint, layer);
  shunt_moe_desc desc = checkpoint.config().moe;
  stored.router();
  stored.shared_experts();
  desc.format = stored.format().id;
  for (int index = 1; index < desc.num_experts; ++index) stored.expert(index);
  check_widths(checkpoint.config(), {desc.format});
  return desc;
}

}  // namespace shunt::checkpoint
