#include "ops/weights/pack.h"

#include "core/formats/packing.h"
#include "ops/common/operands.h"

// clang-format off
#include "cpu/weights.h"
#include "cuda/weights/launchers.h"
#include "ops/common/queue.h"
// clang-format on

namespace shunt {
namespace {

void check_in_place(const shunt_pack_args& args, const RepackParams& params) {
  constexpr const char* kWayOut = "pack them into other memory, an expert at a time if it is short, and copy them back";
  require(params.row_stride == params.format.code_bytes(args.k),
          "args.output is args.input, but args.row_stride is {} for rows of {}; packed rows have no gaps, so {}",
          args.row_stride, args.k, kWayOut);
  require(args.k <= RepackParams::kMostInPlace, "args.output is args.input, but args.k is {}, above {}; {}", args.k,
          RepackParams::kMostInPlace, kWayOut);
  require(args.num_experts == 1 || params.expert_stride >= args.n * params.row_stride,
          "args.output is args.input, but args.expert_stride is {}, so the experts overlap", args.expert_stride);
}

}  // namespace

void pack_weights(Device& device, const shunt_pack_args& args, Stream stream) {
  const Format format = checked_format(args.format, "args.format");
  require(format.is_packed(), "args.format is {}; it must be the packed format to make, such as {}",
          kFormatNames.of(format.id), kFormatNames.of(SHUNT_FORMAT_MXFP4_PACKED));
  check_range(args.num_experts, 0, SHUNT_MAX_EXPERTS, "args.num_experts");
  check_range(args.n, 0, SHUNT_MAX_ROWS, "args.n");
  check_multiple(args.n, kBandRows, "args.n", "rows are packed together");
  checked_width(args.k, format.width_multiple(), "args.k", 0);
  const auto [row_stride, expert_stride] =
      checked_weight_strides({args.row_stride, args.expert_stride}, args.num_experts, args.n, args.k, format, "args");
  if (args.num_experts * args.n * args.k == 0) return;

  check_pointer(args.input, kVectorBytes, "args.input");
  check_pointer(args.output, kVectorBytes, "args.output");
  RepackParams params = RepackParams::dense(static_cast<const std::byte*>(args.input),
                                            static_cast<std::byte*>(args.output), args.n, args.k, format);
  const int64_t row_bytes = format.code_bytes(args.k);
  params.row_stride = row_stride;
  params.expert_stride = expert_stride;
  params.num_experts = args.num_experts;
  if (args.output == args.input) {
    check_in_place(args, params);
    params.output_expert_stride = expert_stride;
  } else {
    params.output_expert_stride = args.n * row_bytes;
    const int64_t spanned = (args.num_experts - 1) * expert_stride + (args.n - 1) * row_stride + row_bytes;
    check_apart({"args.input", args.input, spanned},
                {"args.output", args.output, args.num_experts * params.output_expert_stride});
  }
  Queue(device, stream).push(params);
}

}  // namespace shunt
