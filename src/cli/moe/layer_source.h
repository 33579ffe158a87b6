// The layer that the options name: a checkpoint's, or a random one.
#pragma once

#include <optional>
#include <string>

#include "moe/moe_job.h"

namespace shunt::cli {

class LayerSource {
 public:
  // `default_model` applies if the options name neither a folder nor a model.
  LayerSource(const Options& options, const std::string& default_model);

  const Model& model() const { return model_; }
  const std::optional<RandomLayer>& random() const { return random_; }

  // Collective. Plans the layer on every rank, loads each rank's experts and connects.
  MoeJob start(Team& team, const shunt_moe_desc& desc, const ExpertMap& map) const;

 private:
  Model model_;
  std::optional<RandomLayer> random_;
  Checkpoint checkpoint_;  // all ranks of this process share it, so each header is parsed once
  int layer_ = 0;
  bool converts_routed_ = false;
  bool converts_shared_ = false;
};

}  // namespace shunt::cli
