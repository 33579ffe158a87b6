// Routings and shapes that are known to break MoE libraries, on the hand-checkable fixture.
#include <cmath>

#include "moe/fixture.h"
#include "support/backend.h"
#include "support/compare.h"
#include "support/environment.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

BACKEND_CASES(MoeFixture, IdleRank, fixture_modes()) {
  const Model model = fixture_model({}, param);
  const Layer layer(backend, param.ranks, model);
  std::vector batches(param.ranks, Batch());
  batches.back() = fixture_batch(model, 1, {0, 1});
  EXPECT_TRUE(has_rows(layer.run(batches).back(), {1.5}));
  layer.run(std::vector(param.ranks, Batch()));
  expect_rows(layer, fixture_batch(model, 3, {0, 1}), {1.5});
}

BACKEND_CASES(MoeFixture, UnusedSlots, fixture_modes()) {
  const Model model = fixture_model({}, param);
  Batch batch = fixture_batch(model, 2, {-1, 3, -1, -1});
  batch.weights = Table({{NAN, 0.5}, {1, 1}});
  expect_rows(Layer(backend, param.ranks, model), batch, {2, 0});
}

BACKEND_CASES(MoeFixture, BadIds, fixture_modes()) {
  const Model model = fixture_model({}, param);
  const Layer layer(backend, param.ranks, model);
  for (const int32_t id : {4, -2, INT32_MAX}) {
    const std::vector batches(param.ranks, fixture_batch(model, 2, {id, 3, id, id}));
    for (const Table& output : layer.run(batches, SHUNT_ERROR_BAD_INPUT, std::to_string(id))) {
      EXPECT_TRUE(has_rows(output, {2, 0}));
    }
  }
  expect_rows(layer, fixture_batch(model, 2, {0, 1}), {1.5});
}

BACKEND_CASES(MoeFixture, RepeatedId, fixture_modes()) {
  const Model model = fixture_model({}, param);
  Batch batch = fixture_batch(model, model.desc.max_tokens, {2});
  batch.weights = Table(std::vector(model.desc.max_tokens, std::vector{0.25, 0.75}));
  expect_rows(Layer(backend, param.ranks, model), batch, {3});
}

// A refused call queues nothing, so the rank may call again; if it does not, its peers time out.
BACKEND_TEST(MoeFixture, Skew) {
  const Model model = fixture_model({.max_tokens = 16, .num_experts = 8});
  const Layer layer(backend, 4, model,
                    {.timeout_ms = (backend == SHUNT_BACKEND_CUDA ? 200 : 1000) * int64_t{slowdown()}});
  const Batch full = fixture_batch(model, 16, {0, 1});
  expect_rows(layer, full, {1.5});

  const std::vector<MoeCall> calls = layer.prepare({full, full, fixture_batch(model, 17, {0, 1}), full});
  EXPECT_INVALID(layer[2].try_execute(calls[2].args), "num_tokens");
  for (const int rank : {0, 1, 3}) calls[rank].execute();
  for (const int rank : {0, 1, 3}) EXPECT_STATUS(layer[rank].plan().finish(), SHUNT_ERROR_TIMEOUT, "rank 2");
}

BACKEND_CASES(MoeFixture, OverflowIsReportedOnEveryRank, fixture_modes()) {
  Model model = fixture_model({}, param);
  model.desc.receive_capacity = 8 * param.ranks;
  const Layer layer(backend, param.ranks, model);
  expect_rows(layer, fixture_batch(model, 4, {0, 1}), {1.5});
  layer.run(std::vector(param.ranks, fixture_batch(model, 5, {0, 1})), SHUNT_ERROR_OVERFLOW, "rank 0");
  expect_rows(layer, fixture_batch(model, 4, {2, 3}), {3.5});
}

BACKEND_CASES(MoeFixture, BadIdDoesNotHideAnOverflow, fixture_modes()) {
  Model model = fixture_model({}, param);
  model.desc.receive_capacity = 4;
  const Layer layer(backend, param.ranks, model);
  layer.run(std::vector(param.ranks, fixture_batch(model, 5, {0, 99})), SHUNT_ERROR_OVERFLOW, "rank 0");
  expect_rows(layer, fixture_batch(model, 1, {0, 1}), {1.5});
}

BACKEND_CASES(MoeFixture, UnevenExperts, fixture_modes()) {
  const Model five = fixture_model({.num_experts = 5, .top_k = 1}, param);
  expect_rows(Layer(backend, param.ranks, five), fixture_batch(five, 5, {0, 1, 2, 3, 4}), {1, 2, 3, 4, 5});
  const Model two = fixture_model({.num_experts = 2, .top_k = 1}, param);
  expect_rows(Layer(backend, 3, two), fixture_batch(two, 2, {0, 1}), {1, 2});
}

BACKEND_CASES(MoeFixture, OddCounts, fixture_modes()) {
  const Model model = fixture_model({.max_tokens = 129}, param);
  const Layer layer(backend, param.ranks, model);
  for (const int64_t tokens : {1, 3, 63, 65, 127, 129}) {
    expect_rows(layer, fixture_batch(model, tokens, {0, 1, 1, 2, 2, 3, 3, 0}), {1.5, 2.5, 3.5, 2.5});
  }
}

// Only the last token has a defined softmax: 0.7311 * 4 + 0.2689 * 3.
BACKEND_CASES(MoeFixture, NanLogits, fixture_modes()) {
  Model model = fixture_model({}, param);
  model.desc.renormalize = 1;
  const Table logits({std::vector<double>(4, NAN), std::vector<double>(4, -INFINITY), {0, 0, 1, 2}});
  expect_rows(Layer(backend, param.ranks, model), {.tokens = Table(3, 128, 1.0), .logits = logits}, {0, 0, 3.7311});
}

BACKEND_CASES(MoeFixture, ANanWeightSpoilsItsColumnOnly, fixture_modes()) {
  Model model = fixture_model({}, param);
  model.experts[1].down.matrix.set_code(77, 5, code_type(param.format).encode(NAN));
  const Layer layer(backend, param.ranks, model);
  Table expected(2, 128, 1.5);
  expected[0][77] = NAN;
  expected.fill_row(1, 3.5);
  for (const Table& output : layer.run(std::vector(param.ranks, fixture_batch(model, 2, {0, 1, 2, 3})))) {
    EXPECT_TRUE(is_close(output, expected, Table(2, 128, 2 * kBf16.rounding_error(1.5))));
  }
}

BACKEND_CASES(MoeFixture, ZeroToken, fixture_modes()) {
  const Model model = fixture_model({}, param);
  expect_rows(Layer(backend, param.ranks, model), fixture_batch(model, 3, {0, 3}, 0.0), {0});
}

// Where random weights cannot tell the activations apart: far down the gate's tail, at g = -3 and u = -3 / 256, and
// past the limits, at g = 2048 and u = 8.
BACKEND_CASES(MoeFixture, ActivationExtremes, fixture_modes()) {
  struct Expected {
    shunt_activation activation;
    float limit;
    double tail;
    double top;
  };
  for (const auto& [activation, limit, tail, top] : {Expected{SHUNT_ACTIVATION_SWIGLU, 0, 1.66732e-3, 16384},
                                                     Expected{SHUNT_ACTIVATION_SWIGLU, 2, 1.66732e-3, 3.52319},
                                                     Expected{SHUNT_ACTIVATION_GEGLU, 0, 4.74574e-5, 16384},
                                                     Expected{SHUNT_ACTIVATION_GEGLU_TANH, 0, 4.26257e-5, 16384},
                                                     Expected{SHUNT_ACTIVATION_GPT_OSS, 0, -1.78595e-2, 55.9996},
                                                     Expected{SHUNT_ACTIVATION_GPT_OSS, 100, -1.78595e-2, 900}}) {
    SCOPED_TRACE("activation " + std::to_string(activation) + ", limit " + std::to_string(limit));
    Model model = fixture_model({.num_experts = 1, .top_k = 1}, param);
    model.desc.activation = activation;
    model.desc.activation_limit = limit;
    const Layer layer(backend, param.ranks, model);
    // FP8 keeps a block's largest element exactly, but below 1e-4 a block has no scale of its own.
    if (param.format == SHUNT_FORMAT_BF16 || std::abs(tail) > 1e-4) {
      expect_rows(layer, fixture_batch(model, 1, {0}, -3.0 / 16), {tail});
    }
    expect_rows(layer, fixture_batch(model, 1, {0}, 128.0), {top});
  }
}

EXEMPT_TEST(MoeFixture, OddWidths, kThreadSanitizer);  // slow, and more of the same
BACKEND_CASES(MoeFixture, OddWidths, fixture_modes()) {
  for (const int64_t width : {192, 384, 2880}) {
    SCOPED_TRACE("width " + std::to_string(width));
    const Model model = fixture_model({.width = width, .num_experts = 2}, param);
    expect_rows(Layer(backend, param.ranks, model), fixture_batch(model, 3, {0, 1}), {1.5});
  }
}

EXEMPT_TEST(MoeFixture, GridLimit, kThreadSanitizer | kRacecheck);  // too many tokens
BACKEND_TEST(MoeFixture, GridLimit) {
  const Model model = fixture_model({.max_tokens = 8192, .num_experts = 8, .top_k = 8});
  expect_rows(Layer(backend, 1, model), fixture_batch(model, 8192, {0, 1, 2, 3, 4, 5, 6, 7}), {4.5});
}

BACKEND_CASES(MoeFixture, Strides, fixture_modes()) {
  const Model model = fixture_model({}, param);
  Batch batch = fixture_batch(model, 5, {0, 1});
  batch.gap = 128;
  expect_rows(Layer(backend, param.ranks, model), batch, {1.5});
}

// Each pointer in turn is replaced by a copy of its data that lies one element, then 16 bytes, further on.
BACKEND_CASES(MoeFixture, Alignment, fixture_modes()) {
  const Model model = fixture_model({}, param);
  const Layer layer(backend, param.ranks, model);
  const std::vector<MoeCall> calls = layer.prepare(std::vector(param.ranks, fixture_batch(model, 3, {0, 1})));
  const MoeRank& moe = layer[0];
  shunt_moe_args args = calls[0].args;
  shunt_moe_weights weights = moe.weights();
  shunt_weights matrices[] = {*weights.gate, *weights.up, *weights.down};
  weights.gate = &matrices[0];
  weights.up = &matrices[1];
  weights.down = &matrices[2];
  args.weights = &weights;

  const auto try_moved = [&]<class T>(const char* name, T*& pointer, size_t bytes, size_t element, size_t alignment) {
    T* const original = pointer;
    for (const size_t shift : {element, size_t{16}}) {
      SCOPED_TRACE(name + (" moved by " + std::to_string(shift)));
      const DeviceArray moved(moe.rank(), bytes + shift);
      calls[0].output.array().fill();
      moe.rank().copy(moved.data() + shift, original, bytes);
      pointer = reinterpret_cast<T*>(moved.data() + shift);
      const shunt_status status = moe.try_execute(args);
      EXPECT_STATUS(status, shift % alignment == 0 ? SHUNT_OK : SHUNT_ERROR_INVALID_ARGUMENT, name);
      if (status != SHUNT_OK) continue;
      for (size_t rank = 1; rank < calls.size(); ++rank) calls[rank].execute();
      layer.finish();
      if (args.output != calls[0].args.output) moe.rank().copy(calls[0].args.output, args.output, bytes);
      EXPECT_TRUE(has_rows(calls[0].output.read(), {1.5}));
    }
    pointer = original;
  };
  try_moved("input", args.input, calls[0].input.array().size(), 2, 16);
  try_moved("output", args.output, calls[0].output.array().size(), 2, 16);
  try_moved("ids", args.ids, calls[0].ids.size(), 4, 4);
  try_moved("route_weights", args.route_weights, calls[0].ids.size(), 4, 4);
  const Encoded& matrix = model.experts[0].gate.matrix;
  const size_t experts = model.experts.size() / param.ranks;
  for (shunt_weights& view : matrices) {
    try_moved("data", view.data, experts * matrix.codes.size(), code_type(param.format).bits() / 8, 16);
    if (view.scales != nullptr) try_moved("scales", view.scales, experts * matrix.scales.size(), 4, 4);
  }
}

}  // namespace
}  // namespace shunt::test
