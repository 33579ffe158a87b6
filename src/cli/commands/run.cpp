#include <algorithm>
#include <numeric>
#include <optional>

#include "commands/commands.h"
#include "moe/moe_job.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/progress.h"

namespace shunt::cli {
namespace {

constexpr const char* kTensorName = "hidden_states";
constexpr int64_t kDefaultTokens = 64;

struct Tokens {
  std::vector<int64_t> shape;  // ends in the hidden size
  shunt_dtype dtype;
  Bytes bytes;
};

Tokens read_tokens(const Options& options, const shunt_moe_desc& desc) {
  if (options.input.empty()) {
    const int64_t count = options.tokens.empty() ? kDefaultTokens : options.tokens[0];
    return {{count, desc.hidden}, desc.dtype, narrow(normal_values(count * desc.hidden, 1, options.seed), desc.dtype)};
  }
  const Tensor tensor(shunt_tensor_read, options.input.c_str(), kTensorName);
  const auto view = query<shunt_tensor_view>(shunt_tensor_get_view, tensor.get());
  const std::vector<int64_t> shape(view.shape, view.shape + view.num_dims);
  if (shape.empty() || shape.back() != desc.hidden) {
    fail("{}: the last dimension of {} is {}, but the layer's hidden size is {}", options.input, kTensorName,
         shape.empty() ? 1 : shape.back(), desc.hidden);
  }
  size_t bytes = bytes_of(view.dtype);
  for (const int64_t extent : shape) bytes *= extent;
  const auto* data = static_cast<const std::byte*>(view.data);
  return {shape, view.dtype, {data, data + bytes}};
}

void write_tokens(const std::string& path, const Tokens& like, const Floats& values) {
  const Bytes bytes = narrow(values, like.dtype);
  const auto view = sized<shunt_tensor_view>({.data = bytes.data(),
                                              .shape = like.shape.data(),
                                              .num_dims = static_cast<int32_t>(like.shape.size()),
                                              .dtype = like.dtype});
  check(shunt_tensor_write(path.c_str(), kTensorName, &view));
}

// A checkpoint's layer, or a random one.
class Source {
 public:
  explicit Source(const Options& options) {
    if (options.folder.empty()) {
      const Model model = choose_model(options, "tiny");
      name_ = text("a random layer ({})", model.name);
      desc_ = model.desc;
      random_.emplace(model, derive(options.seed, 0));
      return;
    }
    checkpoint_ = Checkpoint(shunt_checkpoint_open, options.folder.c_str());
    const auto found = query<shunt_checkpoint_info>(shunt_checkpoint_get_info, checkpoint_.get());
    layer_ = options.layer_index.value_or(found.first_moe_layer);
    name_ = text("{}, layer {} of {}", found.model_type, layer_, found.num_layers);
    desc_ = with_options(query<shunt_moe_desc>(shunt_checkpoint_describe, checkpoint_.get(), layer_), options);
  }

  const std::string& name() const { return name_; }
  const shunt_moe_desc& desc() const { return desc_; }
  const std::optional<RandomLayer>& random() const { return random_; }

  LayerWeights load(const Team& team, const Rank& rank, const ExpertMap& map, Progress& progress) const {
    if (random_) return random_->upload(rank, map.experts_on(rank.index(), team.size()));
    const auto desc = sized<shunt_layer_desc>({.slot_experts = map.slot_experts.data(),
                                               .progress = team.is_root() ? Progress::report : nullptr,
                                               .user_data = &progress,
                                               .layer = layer_,
                                               .rank = rank.index(),
                                               .num_ranks = team.size(),
                                               .num_slots = static_cast<int32_t>(map.slot_experts.size()),
                                               .has_format = 1,
                                               .format = desc_.format});
    const auto layer = std::make_shared<Layer>(shunt_layer_load, rank.context(), checkpoint_.get(), &desc);
    const shunt_moe_weights* weights = nullptr;
    check(shunt_layer_get_weights(layer->get(), &weights));
    return {layer, weights};
  }

 private:
  std::string name_;
  shunt_moe_desc desc_{};
  std::optional<RandomLayer> random_;
  Checkpoint checkpoint_;
  int layer_ = 0;
};

MoeJob::Result run_layer(Team& team, const Source& source, const shunt_moe_desc& desc, const ExpertMap& map,
                         const Bytes& tokens) {
  std::optional<Progress> progress(std::in_place);
  MoeJob job(team, desc, map, [&](const Rank& rank) { return source.load(team, rank, map, *progress); });
  progress.reset();
  job.set_input(tokens, {});
  MoeJob::Result result = job.run();
  team.say(text("time     {:.1f} us{}", job.time(),
                team.size() > 1 ? text(", over the {} transport", team.transport()) : ""));
  for (int rank = 0; rank < team.size(); ++rank) {
    team.say(text("rank {:<3} {} tokens, {} experts, load {}{} rows", rank, job.tokens_of(rank).count,
                  map.experts_on(rank, team.size()).size(), map.max_replicas > 0 ? "about " : "",
                  map.rows_on(rank, team.size(), result.load)));
  }
  return result;
}

// With no job id from the launcher, processes of two jobs may have met.
void check_same_job(Team& team, const Source& source, const Options& options, const Bytes& tokens) {
  const std::string_view input(reinterpret_cast<const char*>(tokens.data()), tokens.size());
  team.check_same("the layer", text("{}: {}", source.name(), describe(source.desc())));
  team.check_same("--seed", std::to_string(options.seed));
  team.check_same("the input's hash", text("{:016x}", std::hash<std::string_view>()(input)));
}

}  // namespace

void run(const Options& options) {
  Team team(options.team, 1);
  if (team.is_root()) check_writable(options.output);
  const Source source(options);
  shunt_moe_desc desc = source.desc();
  const Tokens input = read_tokens(options, desc);
  desc.dtype = options.dtype.value_or(input.dtype);
  desc.max_tokens = std::ssize(input.bytes) / bytes_of(input.dtype) / desc.hidden;
  const Bytes tokens = narrow(widen(input.bytes, input.dtype), desc.dtype);
  check_same_job(team, source, options, tokens);

  team.say("backend  " + team.describe());
  team.say(text("model    {}: {}", source.name(), describe(desc)));
  team.say(text("layer    {} weights, {} {} tokens in {}, {} combine", kFormatNames[desc.format], desc.max_tokens,
                kTokenModeNames[desc.token_mode], kDtypeNames[desc.dtype], kCombineNames[desc.combine]));
  MoeJob::Result result = run_layer(team, source, desc, ExpertMap::identity(desc.num_experts), tokens);
  if (const int replicas = options.layer.replicas; replicas > 0) {
    const ExpertMap map = ExpertMap::balanced(result.load, replicas, team.size());
    team.say(text("again    with {} more slots for the hottest experts", replicas));
    result = run_layer(team, source, desc, map, tokens);
  }

  if (const int64_t unmade = desc.max_tokens * desc.top_k - std::reduce(result.load.begin(), result.load.end());
      unmade > 0) {
    team.say(text("warning  {} choices went to no expert: the input or the router holds NaN or infinity", unmade));
  }
  if (source.random() && options.input.empty()) {
    const double error = source.random()->check_output(widen(tokens, desc.dtype), {}, result.output);
    team.say(text("error    {:.4f} against a plain computation of sampled tokens", error));
  }
  if (!options.output.empty() && team.is_root()) {
    write_tokens(options.output, input, result.output);
    team.say("wrote    " + options.output);
  }
}

}  // namespace shunt::cli
