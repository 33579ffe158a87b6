#include "ops/moe/quantize.h"

#include "ops/common/operands.h"
#include "ops/common/overlap_check.h"
#include "ops/common/queue.h"
#include "ops/moe/roles.h"

namespace shunt {

QuantizePlan::QuantizePlan(std::shared_ptr<Device> device, const shunt_quantize_desc& desc)
    : Plan(std::move(device), nullptr), desc_(desc) {
  check_range(desc.max_rows, 1, SHUNT_MAX_ROWS, "max_rows");
  checked_dtype(desc.dtype, "dtype");
  checked_width(desc.width, checked_activation_format(desc.format, "format").width_multiple(), "width");
}

void QuantizePlan::execute(const shunt_quantize_args& args, Stream stream) const {
  const int64_t rows = args.num_rows;
  const int64_t width = desc_.width;
  check_planned(rows, desc_.max_rows, "num_rows");
  const EncodeParams params{
      .input = checked_matrix({args.input, args.input_stride, "input", "input_stride"}, rows, width, desc_.dtype),
      .num_tokens = static_cast<int32_t>(rows),
      .roles = unsplit_roles(static_cast<int32_t>(width)),
      .rows = checked_rows(args.output, rows, width, {desc_.format}, "output")};
  OverlapCheck().writes("output", params.rows, rows, width).reads("input", params.input, rows, width);
  if (rows > 0) Queue(device(), stream).push(params);
}

}  // namespace shunt
