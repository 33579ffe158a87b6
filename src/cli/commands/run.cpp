// `shunt run`: one MoE layer on one batch of tokens.
#include <algorithm>
#include <numeric>

#include "commands/commands.h"
#include "moe/cpu_check.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/report.h"

namespace shunt::cli {
namespace {

constexpr const char* kTensorName = "hidden_states";
constexpr int64_t kRandomTokens = 64;
constexpr int64_t kMostCheckedTokens = 256;

struct Tokens {
  std::vector<int64_t> shape;  // the last extent is the hidden size
  shunt_dtype dtype;
  Table values;
  RouterInputs router;
};

Tokens read_rows(const std::string& path, const char* name, int64_t hidden) {
  const Tensor tensor(shunt_tensor_read, path.c_str(), name);
  const auto view = query<shunt_tensor_view>(shunt_tensor_get_view, tensor.get());
  const std::vector<int64_t> shape(view.shape, view.shape + view.num_dims);
  if (shape.empty() || shape.back() != hidden) {
    fail("{}: the last dimension of {} is {}, but the layer's hidden size is {}", path, name,
         shape.empty() ? 1 : shape.back(), hidden);
  }
  const int64_t count = std::accumulate(shape.begin(), shape.end() - 1, int64_t{1}, std::multiplies());
  return {shape, view.dtype, from_bytes(view.data, count, hidden, view.dtype)};
}

// A router with a norm of its own reads the residual stream, from before the experts' norm.
Tokens read_tokens(const Options& options, const shunt_moe_desc& desc) {
  if (options.input.empty()) {
    const int64_t count = options.tokens.empty() ? kRandomTokens : options.tokens[0];
    return {{count, desc.hidden}, desc.dtype, normal_values(count, desc.hidden, 1, options.seed)};
  }
  Tokens tokens = read_rows(options.input, kTensorName, desc.hidden);
  if (desc.has_router_norm == 0) return tokens;
  tokens.router.states = read_rows(options.input, "router_states", desc.hidden).values;
  if (tokens.router.states.rows != tokens.values.rows) {
    fail("{}: router_states has {} tokens, but {} has {}", options.input, tokens.router.states.rows, kTensorName,
         tokens.values.rows);
  }
  return tokens;
}

// Only the loaded router tells whether the tokens' ids choose their experts.
std::vector<int32_t> read_token_ids(const Options& options, const shunt_router& router, int64_t count) {
  if (router.id_table == nullptr || options.input.empty()) return random_token_ids(router, count, options.seed);
  std::vector<int32_t> ids(count);
  check(shunt_tensor_read_ids(options.input.c_str(), "input_ids", ids.data(), count));
  for (const int32_t id : ids) {
    if (id < router.id_table_rows) continue;
    fail("{}: input_ids holds {}, but the model's vocabulary has {} tokens", options.input, id, router.id_table_rows);
  }
  return ids;
}

void write_tokens(const std::string& path, const Tokens& like, const Table& values) {
  const Bytes bytes = to_bytes(values, like.dtype);
  const auto view = sized<shunt_tensor_view>({.data = bytes.data(),
                                              .shape = like.shape.data(),
                                              .num_dims = static_cast<int32_t>(like.shape.size()),
                                              .dtype = like.dtype});
  check(shunt_tensor_write(path.c_str(), kTensorName, &view));
}

// Runs and times the layer with one placement of its experts. Only the last placement's figures go into the JSON.
MoeJob::Result run_layer(Team& team, Report& report, MoeJob& job, const ExpertMap& map, bool is_last) {
  if (const std::string reason = team.why_nccl(); !reason.empty()) report.say("fallback", reason);
  MoeJob::Result result = job.run();
  const double microseconds = job.time();
  report.say("time", text("{:.1f} us{}", microseconds,
                          team.size() > 1 ? text(", over the {} transport", team.transport()) : ""));
  if (is_last) report.record({{"transport", team.transport()}, {"us", microseconds, 1}});
  for (int rank = 0; rank < team.size(); ++rank) {
    const int64_t own_tokens = job.tokens_of(rank).count;
    const int64_t experts = std::ssize(map.experts_on(rank, team.size()));
    const int64_t rows = map.rows_on(rank, team.size(), result.load);
    report.say(text("rank {}", rank), text("{} tokens, {} experts, load {}{} rows", own_tokens, experts,
                                           map.max_replicas > 0 ? "about " : "", rows));
    if (is_last) report.record_row({{"rank", rank}, {"tokens", own_tokens}, {"experts", experts}, {"load", rows}});
  }
  return result;
}

// If the launcher gives no job id, the processes of two jobs can meet by mistake.
void check_same_job(Team& team, const Model& model, const Options& options, const Bytes& tokens) {
  const std::string_view input(reinterpret_cast<const char*>(tokens.data()), tokens.size());
  team.check_same("the layer", text("{}: {}", model.name, describe(model.desc)));
  team.check_same("--seed", std::to_string(options.seed));
  team.check_same("the input's hash", text("{:016x}", std::hash<std::string_view>()(input)));
}

void add_settings(Report& report, const Team& team, const LayerSource& source, const shunt_moe_desc& desc) {
  const std::string& name = source.model().name;
  report.say("backend", team.describe());
  if (const std::string reason = team.why_cpu(); !reason.empty()) report.say("fallback", reason);
  report.say("model", text("{}: {}", source.random() ? text("a random layer ({})", name) : name, describe(desc)));
  report.say("layer", text("{}, {} {} tokens in {}, {} combine", describe_weights(desc), desc.max_tokens,
                           kTokenModeNames[desc.token_mode], kDtypeNames[desc.dtype], kCombineNames[desc.combine]));
  report.say("block", describe_features(desc));
  report.record({{"model", name},
                 {"tokens", desc.max_tokens},
                 {"dtype", kDtypeNames[desc.dtype]},
                 {"token_mode", kTokenModeNames[desc.token_mode]},
                 {"combine", kCombineNames[desc.combine]}});
  report.record(layer_fields(desc));
}

}  // namespace

void run(const Options& options) {
  Team team(options.team, 1);
  Report report(team.is_root(), options.json);
  if (team.is_root()) check_writable(options.output);
  const LayerSource source(options, "tiny");
  shunt_moe_desc desc = source.model().desc;
  Tokens input = read_tokens(options, desc);
  desc.dtype = options.dtype.value_or(input.dtype);
  desc.max_tokens = input.values.rows;
  input.values = test::rounded(std::move(input.values), desc.dtype);
  input.router.states = test::rounded(std::move(input.router.states), desc.dtype);
  const Bytes tokens = to_bytes(input.values, desc.dtype);
  check_same_job(team, source.model(), options, tokens);
  add_settings(report, team, source, desc);

  const auto run_with = [&](const ExpertMap& map, bool is_last) {
    MoeJob job = source.start(team, desc, map);
    input.router.token_ids = read_token_ids(options, *job.local_weights().router, desc.max_tokens);
    job.set_input(tokens, {}, input.router);
    return run_layer(team, report, job, map, is_last);
  };
  const int replicas = options.layer.replicas;
  MoeJob::Result result = run_with(ExpertMap::identity(desc.num_experts), replicas == 0);
  if (replicas > 0) {
    const ExpertMap map = ExpertMap::balanced(result.load, replicas, team.size());
    report.say("again", text("with {} more slots for the hottest experts", replicas));
    result = run_with(map, true);
  }
  if (!team.is_root()) return;

  // The load does not count the choices of an identity expert, so they cannot be told from the choices of none.
  const bool has_identity = desc.num_identity_experts > 0;
  const int64_t unrouted = desc.max_tokens * desc.top_k - std::reduce(result.load.begin(), result.load.end());
  if (has_identity) {
    report.say("identity", text("{} choices needed no expert", unrouted));
  } else if (unrouted > 0) {
    report.say("warning",
               text("{} choices went to no expert: the input or the router holds NaN or infinity", unrouted));
  }
  report.record(team.fields());
  report.record({{"replicas", replicas}, {"unrouted_choices", unrouted}});
  if (source.random() && options.input.empty()) {
    const double error = source.random()->check_output(input.values, {}, result.output, team.spans_hosts());
    report.say("error", text("{:.4f} against a plain computation of sampled tokens", error));
    report.record({{"error", error, 4}});
  }
  if (options.check) {
    const auto [compared, error] =
        CpuCheck(source, desc, kMostCheckedTokens).check_output(input.values, input.router, {}, result.output);
    report.say("check", text("{:.4f} against one rank of the CPU backend, on {} tokens", error, compared));
    report.record({{"check_error", error, 4}, {"checked_tokens", compared}});
  }
  if (!options.output.empty()) {
    write_tokens(options.output, input, result.output);
    report.say("wrote", options.output);
  }
  report.save();
}

}  // namespace shunt::cli
