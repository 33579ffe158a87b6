#include "commands/bench.h"

#include <algorithm>

#include "support/errors.h"

namespace shunt::cli {

Report start_report(const Team& team, const Options& options, const char* benchmark, const Fields& settings) {
  Fields all = team.fields();
  all.insert(all.begin(), Field("benchmark", benchmark));
  all.insert(all.end(), settings.begin(), settings.end());
  if (options.tile_m != 0) all.emplace_back("tile_m", options.tile_m);
  if (options.cta_group != 0) all.emplace_back("cta_group", options.cta_group);
  if (options.layer.activation_limit) all.emplace_back("activation_limit", *options.layer.activation_limit, 3);
  if (options.seed != 0) all.emplace_back("seed", std::to_string(options.seed));
  Report report(team.is_root(), options.json);
  report.add_settings(all);
  return report;
}

Fields model_fields(const Model& model, const Options& options) {
  Fields fields = {{"model", model.name},
                   {"shape", describe(model.desc)},
                   {"format", Format(model.desc.format).name},
                   {"dtype", kDtypeNames[model.desc.dtype]}};
  if (model.desc.has_shared_format != 0) fields.emplace_back("shared_format", Format(model.desc.shared_format).name);
  if (options.skew != 0) fields.emplace_back("skew", options.skew, 2);
  return fields;
}

int calls_per_graph(const Team& team, double bytes) {
  return static_cast<int>(team.on_gpu() ? std::clamp(256e6 / bytes, 4.0, 200.0) : std::clamp(1e6 / bytes, 1.0, 20.0));
}

Group::Group(const Team& team, const CollectiveOptions& options, int rank) {
  const int columns = team.columns();
  for (int other = 0; other < team.size(); ++other) {
    if (options.cluster_axis == 0 && other % columns != rank % columns) continue;
    if (options.cluster_axis == 1 && other / columns != rank / columns) continue;
    if (other == rank) position = size();
    ranks.push_back(other);
  }
}

shunt_cluster_axis cluster_axis_of(const CollectiveOptions& options) {
  return options.cluster_axis ? SHUNT_CLUSTER_AXIS_0 + *options.cluster_axis : SHUNT_CLUSTER_AXIS_NONE;
}

Array allocate_tensor(const Rank& rank, const CollectiveOptions& options, int64_t bytes) {
  return options.staged ? rank.allocate(bytes) : rank.allocate_peer_visible(bytes);
}

Fields mesh_fields(const Team& team, const Options& options, const std::vector<int64_t>& shape) {
  const CollectiveOptions& collective = options.collective;
  std::string extents;
  for (const int64_t extent : shape) extents += text("{}{}", extents.empty() ? "" : "x", extent);
  return {{"transport", team.transport()},
          {"mesh", text("{}x{}", team.size() / team.columns(), team.columns())},
          {"cluster_axis", collective.cluster_axis ? std::to_string(*collective.cluster_axis) : "none"},
          {"tensors", collective.staged ? "staged" : "peer-visible"},
          {"shape", extents},
          {"dtype", kDtypeNames[options.dtype.value_or(SHUNT_DTYPE_BF16)]}};
}

}  // namespace shunt::cli
