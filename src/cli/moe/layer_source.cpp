#include "moe/layer_source.h"

#include "support/errors.h"
#include "support/progress.h"

namespace shunt::cli {

LayerSource::LayerSource(const Options& options, const std::string& default_model) {
  if (options.folder.empty()) {
    model_ = choose_model(options, default_model);
    random_.emplace(model_, derive(options.seed, 0));
    return;
  }
  checkpoint_ = Checkpoint(shunt_checkpoint_open, options.folder.c_str());
  const auto found = query<shunt_checkpoint_info>(shunt_checkpoint_get_info, checkpoint_.get());
  layer_ = options.layer_index.value_or(found.first_moe_layer);
  const auto stored = query<shunt_moe_desc>(shunt_checkpoint_describe, checkpoint_.get(), layer_);
  model_ = {text("{}, layer {} of {}", found.model_type, layer_, found.num_layers), with_options(stored, options)};
  if (has_gate(model_.desc) != has_gate(stored)) {
    fail<UsageError>("--activation is {}, but this model's experts have {} gate matrix",
                     kActivationNames[model_.desc.activation], has_gate(stored) ? "a" : "no");
  }
  converts_routed_ = options.format.has_value();
  converts_shared_ = converts_routed_ || options.layer.shared_format;
}

MoeJob LayerSource::start(Team& team, const shunt_moe_desc& desc, const ExpertMap& map) const {
  Progress progress;
  const auto load = [&](const Rank& rank) -> LayerWeights {
    if (random_) return random_->upload(rank, map.experts_on(rank.index(), team.size()));
    const auto which = sized<shunt_layer_desc>({.slot_experts = map.slot_experts.data(),
                                                .progress = team.is_root() ? Progress::report : nullptr,
                                                .user_data = &progress,
                                                .layer = layer_,
                                                .rank = rank.index(),
                                                .num_ranks = team.size(),
                                                .num_slots = static_cast<int32_t>(map.slot_experts.size()),
                                                .has_format = converts_routed_ ? 1 : 0,
                                                .format = converts_routed_ ? desc.format : 0,
                                                .has_shared_format = converts_shared_ ? 1 : 0,
                                                .shared_format = converts_shared_ ? shared_format_of(desc) : 0});
    const auto layer = std::make_shared<Layer>(shunt_layer_load, rank.context(), checkpoint_.get(), &which);
    const shunt_moe_weights* weights = nullptr;
    check(shunt_layer_get_weights(layer->get(), &weights));
    return {layer, weights};
  };
  return {team, desc, map, load};
}

}  // namespace shunt::cli
