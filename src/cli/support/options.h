// The command line, parsed. Zero or empty leaves a choice to the command.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "capi.h"

namespace shunt::cli {

// Each is indexed by the C API's constants.
inline constexpr std::array kBackendNames = {"auto", "cuda", "cpu"};
inline constexpr std::array kCodePathNames = {"auto", "hopper", "portable"};
inline constexpr std::array kTransportNames = {"auto", "peer", "nccl"};
inline constexpr std::array kDtypeNames = {"bf16", "f16", "f32"};
inline constexpr std::array kToggleNames = {"auto", "on", "off"};
inline constexpr std::array kCombineNames = {"ordered", "reduce"};
inline constexpr std::array kActivationNames = {"swiglu",        "geglu", "geglu-tanh", "gpt-oss",
                                                "swiglu-capped", "situ",  "relu2"};
inline constexpr std::array kScoringNames = {"softmax", "sigmoid", "sqrtsoftplus"};
inline constexpr std::array kTokenModeNames = {"sharded", "replicated", "replicated-scatter"};
inline constexpr std::array kLayoutNames = {"ragged", "masked"};
inline constexpr std::array kTopologyNames = {"auto", "ring", "linear", "direct"};
inline constexpr std::array kMemoryNames = {"device", "pinned-host"};

struct TeamOptions {
  shunt_backend backend = SHUNT_BACKEND_AUTO;
  shunt_code_path code_path = SHUNT_CODE_PATH_AUTO;
  shunt_transport transport = SHUNT_TRANSPORT_AUTO;
  int ranks = 0;
  int ranks_per_host = 0;
  int columns = 0;
  int sm_budget = 0;
  double timeout_seconds = 120;
  std::string rendezvous;
};

// Describes a random layer: a preset's name, and the sizes that replace the preset's.
struct ModelOptions {
  std::string name;
  int64_t hidden = 0;
  int64_t intermediate = 0;
  int64_t shared_intermediate = 0;
  int experts = 0;
  int top_k = 0;
};

struct LayerOptions {
  std::optional<shunt_format> shared_format;
  std::optional<shunt_activation> activation;
  std::optional<float> activation_limit;
  shunt_combine_mode combine = SHUNT_COMBINE_ORDERED;
  shunt_token_mode token_mode = SHUNT_TOKENS_SHARDED;
  shunt_toggle role_split = SHUNT_TOGGLE_AUTO;
  int replicas = 0;
};

struct CollectiveOptions {
  std::optional<int> cluster_axis;
  std::optional<int> dim;
  shunt_topology topology = SHUNT_TOPOLOGY_AUTO;
  shunt_memory memory = SHUNT_MEMORY_DEVICE;
  int num_links = 0;
  int num_workers = 0;
  int num_buffers_per_channel = 0;
  bool staged = false;
};

struct Options {
  TeamOptions team;
  ModelOptions model;
  LayerOptions layer;
  CollectiveOptions collective;
  std::optional<shunt_dtype> dtype;
  std::optional<shunt_format> format;
  std::vector<int64_t> tokens;  // of all ranks together
  uint64_t seed = 0;

  std::string folder;
  std::optional<int> layer_index;
  std::string input;
  std::string output;
  bool check = false;

  std::string json;
  std::vector<int64_t> shape;
  double skew = 0;
  int groups = 1;
  shunt_gemm_layout layout = SHUNT_GEMM_LAYOUT_RAGGED;
  int tile_m = 0;
  int cta_group = 0;
  bool halves = false;
};

}  // namespace shunt::cli
