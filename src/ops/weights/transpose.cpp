#include "ops/weights/transpose.h"

#include <algorithm>

#include "core/base/arguments.h"

// clang-format off
#include "cpu/weights.h"
#include "cuda/weights/launchers.h"
#include "ops/common/queue.h"
// clang-format on

namespace shunt {
namespace {

// Far above any tensor, and small enough that no index overflows.
constexpr int64_t kMaxRowStride = int64_t{1} << 26;
constexpr int64_t kMaxExpertStride = kMaxRowStride * SHUNT_MAX_WIDTH;

int64_t checked_count(int64_t value, int64_t low, int64_t high, int bits, std::string_view name) {
  check_range(value, low, high, name);
  if (bits == 4) check_multiple(value, 2, name, "a byte holds two elements");
  return value;
}

}  // namespace

void transpose_weights(Device& device, const shunt_transpose_args& args, Stream stream) {
  const int bits = args.element_bits;
  require(bits == 4 || bits == 8 || bits == 16 || bits == 32, "args.element_bits is {}; it must be 4, 8, 16 or 32",
          bits);
  check_range(args.num_experts, 0, SHUNT_MAX_EXPERTS, "args.num_experts");
  TransposeParams params{.input = static_cast<const std::byte*>(args.input),
                         .output = static_cast<std::byte*>(args.output),
                         .k = checked_count(args.k, 0, SHUNT_MAX_WIDTH, bits, "args.k"),
                         .n = checked_count(args.n, 0, SHUNT_MAX_WIDTH, bits, "args.n"),
                         .num_experts = args.num_experts,
                         .element_bits = bits};
  params.row_stride =
      checked_count(args.row_stride != 0 ? args.row_stride : args.n, args.n, kMaxRowStride, bits, "args.row_stride");
  params.expert_stride = checked_count(args.expert_stride != 0 ? args.expert_stride : args.k * params.row_stride, 0,
                                       kMaxExpertStride, bits, "args.expert_stride");
  if (params.num_tiles() == 0) return;

  const int64_t spanned = (args.num_experts - 1) * params.expert_stride + (args.k - 1) * params.row_stride + args.n;
  const auto bytes = [bits](int64_t elements) { return bits == 4 ? elements / 2 : elements * (bits / 8); };
  const Region input{"args.input", args.input, bytes(spanned)};
  const Region output{"args.output", args.output, bytes(args.num_experts * args.k * args.n)};
  for (const Region& region : {input, output}) check_pointer(region.data, std::max(bits / 8, 1), region.name);
  check_apart(input, output);
  Queue(device, stream).push(params);
}

}  // namespace shunt
