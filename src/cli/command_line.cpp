#include "command_line.h"

#include <CLI/CLI.hpp>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <string_view>

#include "commands/commands.h"
#include "moe/models.h"
#include "support/errors.h"
#include "support/library.h"
#include "support/spelling.h"

namespace shunt::cli {
namespace {

constexpr int64_t kMaxElements = int64_t{1} << 40;

// `target` receives the position of the name, which is the C API's constant.
template <class Target, class Names>
CLI::Option* add_choice(CLI::App& app, const char* flag, Target& target, const Names& names, const char* help) {
  const std::vector<std::string> choices(names.begin(), names.end());
  const auto store = [&target, choices](const std::string& name) {
    target = static_cast<int32_t>(std::ranges::find(choices, name) - choices.begin());
  };
  return app.add_option_function<std::string>(flag, store, help)->transform(CLI::IsMember(choices, CLI::ignore_case));
}

// This reads decimal only. CLI11's own conversion would read 010 as octal, and lets NaN through a range.
template <class Number>
Number parse_number(const char* flag, std::string_view digits, Number low, Number high) {
  Number value{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error == std::errc() && end == digits.data() + digits.size() && value >= low && value <= high) return value;
  fail<UsageError>("{}: \"{}\" is not a {}number from {} to {}", flag, digits,
                   std::is_integral_v<Number> ? "whole " : "", low, high);
}

template <class Number, class Target>
CLI::Option* add_number(CLI::App& app, const char* flag, Target& target, Number low, Number high, const char* help) {
  const auto store = [=, &target](const std::string& digits) { target = parse_number(flag, digits, low, high); };
  return app.add_option_function<std::string>(flag, store, help)->type_name("N");
}

// Reads a list such as "2x4", which must have `fewest` to `most` extents.
std::vector<int64_t> parse_extents(const char* flag, const std::string& given, size_t fewest, size_t most) {
  std::vector<int64_t> extents;
  int64_t product = 1;
  for (size_t begin = 0; begin <= given.size();) {
    const size_t end = std::min(given.find_first_of("xX,", begin), given.size());
    extents.push_back(parse_number<int64_t>(flag, given.substr(begin, end - begin), 1, kMaxElements / product));
    product *= extents.back();
    begin = end + 1;
  }
  if (extents.size() < fewest || extents.size() > most) {
    fail<UsageError>("{} is {}; it takes {} extents, joined by x", flag, given,
                     fewest == most ? text("{}", most) : text("{} to {}", fewest, most));
  }
  return extents;
}

CLI::Option* add_shape(CLI::App& app, Options& options, size_t fewest, size_t most, const char* form,
                       const char* help) {
  const auto store = [=, &options](const std::string& given) {
    options.shape = parse_extents("--shape", given, fewest, most);
  };
  return app.add_option_function<std::string>("--shape", store, help)->type_name(form);
}

CLI::Option* add_tokens(CLI::App& app, Options& options, const char* help) {
  const auto store = [&options](const std::vector<std::string>& counts) {
    for (const std::string& count : counts)
      options.tokens.push_back(parse_number("--tokens", count, 1, SHUNT_MAX_TOKENS));
  };
  return app.add_option_function<std::vector<std::string>>("--tokens", store, help)->type_name("N")->delimiter(',');
}

CLI::Option* add_file(CLI::App& app, const char* flag, std::string& path, const char* help) {
  const auto refuse_empty = [](const std::string& given) { return given.empty() ? "the path is empty" : ""; };
  return app.add_option(flag, path, help)->type_name("PATH")->check(refuse_empty);
}

void add_json(CLI::App& app, Options& options) {
  const auto store = [&options](const std::string& path) {
    if (path.empty()) fail<UsageError>("--json: the path is empty");
    options.json = path;
  };
  app.add_option_function<std::string>("--json", store, "Also write the results here; - or no path prints only JSON")
      ->type_name("PATH")
      ->expected(0, 1)
      ->default_str(Report::kStandardOutput);
}

CLI::Option* add_one_batch(CLI::App& app, Options& options, const char* help) {
  return add_tokens(app, options, help)->expected(1)->allow_extra_args(false);
}

void add_team_options(CLI::App& app, Options& options) {
  TeamOptions& team = options.team;
  add_number(app, "--ranks", team.ranks, 1, SHUNT_MAX_RANKS, "Ranks in this process; under a launcher, one a process");
  add_choice(app, "--backend", team.backend, kBackendNames, "auto is CUDA where there is a GPU from Ampere on");
  add_choice(app, "--code-path", team.code_path, kCodePathNames, "Of the kernels; auto is portable except on Hopper");
  add_number(app, "--sm-budget", team.sm_budget, 1, 1024, "SMs of each rank (its even share of the GPU)");
  add_number(app, "--timeout", team.timeout_seconds, 0.001, 86400.0, "Seconds to wait for another rank (120)");
  app.add_option("--rendezvous", team.rendezvous, "Folder where a launcher's processes meet; shared, between hosts")
      ->type_name("PATH")
      ->envname("SHUNT_RENDEZVOUS");
  add_number<uint64_t>(app, "--seed", options.seed, 0, UINT64_MAX, "Of all random data (0)");
}

CLI::Option* add_ranks_per_host(CLI::App& app, Options& options) {
  return add_number(app, "--ranks-per-host", options.team.ranks_per_host, 1, SHUNT_MAX_RANKS,
                    "Ranks that count as one host (all that can share memory)");
}

void add_transport(CLI::App& app, Options& options) {
  add_choice(app, "--transport", options.team.transport, kTransportNames, "How ranks reach each other");
  add_ranks_per_host(app, options);
}

void add_mesh(CLI::App& app, Options& options) {
  const auto store = [&team = options.team](const std::string& given) {
    const std::vector<int64_t> extents = parse_extents("--mesh", given, 1, 2);
    const int64_t ranks = extents.size() == 2 ? extents[0] * extents[1] : extents[0];
    if (ranks > SHUNT_MAX_RANKS) fail<UsageError>("--mesh is {}; the limit is {} ranks", given, SHUNT_MAX_RANKS);
    if (team.ranks != 0 && team.ranks != ranks) fail<UsageError>("--mesh is {}, but --ranks is {}", given, team.ranks);
    team.ranks = static_cast<int>(ranks);
    team.columns = static_cast<int>(extents.back());
  };
  app.add_option_function<std::string>("--mesh", store, "The ranks as rows x columns (1x8)")->type_name("RxC");
  add_transport(app, options);
}

// Returns the options, so that the caller can make others exclude them.
std::vector<CLI::Option*> add_model_options(CLI::App& app, ModelOptions& model) {
  return {app.add_option("--model", model.name, "The shape of a random layer")
              ->transform(CLI::IsMember(model_names(), CLI::ignore_case)),
          add_number(app, "--hidden", model.hidden, 1, SHUNT_MAX_WIDTH, "Hidden size, in place of the model's"),
          add_number(app, "--experts", model.experts, 1, SHUNT_MAX_EXPERTS, "Experts, in place of the model's"),
          add_number(app, "--top-k", model.top_k, 1, SHUNT_MAX_TOP_K, "Experts per token, in place of the model's")};
}

CLI::Option* add_width(CLI::App& app, ModelOptions& model) {
  return add_number(app, "--intermediate", model.intermediate, 1, SHUNT_MAX_WIDTH,
                    "Expert width, in place of the model's");
}

void add_role_split(CLI::App& app, Options& options) {
  add_choice(app, "--role-split", options.layer.role_split, kToggleNames, "Copy and publisher warps in dispatch");
}

// Returns the options that describe a random layer.
std::vector<CLI::Option*> add_layer_options(CLI::App& app, Options& options) {
  LayerOptions& layer = options.layer;
  std::vector<CLI::Option*> random = add_model_options(app, options.model);
  random.push_back(add_width(app, options.model));
  random.push_back(add_number(app, "--shared-intermediate", options.model.shared_intermediate, 0, SHUNT_MAX_WIDTH,
                              "Width of the shared experts (0)"));
  add_choice(app, "--format", options.format, format_names(), "Of the weights (the model's own)");
  add_choice(app, "--shared-format", layer.shared_format, format_names(), "Of the shared experts, if not the same");
  add_choice(app, "--dtype", options.dtype, kDtypeNames, "Of the tokens (the input's, or bf16)");
  add_choice(app, "--combine", layer.combine, kCombineNames, "ordered gives the same bits on every run");
  add_choice(app, "--activation", layer.activation, kActivationNames, "In place of the model's");
  add_number(app, "--activation-limit", layer.activation_limit, 0.0F, 1e30F,
             "Caps gate and clamps up; 0 is none, or 7 for gpt-oss");
  add_choice(app, "--token-mode", layer.token_mode, kTokenModeNames, "Whether every rank holds all tokens");
  add_number(app, "--replicas", layer.replicas, 0, SHUNT_MAX_EXPERTS, "Extra slots, given to the hottest experts");
  add_role_split(app, options);
  add_transport(app, options);
  return random;
}

std::vector<CLI::Option*> add_routing_options(CLI::App& app, Options& options) {
  return {add_tokens(app, options, "Batch sizes, of all ranks together"),
          add_number(app, "--skew", options.skew, 0.0, 10.0, "Zipf exponent of the routing (0, uniform)")};
}

void add_gemm_options(CLI::App& app, Options& options) {
  add_choice(app, "--format", options.format, format_names(), "Of the weights (the model's own, or fp8)");
  add_choice(app, "--dtype", options.dtype, kDtypeNames, "Of the result (bf16)");
  add_number(app, "--tile-m", options.tile_m, 16, 128, "Rows of a tile, in place of the planner's choice");
  add_number(app, "--cta-group", options.cta_group, 1, 2, "Blocks that share a tile, likewise");
}

void add_collective_options(CLI::App& app, Options& options) {
  add_mesh(app, options);
  add_number(app, "--cluster-axis", options.collective.cluster_axis, 0, 1,
             "0 works within each column, 1 within each row");
  app.add_flag("--staged", options.collective.staged, "Ordinary tensors, in place of peer-visible ones");
}

void add_tensor_options(CLI::App& app, Options& options, const char* dim_help) {
  add_collective_options(app, options);
  add_shape(app, options, 1, SHUNT_MAX_DIMS, "AxBxC", "Each rank's input");
  add_number(app, "--dim", options.collective.dim, -SHUNT_MAX_DIMS, SHUNT_MAX_DIMS - 1, dim_help);
  add_choice(app, "--dtype", options.dtype, kDtypeNames, "Of the tensors (bf16)");
}

void exclude(CLI::Option* option, const std::vector<CLI::Option*>& others) {
  for (CLI::Option* other : others) option->excludes(other);
}

// The layer is a checkpoint's, or a random one.
void add_layer(CLI::App& app, Options& options) {
  CLI::Option* folder =
      add_file(app, "MODEL_DIR", options.folder, "A Hugging Face folder; with none, the layer is random");
  add_number(app, "--layer", options.layer_index, 0, INT32_MAX, "Which layer (the first with experts)")->needs(folder);
  exclude(folder, add_layer_options(app, options));
}

void define_run(CLI::App& app, Options& options) {
  add_file(app, "--input", options.input, "Safetensors file of hidden_states, and any router_states or input_ids");
  add_file(app, "--output", options.output, "Safetensors file to write, in the input's shape and dtype");
  add_one_batch(app, options, "Random tokens, of all ranks together (64)")->excludes("--input");
  app.add_flag("--check", options.check, "Compare the result with that of one rank of the CPU backend");
  add_json(app, options);
  add_team_options(app, options);
  add_layer(app, options);
}

void define_info(CLI::App& app, Options& options) {
  CLI::Option* folder =
      add_file(app, "MODEL_DIR", options.folder, "A Hugging Face folder to describe, in place of this machine");
  add_number(app, "--ranks", options.team.ranks, 1, SHUNT_MAX_RANKS, "Ranks that share the experts (1)")->needs(folder);
  add_ranks_per_host(app, options)->needs(folder);
  add_one_batch(app, options, "The largest batch, of all ranks together (8192)")->needs(folder);
  add_json(app, options);
}

void define_gemm(CLI::App& app, Options& options) {
  CLI::Option* shape = add_shape(app, options, 3, 3, "MxNxK", "One group, in place of a model's two GEMMs");
  add_number(app, "--groups", options.groups, 1, SHUNT_MAX_EXPERTS, "Groups of that shape (1)")->needs(shape);
  exclude(shape, add_model_options(app, options.model));
  exclude(shape, {add_width(app, options.model)});
  exclude(shape, add_routing_options(app, options));
  add_choice(app, "--layout", options.layout, kLayoutNames, "Of the groups' rows");
  add_gemm_options(app, options);
}

void define_dispatch(CLI::App& app, Options& options) {
  add_mesh(app, options);
  add_model_options(app, options.model);
  add_routing_options(app, options);
  add_shape(app, options, 2, SHUNT_MAX_DIMS, "TxH", "Each rank's tokens")->excludes("--tokens")->excludes("--hidden");
  add_choice(app, "--format", options.format, format_names(), "Of the rows (that of the model's activations)");
  add_choice(app, "--dtype", options.dtype, kDtypeNames, "Of the tokens (bf16)");
  add_role_split(app, options);
  app.add_flag("--halves", options.halves, "Call the send and receive halves apart");
}

void define_all_gather(CLI::App& app, Options& options) {
  CollectiveOptions& collective = options.collective;
  add_tensor_options(app, options, "Along which to gather; may be negative (0)");
  add_choice(app, "--topology", collective.topology, kTopologyNames, "The schedule");
  add_number(app, "--num-links", collective.num_links, 1, INT32_MAX, "Independent channels per hop");
  add_number(app, "--num-workers", collective.num_workers, 1, INT32_MAX, "Blocks, or CPU threads, per link");
  add_number(app, "--num-buffers-per-channel", collective.num_buffers_per_channel, 1, INT32_MAX,
             "Staging slots in flight");
  add_choice(app, "--memory", collective.memory, kMemoryNames, "Where the output lives");
}

void define_all_reduce(CLI::App& app, Options& options) {
  add_collective_options(app, options);
  add_shape(app, options, 1, SHUNT_MAX_DIMS, "AxBxC", "Each rank's input");
  add_choice(app, "--dtype", options.dtype, kDtypeNames, "Of the tensors (bf16)");
}

void define_check(CLI::App& app, Options& options) {
  add_json(app, options);
  add_team_options(app, options);
  add_transport(app, options);
}

[[noreturn]] void refuse_unknown_word(const CLI::App& app) {
  const std::string word = app.remaining(true).at(0);
  const CLI::App* command = &app;
  while (!command->get_subcommands().empty()) command = command->get_subcommands()[0];
  std::vector<std::string> known;
  for (const CLI::App* below : command->get_subcommands(nullptr)) known.push_back(below->get_name());
  for (const CLI::Option* option : command->get_options()) known.push_back(option->get_name());
  const std::string guess = closest_word(word.substr(0, word.find('=')), known);
  fail<UsageError>("this command does not take {}{}\nAdd --help to see the options.", word,
                   guess.empty() ? "" : text("; did you mean {}?", guess));
}

}  // namespace

Command parse_command_line(int argc, char** argv, Options& options) {
  Command chosen = nullptr;
  const auto add_command = [&](CLI::App& parent, const char* name, Command command, const char* help) -> CLI::App& {
    return *parent.add_subcommand(name, help)->callback([&chosen, command] { chosen = command; });
  };
  CLI::App app("The expert-parallel MoE layer and its collectives", "shunt");
  app.set_version_flag("--version", "shunt " + library_version());
  app.require_subcommand(0, 1);
  define_run(add_command(app, "run", run, "Run one MoE layer, from a checkpoint or random"), options);
  define_info(add_command(app, "info", info, "Say what this machine can run, or what a model needs"), options);
  define_check(add_command(app, "check", check_machine, "Check and time every operation among the ranks"), options);

  CLI::App& bench = *app.add_subcommand("bench", "Check an operation's result, then time it")->require_subcommand(0, 1);
  const auto add_bench = [&](const char* name, Command command, const char* help) -> CLI::App& {
    CLI::App& added = add_command(bench, name, command, help);
    add_json(added, options);
    add_team_options(added, options);
    return added;
  };
  CLI::App& moe = add_bench("moe", bench_moe, "The whole layer, from tokens and logits to output");
  add_routing_options(moe, options);
  add_layer(moe, options);
  define_gemm(add_bench("gemm", bench_gemm, "The grouped GEMM"), options);
  define_dispatch(add_bench("dispatch", bench_dispatch, "Dispatch, and the combine that answers it"), options);
  add_tensor_options(add_bench("reduce-scatter", bench_reduce_scatter, "Reduce-scatter, beside a plain copy"), options,
                     "Along which to scatter; may be negative (flat)");
  define_all_gather(add_bench("all-gather", bench_all_gather, "All-gather, beside a plain copy"), options);
  define_all_reduce(add_bench("all-reduce", bench_all_reduce, "All-reduce, beside a plain copy"), options);
  CLI::App& fused =
      add_bench("gemm-reduce-scatter", bench_gemm_reduce_scatter, "The two fused, beside the two in turn");
  add_collective_options(fused, options);
  add_shape(fused, options, 3, 3, "MxNxK", "Each rank's GEMM");
  add_gemm_options(fused, options);
  app.add_subcommand("help", "Describe a command");
  app.add_subcommand("version", "Print the version")->callback([&app] { throw CLI::CallForVersion(app.version(), 0); });

  // `help bench moe` becomes `bench moe --help`. CLI11 takes the arguments in reverse.
  const bool is_help = argc > 1 && std::string_view(argv[1]) == "help";
  std::vector<std::string> arguments;
  if (is_help) arguments.emplace_back("--help");
  for (int at = argc - 1; at > (is_help ? 1 : 0); --at) arguments.emplace_back(argv[at]);
  try {
    app.parse(arguments);
  } catch (const CLI::Success& request) {
    if (is_help && !app.remaining(true).empty()) refuse_unknown_word(app);
    app.exit(request);
    return nullptr;
  } catch (const CLI::ExtrasError&) {
    refuse_unknown_word(app);
  } catch (const CLI::ParseError& error) {
    fail<UsageError>("{}\nAdd --help to see the options.", error.what());
  }
  if (chosen == nullptr) fail<UsageError>("name a {}\n\n{}", bench.parsed() ? "benchmark" : "command", app.help());
  if ((chosen == run || chosen == info) && options.tokens.size() > 1)
    fail<UsageError>("--tokens takes one number here");
  return chosen;
}

}  // namespace shunt::cli
