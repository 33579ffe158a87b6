// The layer across hosts, against the reference.
#include <algorithm>

#include "hosts/layouts.h"
#include "moe/fixture.h"
#include "moe/problem.h"
#include "support/backend.h"
#include "support/compare.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

// The ranks' batches differ, and one is empty.
MoeCase on_hosts(MoeCase param, const HostLayout& layout) {
  param.mesh.hosts = layout.sizes;
  param.tokens.clear();
  for (int rank = 0; rank < layout.num_ranks(); ++rank) param.tokens.push_back((37 + 23 * rank) % 60 % 41);
  return param;
}

void set_exact(const Layer& layer, bool is_exact) {
  for (const Rank& rank : layer.ranks())
    REQUIRE_OK(shunt_plan_send_exact_sizes(layer[rank.index()].plan().get(), is_exact ? 1 : 0));
}

// With exact sizes a call waits for its peers, so each rank has a thread.
std::vector<Table> run_on_threads(const Layer& layer, const std::vector<Batch>& batches) {
  const std::vector<MoeCall> calls = layer.prepare(batches);
  on_threads(layer.ranks().size(), [&](int rank) { calls[rank].execute(); });
  layer.finish();
  std::vector<Table> outputs(calls.size());
  std::ranges::transform(calls, outputs.begin(), &MoeCall::result);
  return outputs;
}

void expect_same_bits(const std::vector<Table>& got, const std::vector<Table>& expected) {
  for (size_t rank = 0; rank < got.size(); ++rank) EXPECT_TRUE(is_equal(got[rank], expected[rank])) << "rank " << rank;
}

CPU_CASES(HostsLayer, MatchesTheReferenceInEveryMode, host_layouts()) {
  for (const shunt_combine_mode combine : {SHUNT_COMBINE_ORDERED, SHUNT_COMBINE_REDUCE}) {
    for (const int64_t exchange_bytes : {0, 1}) {
      SCOPED_TRACE("combine mode " + std::to_string(combine) + ", exchange_bytes " + std::to_string(exchange_bytes));
      const MoeCase layer_case = on_hosts(
          {.format = SHUNT_FORMAT_FP8,
           .desc = {.hidden = 48, .intermediate = 16, .shared_intermediate = 16, .num_experts = 11, .combine = combine},
           .source = Source::kMatrix,
           .mesh = {.exchange_bytes = exchange_bytes}},
          param);
      const Problem problem(layer_case);
      const Layer layer(backend, param.num_ranks(), problem.model, layer_case.mesh);
      const std::vector<Table> planned = layer.run(problem.batches);
      problem.check(planned);
      set_exact(layer, true);
      const std::vector<Table> exact = run_on_threads(layer, problem.batches);
      problem.check(exact);
      if (combine == SHUNT_COMBINE_ORDERED) expect_same_bits(exact, planned);
    }
  }
}

std::vector<MoeCase> shape_cases() {
  std::vector<MoeCase> cases = for_each_format<MoeCase>({{.name = "plain"}});
  for (const MoeCase& shape : std::vector<MoeCase>{
           {.name = "f32_tokens", .desc = {.dtype = SHUNT_DTYPE_F32}, .source = Source::kLogits, .gap = 8},
           {.name = "f16_tokens_reduced", .desc = {.dtype = SHUNT_DTYPE_F16, .combine = SHUNT_COMBINE_REDUCE}},
           {.name = "fewer_experts_than_ranks", .desc = {.num_experts = 3, .top_k = 2}},
           {.name = "most_choices", .desc = {.hidden = 16, .intermediate = 16, .num_experts = 99, .top_k = 32}},
           {.name = "copied_rows", .desc = {.hidden = 16, .intermediate = 2064, .num_experts = 6, .top_k = 1}},
           {.name = "role_split", .desc = {.hidden = 512, .intermediate = 16, .role_split = SHUNT_TOGGLE_ON}},
           {.name = "much_spare", .desc = {.max_tokens = 3000, .hidden = 16}},
       }) {
    cases.push_back(shape);
  }
  return cases;
}

EXEMPT_TEST(HostsLayer, Shape, kThreadSanitizer);  // more of the same
CPU_CASES(HostsLayer, Shape, shape_cases()) { run_and_check(backend, on_hosts(param, {"", {1, 3, 2}})); }

// Expert e multiplies by e + 1, and lies on rank e. Host 0 adds 256 + 1 and rounds that to 256, and host 1's 1 is then
// lost as well. One host gives 258.
CPU_TEST(HostsLayer, RoundsEachHostsSumOnce) {
  const Model model = fixture_model({.top_k = 3});
  Batch batch = fixture_batch(model, 2, {0, 1, 3});
  batch.weights.values = {256, 0.5, 0.25, 256, 0.5, 0.25};
  for (const auto& [hosts, sum] : {std::pair{std::vector{4}, 258.0}, {{2, 2}, 256.0}, {{1, 3}, 258.0}}) {
    for (const Table& output : Layer(backend, 4, model, {.hosts = hosts}).run(std::vector(4, batch)))
      EXPECT_TRUE(is_equal(output, Table(2, model.desc.hidden, sum))) << hosts[0] << " ranks on the first host";
  }
}

CPU_CASES(HostsLayer, ReportsAnOverflowOnEveryRank, host_layouts()) {
  const int ranks = param.num_ranks();
  Model model = fixture_model({.num_experts = ranks, .top_k = 1});
  model.desc.receive_capacity = 2 * ranks;
  const Layer layer(backend, ranks, model, {.hosts = param.sizes});
  std::vector batches(ranks, fixture_batch(model, 2, {1}));
  for (const Table& output : layer.run(batches)) EXPECT_TRUE(has_rows(output, {2}));
  batches[0] = fixture_batch(model, 3, {1});
  layer.run(batches, SHUNT_ERROR_OVERFLOW, "rank 1");
  expect_rows(layer, fixture_batch(model, 2, {0}), {1});
}

// Replicas multiply by different factors here, so a token that took another turn in a later round would show.
CPU_TEST(HostsLayer, KeepsTheReplicasTurnsAndCountsTheLoadInRounds) {
  Model model = fixture_model({.max_tokens = 40, .num_experts = 3, .top_k = 1});
  model.desc.max_replicas = 3;
  const Layer layer(backend, 3, model, {.hosts = {2, 1}, .exchange_bytes = 1});
  layer.set_expert_map({0, 1, 2, 1, -1, -1, 2, -1, -1});
  std::vector<MoeCall> calls = layer.prepare(std::vector(3, fixture_batch(model, 40, {0})));
  const DeviceArray load(layer.ranks()[0], std::vector<int64_t>(3));
  calls[0].args.expert_load = load.data<int64_t>();
  for (const MoeCall& call : calls) call.execute();
  layer.finish();
  EXPECT_TRUE(has_rows(calls[0].result(), {1, 2, 3}));
  EXPECT_TRUE(has_rows(calls[2].result(), {3, 1, 2}));
  EXPECT_EQ(load.read<int64_t>(), (std::vector<int64_t>{40, 0, 0}));
}

// Ranks run ahead of each other through calls of changing size, the last of them replayed from a graph.
CPU_CASES(HostsLayer, RunsAheadAndReplays, host_layouts()) {
  const Model model = fixture_model({.max_tokens = 40, .width = 16});
  const Layer layer(backend, param.num_ranks(), model, {.hosts = param.sizes, .exchange_bytes = 1});
  const std::vector<int> sizes = {40, 1, 17, 0, 33};
  std::vector<std::vector<MoeCall>> steps;
  for (size_t step = 0; step < sizes.size(); ++step) {
    const Batch batch = fixture_batch(model, sizes[step], {static_cast<int32_t>(step % 3), 3});
    steps.push_back(layer.prepare(std::vector(param.num_ranks(), batch)));
  }
  Random random;
  std::vector<Graph> graphs;
  for (const Rank& rank : layer.ranks()) {
    for (size_t step = 0; step < steps.size(); ++step) {
      REQUIRE_OK(shunt_plan_limit_tokens(layer[rank.index()].plan().get(), sizes[step]));
      rank.delay(random.below(2000));
      if (step + 1 < steps.size()) steps[step][rank.index()].execute();
    }
    graphs.push_back(rank.capture([&] { steps.back()[rank.index()].execute(); }));
    for (int replay = 0; replay < 2; ++replay) rank.launch(graphs.back());
  }
  layer.finish();
  for (size_t step = 0; step < steps.size(); ++step) {
    for (const MoeCall& call : steps[step])
      EXPECT_TRUE(has_rows(call.result(), {(static_cast<double>(step % 3) + 5) / 2})) << "step " << step;
  }
}

BACKEND_TEST(HostsLayer, RefusesToCaptureExactSizes) {
  const Model model = fixture_model();
  const Layer layer(backend, 2, model);
  const Batch batch = fixture_batch(model, 2, {0, 3});
  const std::vector<MoeCall> calls = layer.prepare({batch, batch});
  set_exact(layer, true);
  layer.ranks()[0].capture([&] { EXPECT_INVALID(layer[0].try_execute(calls[0].args), "shunt_plan_send_exact_sizes"); });
  expect_rows(layer, batch, {2.5});
  EXPECT_INVALID(shunt_plan_send_exact_sizes(nullptr, 1), "plan");
}

}  // namespace
}  // namespace shunt::test
