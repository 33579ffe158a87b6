// `shunt info MODEL_DIR`: what a checkpoint's layers hold, and the memory that each rank needs. It reads no weights.
#include <algorithm>

#include "commands/commands.h"
#include "moe/models.h"
#include "support/errors.h"
#include "support/library.h"
#include "support/report.h"

namespace shunt::cli {
namespace {

constexpr int64_t kDefaultTokens = 8192;
constexpr int kMostPredictionLayers = 16;  // no config counts them reliably, so this many are looked for

// The layers that have one shape and format, and so can share a plan.
struct LayerKind {
  std::string summary;
  shunt_moe_desc desc;
  std::vector<int> layers;
};

std::string in_units(int64_t bytes) {
  const auto amount = static_cast<double>(bytes);
  return bytes >= int64_t{1} << 30 ? text("{:.2f} GiB", amount / (1 << 30)) : text("{:.2f} MiB", amount / (1 << 20));
}

// Writes 3, 4, 5, 7 as "3-5, 7".
std::string as_ranges(const std::vector<int>& numbers) {
  std::string list;
  for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    list += text("{}{}", list.empty() ? "" : ", ", numbers[first]);
    if (last > first) list += text("-{}", numbers[last]);
  }
  return list;
}

std::string summary_of(const shunt_moe_desc& desc) {
  return text("{}, {}, {}", describe(desc), describe_weights(desc), describe_features(desc));
}

std::vector<LayerKind> moe_layers(const Checkpoint& checkpoint, int num_layers) {
  std::vector<LayerKind> kinds;
  for (int layer = 0; layer < num_layers; ++layer) {
    auto desc = sized<shunt_moe_desc>();
    const shunt_status status = shunt_checkpoint_describe(checkpoint.get(), layer, &desc);
    if (status == SHUNT_ERROR_INVALID_ARGUMENT) continue;  // the layer is dense
    check(status);
    const std::string summary = summary_of(desc);
    auto kind = std::ranges::find(kinds, summary, &LayerKind::summary);
    if (kind == kinds.end()) kind = kinds.insert(kind, {summary, desc});
    kind->layers.push_back(layer);
  }
  return kinds;
}

// Engines load these only to speculate, and downloads often leave them out, so a faulty one fails nothing.
// Returns the numbers of those that can be loaded.
std::vector<int> add_prediction_layers(const Report& report, const Checkpoint& checkpoint, int num_layers) {
  std::vector<int> found;
  for (int layer = num_layers; layer < num_layers + kMostPredictionLayers; ++layer) {
    auto desc = sized<shunt_moe_desc>();
    const shunt_status status = shunt_checkpoint_describe(checkpoint.get(), layer, &desc);
    if (status == SHUNT_ERROR_INVALID_ARGUMENT) continue;
    if (status == SHUNT_OK) found.push_back(layer);
    report.say("mtp", status == SHUNT_OK ? text("{}, not counted below: {}", layer, summary_of(desc))
                                         : text("{} cannot be loaded: {}", layer, shunt_last_error()));
  }
  return found;
}

// The figures are rank 0's, which has the most experts and tokens.
void add_model(Report& report, const Options& options) {
  const Checkpoint checkpoint(shunt_checkpoint_open, options.folder.c_str());
  const auto found = query<shunt_checkpoint_info>(shunt_checkpoint_get_info, checkpoint.get());
  const std::vector<LayerKind> kinds = moe_layers(checkpoint, found.num_layers);
  const int ranks = std::max(options.team.ranks, 1);
  const int64_t tokens = options.tokens.empty() ? kDefaultTokens : options.tokens[0];
  const auto mesh = sized<shunt_mesh_desc>({.num_ranks = ranks, .ranks_per_host = options.team.ranks_per_host});

  report.say("model",
             text("{}, {} layer{}: supported", found.model_type, found.num_layers, found.num_layers > 1 ? "s" : ""));
  int64_t weight_bytes = 0;
  int64_t workspace_bytes = 0;  // the plans take turns with one workspace
  int64_t peer_bytes = 0;
  for (auto [summary, desc, layers] : kinds) {
    desc.max_tokens = share_of(tokens, 0, ranks).count;
    const auto sizes = query<shunt_sizes>(shunt_moe_query_sizes, &desc, ranks > 1 ? &mesh : nullptr);
    const int64_t experts = share_of(desc.num_experts, 0, ranks).count;
    const int64_t layer_bytes = experts * weights_of_an_expert(desc).bytes + shared_weights(desc).bytes;
    weight_bytes += std::ssize(layers) * layer_bytes;
    workspace_bytes = std::max<int64_t>(workspace_bytes, sizes.workspace_bytes);
    peer_bytes += static_cast<int64_t>(sizes.peer_bytes);
    report.say("layers", text("{}: {}", as_ranges(layers), summary));
    report.say("", text("a rank holds up to {} experts, {} a layer", experts, in_units(layer_bytes)));
    Fields row = {{"layers", as_ranges(layers)}, {"experts_per_rank", experts}, {"layer_bytes", layer_bytes}};
    std::ranges::copy(layer_fields(desc), std::back_inserter(row));
    report.record_row(row);
  }
  const std::vector<int> predicting = add_prediction_layers(report, checkpoint, found.num_layers);
  const int64_t total_bytes = weight_bytes + workspace_bytes + peer_bytes;
  report.say("memory", text("{} a rank, with {} tokens on {} rank{}", in_units(total_bytes), tokens, ranks,
                            ranks > 1 ? "s" : ""));
  report.say("", text("{} of experts, {} of workspace, {} of peer memory", in_units(weight_bytes),
                      in_units(workspace_bytes), in_units(peer_bytes)));
  report.record({Field::flag("supported", true),
                 {"model_type", found.model_type},
                 {"num_layers", found.num_layers},
                 {"prediction_layers", as_ranges(predicting)},
                 {"ranks", ranks},
                 {"tokens", tokens},
                 {"weight_bytes", weight_bytes},
                 {"workspace_bytes", workspace_bytes},
                 {"peer_bytes", peer_bytes},
                 {"total_bytes", total_bytes}});
}

}  // namespace

void model_info(const Options& options) {
  Report report(true, options.json);
  try {
    add_model(report, options);
  } catch (const LibraryError& error) {
    if (error.status != SHUNT_ERROR_UNSUPPORTED) throw;
    report.say("model", "not supported");
    report.record({Field::flag("supported", false), {"reason", error.what()}});
    report.save();
    throw;
  }
  report.save();
}

}  // namespace shunt::cli
