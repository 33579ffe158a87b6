#include "checkpoint/layer_formats.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "checkpoint/files.h"

namespace shunt::checkpoint {
namespace {

using Matrices = std::vector<StoredMatrix>;

constexpr Format kBf16 = {SHUNT_FORMAT_BF16};
constexpr size_t kVersion1DescSize = offsetof(shunt_moe_desc, batch_invariant);

// Each feature's fields start at its offset, and end where the next one's start.
constexpr auto kFeatures = std::to_array<std::pair<size_t, std::string_view>>({
    {offsetof(shunt_moe_desc, group_ranking), "groups that are ranked by their best score"},
    {offsetof(shunt_moe_desc, weighting), "the route weight applied to an expert's input"},
    {offsetof(shunt_moe_desc, num_identity_experts), "identity experts"},
    {offsetof(shunt_moe_desc, gate_bound), "the bounds of the situ activation"},
    {offsetof(shunt_moe_desc, has_shared_format), "a format of the shared experts' own"},
    {offsetof(shunt_moe_desc, has_shared_limit), "an activation limit of the shared experts' own"},
    {offsetof(shunt_moe_desc, has_shared_score), "a sigmoid gate on the shared experts"},
    {offsetof(shunt_moe_desc, has_router_norm), "a norm before the router"},
    {offsetof(shunt_moe_desc, has_latent_norm), "latent experts"},
});

// A description that was cut short would still run, and give another model's result.
void check_fits(const StoredLayer& layer, const shunt_moe_desc& moe, size_t struct_size) {
  const auto refuse_for = [&](std::string_view feature) {
    unsupported(layer.config().path,
                "this {} layer needs {}, which this program's structs have no field for; build it "
                "against version 1.1 or later",
                layer.config().model_type, feature);
  };
  if (struct_size <= kVersion1DescSize && layer.router().id_table) refuse_for("the tokens' ids");
  const auto bytes = std::as_bytes(std::span(&moe, 1));
  for (size_t at = larger(struct_size, kVersion1DescSize); at < bytes.size(); ++at) {
    if (bytes[at] == std::byte{0}) continue;
    std::string_view feature;
    for (const auto& [offset, name] : kFeatures) feature = offset <= at ? name : feature;
    refuse_for(feature);
  }
}

bool all_fit(const Matrices& matrices, Format format) {
  return std::ranges::all_of(matrices, [&](const StoredMatrix& matrix) { return matrix.fits(format); });
}

bool are_lenient(const Matrices& matrices) { return std::ranges::all_of(matrices, &StoredMatrix::is_lenient); }

// A matrix with one scale for a row, or for all rows, leaves it to the others to tell the format.
std::optional<Format> common_format(const Matrices& matrices) {
  for (const StoredMatrix& matrix : matrices) {
    if (all_fit(matrices, matrix.format)) return matrix.format;
  }
  return std::nullopt;
}

// Where the routed experts take BF16 activations, so do the shared ones if they can: MXFP8 does, and FP8 does not.
// Matrices that no one format holds are widened to BF16, which loses the least.
Format shared_format(const Matrices& shared, Format routed) {
  if (all_fit(shared, routed)) return routed;
  constexpr Format kMxfp8 = {SHUNT_FORMAT_MXFP8};
  if (routed.activations().id == kBf16.id && all_fit(shared, kMxfp8)) return kMxfp8;
  return common_format(shared).value_or(kBf16);
}

// The first expert sets the routed format, so that all ranks agree on it.
LayerFormats stored_formats(const StoredLayer& layer, const Matrices& first) {
  const Format routed = common_format(first).value_or(first[0].format);
  return {routed, shared_format(layer.shared().matrices(), routed)};
}

// Version 1.0 converted the shared experts of the checkpoints that it read. Any other layer of two formats is widened,
// since rounding its shared experts to four bits would spoil the model in silence.
LayerFormats in_one_format(const StoredLayer& layer, const Matrices& first, LayerFormats stored) {
  const bool is_kept =
      stored.shared.id == stored.routed.id || (are_lenient(first) && are_lenient(layer.shared().matrices()));
  const Format format = is_kept ? stored.routed : kBf16;
  return {format, format};
}

void check_widths(const StoredLayer& layer, LayerFormats formats) {
  const auto check = [&](int64_t width, std::string_view what, Format format) {
    if (width % format.width_multiple() == 0) return;
    unsupported(layer.config().path, "{} is {}; {} needs multiples of {}", what, width, format.name(),
                format.width_multiple());
  };
  const shunt_moe_desc& moe = layer.desc();
  check(moe.intermediate, "the experts' width", formats.routed);
  check(moe.shared_intermediate, "the shared experts' width", formats.shared);
  check(moe.hidden, "the hidden size", formats.shared);
  if (moe.latent == 0) check(moe.hidden, "the hidden size", formats.routed);
  for (const Format format : {formats.routed, formats.shared}) check(moe.latent, "the latent size", format);
}

// Converting a routed expert to the others' format would change the model without the caller having asked.
void check_same_format(std::span<const StoredExpert> experts, const Matrices& first, Format format) {
  for (const StoredExpert& expert : experts) {
    for (const StoredMatrix& matrix : expert.matrices()) {
      if (matrix.fits(format) || (matrix.is_lenient && first[0].is_lenient)) continue;
      unsupported(*matrix.path,
                  "{} is {}, but {} is {}; the routed experts have one format, so ask for one (desc.has_format)",
                  matrix.name, matrix.format.name(), first[0].name, format.name());
    }
  }
}

LayerFormats asked_formats(StoredLayer& layer, std::span<const StoredExpert> experts, const shunt_layer_desc& desc) {
  const bool is_version_1 = is_of_version_1(desc);
  if (is_version_1) check_fits(layer, layer.desc(), kVersion1DescSize);
  const Format asked{desc.format};
  // In these cases the first expert's shard need not be there.
  if (desc.has_format != 0 && desc.has_shared_format != 0) return {asked, {desc.shared_format}};
  if (desc.has_format != 0 && (is_version_1 || layer.shared().matrices().empty())) return {asked, asked};

  const Matrices first = layer.expert(0).matrices();
  const LayerFormats stored = stored_formats(layer, first);
  if (desc.has_format != 0) return {asked, stored.shared.id == stored.routed.id ? asked : stored.shared};
  check_same_format(experts, first, stored.routed);
  if (is_version_1) return in_one_format(layer, first, stored);
  return {stored.routed, desc.has_shared_format != 0 ? Format{desc.shared_format} : stored.shared};
}

}  // namespace

shunt_moe_desc describe_layer(const Checkpoint& checkpoint, int layer, size_t struct_size) {
  StoredLayer stored(checkpoint, layer);
  shunt_moe_desc desc = stored.desc();
  const Matrices first = stored.expert(0).matrices();
  for (int index = 1; index < desc.num_experts; ++index) stored.expert(index);
  LayerFormats formats = stored_formats(stored, first);
  if (struct_size <= kVersion1DescSize) formats = in_one_format(stored, first, formats);
  check_widths(stored, formats);

  desc.format = formats.routed.id;
  if (formats.shared.id != formats.routed.id) {
    desc.has_shared_format = 1;
    desc.shared_format = formats.shared.id;
  }
  check_fits(stored, desc, struct_size);
  return desc;
}

LayerFormats formats_to_load(StoredLayer& layer, std::span<const StoredExpert> experts, const shunt_layer_desc& desc) {
  const LayerFormats formats = asked_formats(layer, experts, desc);
  check_widths(layer, formats);
  return formats;
}

}  // namespace shunt::checkpoint
