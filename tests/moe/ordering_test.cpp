// Graphs, streams, threads and late ranks, on the hand-checkable fixture.
#include <algorithm>
#include <array>
#include <barrier>

#include "moe/fixture.h"
#include "support/backend.h"
#include "support/compare.h"
#include "support/environment.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

std::vector<Graph> capture(const std::vector<MoeCall>& calls) {
  std::vector<Graph> graphs;
  graphs.reserve(calls.size());
  for (const MoeCall& call : calls) graphs.push_back(call.moe.rank().capture([&] { call.execute(); }));
  return graphs;
}

// A rank's epochs start 128 short of wrapping, so the replays cross the wrap. All are queued with no wait on the host.
EXEMPT_TEST(MoeRanks, GraphReplay, kRacecheck);  // so many queued launches fill the host's memory
BACKEND_CASES(MoeRanks, GraphReplay, fixture_modes()) {
  constexpr int kReplays = 300;
  const Model model = fixture_model({}, param);
  const Layer layer(backend, param.ranks, model);
  const std::array batches{fixture_batch(model, 1, {0, 1}), fixture_batch(model, 1, {2, 3}, 2.0),
                           fixture_batch(model, 1, {0, 3})};
  const std::vector<MoeCall> calls = layer.prepare(std::vector(param.ranks, batches[0]));
  const std::vector<Graph> graphs = capture(calls);
  std::vector<std::vector<MoeCall>> sources;
  sources.reserve(batches.size());
  for (const Batch& batch : batches) sources.push_back(layer.prepare(std::vector(param.ranks, batch)));
  std::vector<DeviceMatrix> histories;
  for (const Rank& rank : layer.ranks()) histories.emplace_back(rank, kReplays, 128, SHUNT_DTYPE_BF16);

  for (int replay = 0; replay < kReplays; ++replay) {
    for (const Rank& rank : layer.ranks()) {
      const MoeCall& call = calls[rank.index()];
      const MoeCall& source = sources[replay % 3][rank.index()];
      const size_t row_bytes = call.input.array().size();
      if (rank.index() == param.ranks - 1 && replay % 7 == 0) rank.delay(200);
      rank.copy(call.input.data(), source.input.data(), row_bytes);
      rank.copy(call.ids.data(), source.ids.data(), call.ids.size());
      rank.launch(graphs[rank.index()]);
      rank.copy(histories[rank.index()].array().data() + replay * row_bytes, call.output.data(), row_bytes);
    }
  }
  layer.finish();
  for (const DeviceMatrix& history : histories) EXPECT_TRUE(has_rows(history.read(), {1.5, 14, 2.5}));
}

// Every sum has two terms, so even `reduce` has one answer.
BACKEND_CASES(MoeFixture, MixedGraphs, fixture_modes()) {
  const Model model = fixture_model({}, param);
  const Layer layer(backend, param.ranks, model);
  Random random;
  struct Size {
    std::vector<Table> eager;
    std::vector<MoeCall> calls;
    std::vector<Graph> graphs;
  };
  std::array<Size, 9> sizes;
  for (const int tokens : {1, 3, 8}) {
    std::vector batches(param.ranks, fixture_batch(model, tokens, {0, 3, 2, 1, 1, 0}));
    for (Batch& batch : batches) batch.tokens = random.table(tokens, 128, SHUNT_DTYPE_BF16);
    sizes[tokens].eager = layer.run(batches);
    sizes[tokens].calls = layer.prepare(batches);
    if (tokens != 3) sizes[tokens].graphs = capture(sizes[tokens].calls);
  }
  for (const int tokens : {8, 1, 1, 3, 8}) {
    const auto& [eager, calls, graphs] = sizes[tokens];
    for (const MoeCall& call : calls) call.output.array().fill();
    for (const Rank& rank : layer.ranks())
      graphs.empty() ? calls[rank.index()].execute() : rank.launch(graphs[rank.index()]);
    layer.finish();
    for (int rank = 0; rank < param.ranks; ++rank)
      EXPECT_TRUE(is_equal(calls[rank].output.read(), eager[rank])) << tokens;
  }
}

BACKEND_CASES(MoeRanks, StreamOrder, fixture_modes()) {
  const Model model = fixture_model({}, param);
  const Layer layer(backend, param.ranks, model);
  const std::vector<MoeCall> calls = layer.prepare(std::vector(param.ranks, fixture_batch(model, 4, {0, 1})));
  const std::vector<MoeCall> later = layer.prepare(std::vector(param.ranks, fixture_batch(model, 4, {2, 3}, 9.0)));
  for (const Rank& rank : layer.ranks()) {
    const MoeCall& call = calls[rank.index()];
    rank.delay(5000);
    rank.copy(call.ids.data(), later[rank.index()].ids.data(), call.ids.size());
    call.execute();
    rank.copy(call.input.data(), later[rank.index()].input.data(), call.input.array().size());
  }
  layer.finish();
  for (const MoeCall& call : calls) EXPECT_TRUE(has_rows(call.output.read(), {3.5}));
}

// One layer's output is the next one's input, through one plan and one workspace: 1, then 1.5, then 1.5^3.
BACKEND_CASES(MoeRanks, ChainedLayers, fixture_modes()) {
  const Model model = fixture_model({}, param);
  const Layer layer(backend, param.ranks, model);
  const std::vector batches(param.ranks, fixture_batch(model, 9, {0, 1}));
  const std::vector<MoeCall> first = layer.prepare(batches);
  std::vector<MoeCall> second = layer.prepare(batches);
  for (int rank = 0; rank < param.ranks; ++rank) {
    second[rank].args.input = first[rank].output.data();
    first[rank].execute();
    second[rank].execute();
  }
  layer.finish();
  for (const MoeCall& call : second) EXPECT_TRUE(has_rows(call.output.read(), {3.375}));
}

// Each thread makes its own context and plan, and its own kind of mistake.
BACKEND_TEST(MoeRanks, Threads) {
  const int rounds_per_check = std::max(50 / slowdown(), 1);  // racecheck takes host memory for each queued launch
  std::barrier both(2);
  on_threads(2, [&](int thread) {
    both.arrive_and_wait();
    const int64_t tokens = thread == 0 ? 1 : 512;
    const Model model = fixture_model({.max_tokens = tokens});
    const Layer layer(backend, 1, model);
    const MoeCall call(layer[0], fixture_batch(model, tokens, {0, 1}));
    shunt_moe_args bad = call.args;
    (thread == 0 ? bad.num_tokens : bad.output_stride) = -1;
    for (int round = 0; round < 20 * rounds_per_check; ++round) {
      const shunt_status refusal = layer[0].try_execute(bad);
      call.execute();
      if (round % rounds_per_check == 0) {
        EXPECT_TRUE(has_rows(call.output.read(), {1.5}));
      }
      EXPECT_INVALID(refusal, thread == 0 ? "num_tokens" : "output_stride");
    }
    layer.finish();
    EXPECT_TRUE(has_rows(call.output.read(), {1.5}));
  });
}

struct Drive {
  std::string name;
  int ranks;
  shunt_combine_mode combine = SHUNT_COMBINE_ORDERED;
};

// A thread for each rank queues many steps with changing routing and sizes, stalling at random.
BACKEND_CASES(MoeRanks, EachOnItsOwnThread,
              (std::vector<Drive>{{"r2", 2}, {"r3", 3}, {"r8", 8}, {"reduce_r3", 3, SHUNT_COMBINE_REDUCE}})) {
  constexpr int kSteps = 12;
  const Model model = fixture_model({.num_experts = 8}, {.combine = param.combine});
  const Layer layer(backend, param.ranks, model);
  Random random;
  std::vector<std::vector<MoeCall>> steps;
  std::vector<double> values;
  while (steps.size() < kSteps) {
    const Ids ids{static_cast<int32_t>(random.below(8)), static_cast<int32_t>(random.below(8))};
    std::vector<Batch> batches;
    while (std::ssize(batches) < param.ranks) batches.push_back(fixture_batch(model, random.below(4) * 5, ids));
    steps.push_back(layer.prepare(batches));
    values.push_back((ids[0] + ids[1] + 2) / 2.0);
  }
  on_threads(param.ranks, [&](int rank) {
    Random own(rank);
    for (const std::vector<MoeCall>& calls : steps) {
      if (own.below(3) == 0) layer.ranks()[rank].delay(own.below(2000));
      calls[rank].execute();
    }
  });
  layer.finish();
  for (int step = 0; step < kSteps; ++step) {
    for (const MoeCall& call : steps[step]) {
      EXPECT_TRUE(has_rows(call.output.read(), {values[step]}))
          << "step " << step << ", rank " << call.moe.rank().index();
    }
  }
}

BACKEND_TEST(MoeRanks, DeadPeer) {
  for (const shunt_combine_mode combine : {SHUNT_COMBINE_ORDERED, SHUNT_COMBINE_REDUCE}) {
    const Model model = fixture_model({}, {.combine = combine});
    const Layer layer(backend, 2, model, {.timeout_ms = 200});
    const MoeCall call(layer[0], fixture_batch(model, 3, {0, 3}));
    call.execute();
    EXPECT_STATUS(layer[0].plan().finish(), SHUNT_ERROR_TIMEOUT, "rank 1");
    EXPECT_STATUS(layer[0].try_execute(call.args), SHUNT_ERROR_TIMEOUT, "rank 1");
  }
  const Model model = fixture_model();
  expect_rows(Layer(backend, 2, model), fixture_batch(model, 3, {0, 1}), {1.5});
}

struct Disagreement {
  std::string name;  // of the field
  void (*change)(shunt_moe_desc&);
};

BACKEND_CASES(MoeFixture, Disagreement,
              (std::vector<Disagreement>{
                  {"max_tokens", [](shunt_moe_desc& desc) { desc.max_tokens = 8; }},
                  {"receive_capacity", [](shunt_moe_desc& desc) { desc.receive_capacity = 8; }},
                  {"hidden", [](shunt_moe_desc& desc) { desc.hidden = 256; }},
                  {"num_experts", [](shunt_moe_desc& desc) { desc.num_experts = 6; }},
                  {"top_k", [](shunt_moe_desc& desc) { desc.top_k = 1; }},
                  {"dtype", [](shunt_moe_desc& desc) { desc.dtype = SHUNT_DTYPE_F16; }},
                  {"format", [](shunt_moe_desc& desc) { desc.format = SHUNT_FORMAT_BF16; }},
                  {"combine", [](shunt_moe_desc& desc) { desc.combine = SHUNT_COMBINE_REDUCE; }},
                  {"activation_limit", [](shunt_moe_desc& desc) { desc.activation_limit = 7; }},
                  {"scoring", [](shunt_moe_desc& desc) { desc.scoring = SHUNT_SCORING_SIGMOID; }},
                  {"renormalize", [](shunt_moe_desc& desc) { desc.renormalize = 1; }},
                  {"num_groups", [](shunt_moe_desc& desc) { desc.num_groups = 2; }},
                  {"routed_scale", [](shunt_moe_desc& desc) { desc.routed_scale = 2.5F; }},
              })) {
  const Ranks ranks(backend, 2);
  shunt_moe_desc desc = sized(fixture_model().desc);
  const Plan first(ranks[0], shunt_moe_plan, desc);
  param.change(desc);
  const Plan second(ranks[1], shunt_moe_plan, desc);
  Bytes tickets(2 * SHUNT_TICKET_BYTES);
  for (const Rank& rank : ranks)
    REQUIRE_OK(shunt_mesh_export(rank.mesh(), &tickets[rank.index() * SHUNT_TICKET_BYTES]));
  for (const Rank& rank : ranks) {
    EXPECT_STATUS(shunt_mesh_connect(rank.mesh(), tickets.data(), tickets.size()), SHUNT_ERROR_MISMATCH, param.name);
  }
}

}  // namespace
}  // namespace shunt::test
