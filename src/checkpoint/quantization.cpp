#include "checkpoint/quantization.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "checkpoint/files.h"
#include "checkpoint/safetensors.h"

namespace shunt::checkpoint {
namespace {

constexpr std::string_view kNoIntegers = "there is no format for INT4 or other integer weights";
constexpr std::string_view kNoRowScales = "there is no format for FP8 with a scale for each row";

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

void check_fp8(const Json& quantization) {
  check_block(given(quantization, "weight_block_size"));
  // Under ue8m0 the scales are powers of two. They load as they are, whether stored as exponents or as floats.
  const std::optional<Json> scales = given(quantization, "scale_fmt");
  if (scales && scales->string() != "float" && scales->string() != "ue8m0") {
    refuse_value(*scales, "it must be float or ue8m0");
  }
}

void check_modelopt(const Json& quantization) {
  constexpr auto kKnown = std::to_array<std::string_view>({"FP8", "MXFP8", "NVFP4", "W4A16_NVFP4", "MIXED_PRECISION"});
  const std::optional<Json> algorithm = given(quantization, "quant_algo");
  if (!algorithm || std::ranges::find(kKnown, algorithm->string()) != kKnown.end()) return;
  refuse_value(*algorithm, "it must be FP8, MXFP8, NVFP4, W4A16_NVFP4 or MIXED_PRECISION");
}

void check_compressed_weights(const Json& weights) {
  const std::optional<Json> type = given(weights, "type");
  if (type && type->string() != "float") refuse_value(*type, kNoIntegers);
  const std::optional<Json> strategy = given(weights, "strategy");
  if (strategy && strategy->string() == "channel") refuse_value(*strategy, kNoRowScales);
}

void check_compressed_tensors(const Json& quantization) {
  if (const std::optional<Json> transforms = given(quantization, "transform_config")) {
    refuse_value(*transforms, "rotated weights need their inputs rotated too");
  }
  const std::optional<Json> groups = given(quantization, "config_groups");
  if (!groups) return;
  std::vector<Json> schemes;
  groups->for_each_member([&](std::string_view /*name*/, const Json& group) {
    if (const std::optional<Json> weights = given(group, "weights")) schemes.push_back(*weights);
  });
  for (const Json& weights : schemes) check_block(given(weights, "block_structure"));
  // Among several schemes, only the tensors tell which is the experts'.
  if (schemes.size() == 1) check_compressed_weights(schemes[0]);
}

}  // namespace

bool check_quantization_config(const Json& quantization) {
  const std::optional<Json> named = quantization.find("quant_method");
  const std::string_view unnamed = quantization.find("quant_algo") ? "modelopt" : "missing";
  const std::string_view method = named ? named->string() : unnamed;
  if (method == "fp8" || method == "mxfp8") {
    check_fp8(quantization);
  } else if (method == "compressed-tensors") {
    check_compressed_tensors(quantization);
  } else if (method == "modelopt") {
    check_modelopt(quantization);
  } else if (method != "mxfp4") {
    const bool is_integer = method == "gptq" || method == "awq" || method == "w4afp8";
    unsupported(quantization.path(), "unsupported quantisation: quant_method is {}; {}", method,
                is_integer ? kNoIntegers : "it must be fp8, mxfp8, mxfp4, compressed-tensors or modelopt");
  }
  return method == "fp8" || method == "mxfp4";
}

void check_modelopt_file(const Json& root) { check_modelopt(root.find("quantization").value_or(root)); }

}  // namespace shunt::checkpoint
