#include "checkpoint/layer_kinds.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <string_view>

#include "checkpoint/files.h"

namespace shunt::checkpoint {
namespace {

constexpr int64_t kMaxLayers = 65536;

using Kinds = std::vector<LayerKind>;

LayerKind scored_if(bool has_experts) { return has_experts ? LayerKind::kScored : LayerKind::kDense; }

// The pattern has a letter or a word for each layer, and overrides their number.
Kinds read_pattern(ConfigKeys& keys) {
  const std::optional<Json> letters = keys.given("hybrid_override_pattern");
  std::optional<Json> words = keys.given("layers_block_type");
  if (!words) words = keys.given("layer_types");
  Kinds kinds;
  if (words) {
    for (const Json& word : words->elements()) kinds.push_back(scored_if(word.string() == "moe"));
  } else if (letters) {
    for (const char letter : letters->string()) kinds.push_back(scored_if(letter == 'E'));
  } else {
    damaged(keys.path(), "has neither layers_block_type nor hybrid_override_pattern");
  }
  return kinds;
}

Kinds read_rules(ConfigKeys& keys, const Family& family, const std::optional<Json>& frequency) {
  Kinds kinds(keys.size({family.layers_key, family.sizes.layers}, kMaxLayers));
  const auto number = [](const std::optional<Json>& value, int64_t low, int64_t fallback) {
    return value ? value->integer(low, kMaxLayers) : fallback;
  };
  const int64_t first = keys.count(family.leading_dense_layers, kMaxLayers);
  const int64_t last = number(keys.given("moe_layer_end_index"), -1, -1);  // -1 is the model's last
  const int64_t step =
      number(keys.any_of({"decoder_sparse_step", "moe_layer_interval", "interleave_moe_layer_step"}), 1, 1);
  const int64_t period = number(frequency, 1, 1);
  const int64_t hashed = keys.count(family.routing.hashed_layers, kMaxLayers);
  for (int64_t layer = 0; layer < std::ssize(kinds); ++layer) {
    const bool is_in_range = layer >= first && (last < 0 || layer <= last);
    kinds[layer] =
        layer < hashed ? LayerKind::kHashed : scored_if(is_in_range && (layer + 1) % step == 0 && layer % period == 0);
  }
  return kinds;
}

// The numbers come in a list, or in a string with commas between them.
std::vector<int64_t> layer_numbers(const Json& value) {
  if (!value.is_string()) return value.integers(0, kMaxLayers);
  std::vector<int64_t> numbers;
  const std::string_view list = value.string();
  for (size_t at = list.find_first_not_of(", "); at < list.size(); at = list.find_first_not_of(", ", at)) {
    uint16_t number = 0;
    const auto [end, error] = std::from_chars(&list[at], list.data() + list.size(), number);
    if (error != std::errc()) {
      damaged(value.path(), "{} is {}; it must be layers' numbers, with commas", value.name(), value.shown());
    }
    numbers.push_back(number);
    at = end - list.data();
  }
  return numbers;
}

void mark(const Json& numbers, LayerKind kind, Kinds& kinds) {
  for (const int64_t layer : layer_numbers(numbers)) {
    if (layer < std::ssize(kinds)) kinds[layer] = kind;
  }
}

LayerKind named_kind(const Json& entry, const Family& family) {
  if (!entry.is_string()) return scored_if(entry.boolean());
  const std::string_view word = entry.string();
  if (word == "hash_moe" && family.routing.hashed_layers.key != nullptr) return LayerKind::kHashed;
  if (word != "sparse" && word != "moe" && word != "dense") {
    unsupported(entry.path(), "{} is {}; it must be sparse, moe or dense", entry.name(), entry.shown());
  }
  return scored_if(word != "dense");
}

// `list` has an entry for each layer, and may go on with the prediction layers.
void read_list(const Json& list, const Family& family, Kinds& kinds) {
  const std::vector<Json> entries = list.elements();
  if (entries.size() < kinds.size()) {
    damaged(list.path(), "{} has {} entries, but there are {} layers", list.name(), entries.size(), kinds.size());
  }
  for (size_t layer = 0; layer < kinds.size(); ++layer) kinds[layer] = named_kind(entries[layer], family);
}

}  // namespace

// A list overrides the rules that say the same thing in short.
Kinds read_layer_kinds(ConfigKeys& keys, const Family& family) {
  if (family.has_layer_pattern) return read_pattern(keys);
  const std::optional<Json> frequency = keys.given("moe_layer_freq");
  const bool is_listed = frequency && frequency->is_list();
  Kinds kinds = read_rules(keys, family, is_listed ? std::nullopt : frequency);
  if (const std::optional<Json> dense = keys.given("mlp_only_layers")) mark(*dense, LayerKind::kDense, kinds);
  if (is_listed) read_list(*frequency, family, kinds);
  for (const char* key : {"moe_layers", "moe_layers_enum"}) {
    const std::optional<Json> sparse = keys.given(key);
    if (!sparse) continue;
    std::ranges::fill(kinds, LayerKind::kDense);
    mark(*sparse, LayerKind::kScored, kinds);
  }
  if (const std::optional<Json> types = keys.given("mlp_layer_types")) read_list(*types, family, kinds);
  return kinds;
}

}  // namespace shunt::checkpoint
