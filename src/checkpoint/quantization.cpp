#include "checkpoint/quantization.h"

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/files.h"
#include "checkpoint/safetensors.h"

namespace shunt::checkpoint {
namespace {

// Empty for a value that is absent or that Python takes for false.
std::optional<Json> given(const Json& object, std::string_view key) {
  std::optional<Json> value = object.find(key);
  return value && !value->is_falsy() ? value : std::nullopt;
}

[[noreturn]] void refuse_value(const Json& value, std::string_view cause) {
  unsupported(value.path(), "unsupported quantisation: {} is {}; {}", value.name(), value.shown(), cause);
}

// The tensors alone cannot tell blocks of 96 rows from blocks of 128 in a matrix of 192.
void check_block(const std::optional<Json>& block) {
  if (!block) return;
  const Shape shape = block->integers(0, SHUNT_MAX_WIDTH);
  if (shape == Shape{128, 128} || shape == Shape{1, 32} || shape == Shape{32, 32}) return;
  unsupported(block->path(), "unsupported quantisation: {} is {}; FP8 needs [128, 128], and MXFP8 [1, 32] or [32, 32]",
              block->name(), to_string(shape));
}

void require_word(const Json& object, std::string_view key, std::initializer_list<std::string_view> words) {
  const std::optional<Json> value = given(object, key);
  if (!value || std::ranges::find(words, value->string()) != words.end()) return;
  std::string listed;
  for (const std::string_view word : words) listed.append(listed.empty() ? "" : " or ").append(word);
  refuse_value(*value, "it must be " + listed);
}

bool is_word(const Json& object, std::string_view key, std::string_view word) {
  const std::optional<Json> value = given(object, key);
  return value && value->string() == word;
}

bool is_false(const Json& object, std::string_view key) {
  const std::optional<Json> value = object.find(key);
  return value && !value->is_null() && !value->boolean();
}

// A group of -1 is a whole row. The tensors alone cannot tell groups of 48 from groups of 64 in a row of 96.
void check_int4_group(const Json& scheme) {
  const std::optional<Json> group = given(scheme, "group_size");
  if (!group) return;
  const double size = group->number();
  if (size != 32 && size != 64 && size != 128 && size != -1) refuse_value(*group, "INT4 needs 32, 64, 128 or -1");
}

void check_int4(const Json& scheme, std::string_view bits_key) {
  const std::optional<Json> bits = given(scheme, bits_key);
  if (bits && bits->number() != 4) refuse_value(*bits, "integer weights must have 4 bits");
  check_int4_group(scheme);
}

void check_modelopt(const Json& quantization) {
  require_word(quantization, "quant_algo",
               {"FP8", "FP8_PER_CHANNEL_PER_TOKEN", "MXFP8", "NVFP4", "W4A16_NVFP4", "MIXED_PRECISION"});
}

[[noreturn]] void refuse_reordering(const Json& value) {
  refuse_value(value, "it scatters each group over its row, and INT4 needs a group's columns together");
}

// Returns whether the experts have zero points for certain.
bool check_compressed_tensors(const Json& quantization) {
  if (const std::optional<Json> transforms = given(quantization, "transform_config")) {
    refuse_value(*transforms, "rotated weights need their inputs rotated too");
  }
  const std::optional<Json> groups = given(quantization, "config_groups");
  if (!groups) return false;
  std::vector<Json> schemes;
  groups->for_each_member([&](std::string_view /*name*/, const Json& group) {
    if (const std::optional<Json> weights = given(group, "weights")) schemes.push_back(*weights);
  });
  for (const Json& weights : schemes) {
    check_block(given(weights, "block_structure"));
    if (is_word(weights, "type", "int")) check_int4_group(weights);
  }
  // Among several schemes, only the tensors tell which is the experts'.
  if (schemes.size() != 1 || !is_word(schemes[0], "type", "int")) return false;
  check_int4(schemes[0], "num_bits");
  // With "weight" or "static", the order was undone before saving.
  const std::optional<Json> order = given(schemes[0], "actorder");
  if (order && (!order->is_string() || order->string() == "group" || order->string() == "dynamic")) {
    refuse_reordering(*order);
  }
  return is_false(schemes[0], "symmetric");
}

Int4Method read_gptq(const Json& quantization) {
  check_int4(quantization, "bits");
  // Static groups keep the columns in order, whatever order they were quantised in. So does a single group.
  const std::optional<Json> is_reordered = given(quantization, "desc_act");
  const std::optional<Json> group = given(quantization, "group_size");
  if (is_reordered && !given(quantization, "static_groups") && !(group && group->number() == -1)) {
    refuse_reordering(*is_reordered);
  }
  bool is_v2 = false;
  for (const char* key : {"checkpoint_format", "format"}) {
    require_word(quantization, key, {"gptq", "gptq_v2"});
    is_v2 |= is_word(quantization, key, "gptq_v2");
  }
  return is_v2 ? Int4Method::kGptqV2 : Int4Method::kGptq;
}

}  // namespace

void Quantization::read_config(const Json& quantization_config) {
  const Json& declared = quantization_config;
  const std::optional<Json> named = declared.find("quant_method");
  const std::string_view unnamed = declared.find("quant_algo") ? "modelopt" : "missing";
  const std::string_view method = named ? named->string() : unnamed;
  is_of_version_1 &= method == "fp8" || method == "mxfp4";
  if (method == "fp8" || method == "mxfp8") {
    check_block(given(declared, "weight_block_size"));
    require_word(declared, "scale_fmt", {"float", "ue8m0"});
    has_power_of_two_scales = is_word(declared, "scale_fmt", "ue8m0");
  } else if (method == "compressed-tensors") {
    is_asymmetric = check_compressed_tensors(declared);
  } else if (method == "modelopt") {
    check_modelopt(declared);
  } else if (method == "gptq") {
    int4_method = read_gptq(declared);
    is_asymmetric = is_false(declared, "sym");
  } else if (method == "awq") {
    check_int4(declared, "bits");
    require_word(declared, "version", {"gemm", "GEMM"});
    int4_method = Int4Method::kAwq;
    is_asymmetric = !is_false(declared, "zero_point");
  } else if (method == "w4afp8") {
    check_int4_group(declared);
    check_block(given(declared, "weight_block_size"));
    int4_method = Int4Method::kW4afp8;
  } else if (method != "mxfp4") {
    unsupported(declared.path(),
                "unsupported quantisation: quant_method is {}; it must be fp8, mxfp8, mxfp4, compressed-tensors, "
                "modelopt, gptq, awq or w4afp8",
                method);
  }
}

void Quantization::read_modelopt_file(const Json& root) {
  check_modelopt(root.find("quantization").value_or(root));
  is_of_version_1 = false;
}

}  // namespace shunt::checkpoint
