// The formats that a layer is described with and loaded in. Describing and loading are separate calls, so both take
// their decisions from here.
//
// Version 1.0's shunt_moe_desc has one format for the whole layer, and no field for the newer features. Each call tells
// such a program by the size of the struct that it is given.
#pragma once

#include <cstddef>
#include <span>

#include "checkpoint/stored_layer.h"

namespace shunt::checkpoint {

struct LayerFormats {
  Format routed;
  Format shared;  // of the latent matrices too
};

inline bool is_of_version_1(const shunt_layer_desc& desc) {
  return desc.struct_size <= offsetof(shunt_layer_desc, has_shared_format);
}

// What the model fixes of a layer, for a shunt_moe_desc of `struct_size`. Reads the headers of all the layer's shards.
shunt_moe_desc describe_layer(const Checkpoint& checkpoint, int layer, size_t struct_size);

// The formats to load `experts` and the rest of `layer` in. They match describe_layer's, except as `desc` asks.
LayerFormats formats_to_load(StoredLayer& layer, std::span<const StoredExpert> experts, const shunt_layer_desc& desc);

}  // namespace shunt::checkpoint
