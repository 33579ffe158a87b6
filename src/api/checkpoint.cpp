#include <memory>
#include <string>

#include "api/guard.h"
#include "api/handles.h"
#include "checkpoint/layer.h"

using namespace shunt;
using namespace shunt::api;

struct shunt_checkpoint {
  checkpoint::Checkpoint checkpoint;
};

struct shunt_layer {
  checkpoint::Layer layer;
};

struct shunt_tensor {
  checkpoint::HostTensor tensor;
};

namespace {

std::string read_string(const char* characters, std::string_view name) {
  require(not_null(characters, name) != '\0', "{} is empty", name);
  return characters;
}

}  // namespace

shunt_status shunt_checkpoint_open(const char* folder, shunt_checkpoint** checkpoint) {
  return create(checkpoint, "checkpoint", [&] { return checkpoint::Checkpoint(read_string(folder, "folder")); });
}

shunt_status shunt_checkpoint_get_info(const shunt_checkpoint* checkpoint, shunt_checkpoint_info* info) {
  return guarded([&] {
    const checkpoint::ModelConfig& config = not_null(checkpoint, "checkpoint").checkpoint.config();
    write_struct(shunt_checkpoint_info{.model_type = config.model_type.c_str(),
                                       .num_layers = config.num_layers(),
                                       .first_moe_layer = config.first_moe_layer()},
                 info, "info");
  });
}

shunt_status shunt_checkpoint_describe(const shunt_checkpoint* checkpoint, int32_t layer, shunt_moe_desc* desc) {
  return guarded([&] {
    const checkpoint::Checkpoint& opened = not_null(checkpoint, "checkpoint").checkpoint;
    check_pointer(desc, alignof(shunt_moe_desc), "desc");
    write_struct(describe_layer(opened, layer, desc->struct_size), desc, "desc");
  });
}

void shunt_checkpoint_destroy(shunt_checkpoint* checkpoint) { delete checkpoint; }

shunt_status shunt_layer_load(shunt_context* context, const shunt_checkpoint* checkpoint, const shunt_layer_desc* desc,
                              shunt_layer** layer) {
  return create(layer, "layer", [&] {
    return checkpoint::Layer{device_of(context), not_null(checkpoint, "checkpoint").checkpoint,
                             read_struct(desc, "desc")};
  });
}

shunt_status shunt_layer_get_weights(const shunt_layer* layer, const shunt_moe_weights** weights) {
  return guarded([&] { not_null(weights, "weights") = &not_null(layer, "layer").layer.weights(); });
}

void shunt_layer_destroy(shunt_layer* layer) { delete layer; }

shunt_status shunt_tensor_read(const char* path, const char* name, shunt_tensor** tensor) {
  return create(tensor, "tensor",
                [&] { return checkpoint::read_tensor(read_string(path, "path"), read_string(name, "name")); });
}

shunt_status shunt_tensor_get_view(const shunt_tensor* tensor, shunt_tensor_view* view) {
  return guarded([&] {
    const checkpoint::HostTensor& held = not_null(tensor, "tensor").tensor;
    write_struct(shunt_tensor_view{.data = held.bytes.data(),
                                   .shape = held.shape.data(),
                                   .num_dims = static_cast<int32_t>(held.shape.size()),
                                   .dtype = held.dtype},
                 view, "view");
  });
}

void shunt_tensor_destroy(shunt_tensor* tensor) { delete tensor; }

shunt_status shunt_tensor_read_ids(const char* path, const char* name, int32_t* ids, int64_t count) {
  return guarded([&] { checkpoint::read_ids(read_string(path, "path"), read_string(name, "name"), ids, count); });
}

shunt_status shunt_tensor_write(const char* path, const char* name, const shunt_tensor_view* view) {
  return guarded([&] {
    checkpoint::write_tensor(read_string(path, "path"), read_string(name, "name"), read_struct(view, "view"));
  });
}
