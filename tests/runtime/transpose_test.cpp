#include "support/backend.h"
#include "support/compare.h"
#include "support/device_array.h"
#include "support/random.h"

namespace shunt::test {
namespace {

struct TransposeCase {
  std::string name;
  shunt_transpose_args args;
};

const std::vector<TransposeCase> kTransposeCases = {
    {"bf16", {.k = 136, .n = 72, .num_experts = 3, .element_bits = 16}},
    {"half_of_a_fused_matrix", {.row_stride = 130, .k = 33, .n = 65, .num_experts = 2, .element_bits = 16}},
    {"fp8", {.expert_stride = 9001, .k = 129, .n = 63, .num_experts = 2, .element_bits = 8}},
    {"four_bits", {.row_stride = 200, .expert_stride = 20000, .k = 66, .n = 130, .num_experts = 2, .element_bits = 4}},
    {"scales_of_more_experts_than_blocks", {.k = 3, .n = 2, .num_experts = 300, .element_bits = 32}},
    {"one_element", {.k = 1, .n = 1, .num_experts = 1, .element_bits = 8}}};

BACKEND_CASES(Transpose, MovesEveryElement, kTransposeCases) {
  shunt_transpose_args args = sized(param.args);
  const int64_t row_stride = args.row_stride != 0 ? args.row_stride : args.n;
  const int64_t expert_stride = args.expert_stride != 0 ? args.expert_stride : args.k * row_stride;
  const int64_t nibbles = args.element_bits / 4;
  const Bytes source = Random(1).bytes(args.num_experts * expert_stride * nibbles / 2);
  Bytes expected(args.num_experts * args.n * args.k * nibbles / 2);
  for (int64_t to = 0; to < 2 * std::ssize(expected); ++to) {
    const int64_t element = to / nibbles;
    const int64_t origin =
        element / args.k / args.n * expert_stride + element % args.k * row_stride + element / args.k % args.n;
    const int64_t from = origin * nibbles + to % nibbles;
    expected[to / 2] |= (source[from / 2] >> from % 2 * 4 & 15) << to % 2 * 4;
  }

  const Rank rank(backend);
  const DeviceArray input(rank, source);
  const DeviceArray output(rank, expected.size());
  args.input = input.data();
  args.output = output.data();
  REQUIRE_OK(shunt_weights_transpose(rank.context(), &args, rank.stream()));
  EXPECT_TRUE(is_equal(output.read(), expected));
}

BACKEND_TEST(Transpose, RefusesBadArguments) {
  const Rank rank(backend);
  const DeviceArray memory(rank, 256);
  const auto good = sized<shunt_transpose_args>(
      {.input = memory.data(), .output = memory.data() + 128, .k = 4, .n = 6, .num_experts = 2, .element_bits = 16});
  const auto with = [&](auto field, auto value, int bits = 16) {
    shunt_transpose_args args = good;
    args.element_bits = bits;
    args.*field = value;
    return shunt_weights_transpose(rank.context(), &args, rank.stream());
  };
  using Args = shunt_transpose_args;
  EXPECT_INVALID(with(&Args::element_bits, 0), "element_bits");
  EXPECT_INVALID(with(&Args::num_experts, -1), "num_experts");
  EXPECT_INVALID(with(&Args::k, SHUNT_MAX_WIDTH + 1), "args.k");
  EXPECT_INVALID(with(&Args::n, 5, 4), "a byte holds two elements");
  EXPECT_INVALID(with(&Args::row_stride, 5), "row_stride");
  EXPECT_INVALID(with(&Args::expert_stride, INT64_MAX), "expert_stride");
  EXPECT_INVALID(with(&Args::input, nullptr), "input");
  EXPECT_INVALID(with(&Args::output, memory.data() + 129), "aligned");
  EXPECT_INVALID(with(&Args::output, memory.data() + 94), "overlaps");
  EXPECT_INVALID(shunt_weights_transpose(nullptr, &good, nullptr), "context");
  EXPECT_OK(with(&Args::num_experts, 0));
  EXPECT_EQ(memory.read(), Bytes(256, kDirty));
}

}  // namespace
}  // namespace shunt::test
