#include "ops/moe/combine.h"

#include <algorithm>

#include "ops/common/operands.h"
#include "ops/common/overlap_check.h"
#include "ops/moe/dispatcher.h"
#include "ops/moe/router.h"

namespace shunt {
namespace {

// Checks the description, and returns the rows that a rank can hold.
int32_t check(const shunt_combine_desc& desc, const shunt_mesh_desc& ranks) {
  check_range(desc.num_slots, 1, SHUNT_MAX_EXPERTS, "num_slots");
  check_choices(desc.max_tokens, desc.num_slots, desc.top_k, ranks.num_ranks);
  checked_width(desc.hidden, kItemElements, "hidden");
  checked_dtype(desc.row_dtype, "row_dtype");
  checked_dtype(desc.dtype, "dtype");
  return checked_capacity(desc.receive_capacity, ranks.num_ranks * desc.max_tokens * desc.top_k);
}

int64_t row_bytes(const shunt_combine_desc& desc) { return desc.hidden * bytes_of(desc.row_dtype); }

// A row for each choice, which only the rank that served it writes.
AllToAllSpec buffer_spec(const shunt_combine_desc& desc) {
  return {.segment_bytes = round_up(desc.max_tokens * desc.top_k * row_bytes(desc), DispatchBufferLayout::kAlignment),
          .shared_segment = true,
          .double_buffered = true};
}

}  // namespace

shunt_sizes CombinePlan::query_sizes(const shunt_combine_desc& desc, const shunt_mesh_desc& ranks) {
  check(desc, ranks);
  return {.peer_bytes = ranks.num_ranks > 1 ? AllToAllBuffer::bytes(buffer_spec(desc), ranks) : 0};
}

CombinePlan::CombinePlan(std::shared_ptr<Device> device, std::shared_ptr<Mesh> mesh, const shunt_combine_desc& desc)
    : Plan(std::move(device), std::move(mesh)), desc_(desc), capacity_(check(desc, ranks())) {
  if (ranks().num_ranks == 1) return;
  buffer_ = std::make_unique<AllToAllBuffer>(this->mesh(), kOperation, buffer_spec(desc),
                                             std::vector<Setting>{{"max_tokens", desc.max_tokens},
                                                                  {"hidden", desc.hidden},
                                                                  {"top_k", desc.top_k},
                                                                  {"num_slots", desc.num_slots},
                                                                  {"receive_capacity", capacity_},
                                                                  {"row_dtype", desc.row_dtype}});
}

void CombinePlan::execute(const shunt_combine_args& args, Stream stream) {
  check_mesh_alive();
  check_range(args.num_tokens, 0, desc_.max_tokens, "num_tokens");
  const int64_t choices = args.num_tokens * desc_.top_k;
  const Partition slots(desc_.num_slots, ranks().num_ranks);
  const int64_t local_slots = slots.rank_units(ranks().rank);
  const int64_t most_rows = buffer_ ? capacity_ : std::min<int64_t>(capacity_, choices);
  const int64_t num_rows = local_slots > 0 ? most_rows : 0;
  const Matrix rows =
      checked_matrix({args.rows, args.row_stride, "rows", "row_stride"}, num_rows, desc_.hidden, desc_.row_dtype);
  checked_array(args.offsets, num_rows, "offsets");
  checked_array(args.origins, num_rows, "origins");

  SumParams sum{.num_tokens = static_cast<int32_t>(args.num_tokens),
                .hidden = static_cast<int32_t>(desc_.hidden),
                .top_k = desc_.top_k,
                .pick_limit = static_cast<int32_t>(num_rows),
                .picks = checked_array(args.routes, choices, "routes"),
                .weights = checked_array(args.weights, choices, "weights"),
                .rows = rows,
                .output = checked_matrix({args.output, args.output_stride, "output", "output_stride"}, args.num_tokens,
                                         desc_.hidden, desc_.dtype)};
  if (buffer_) {
    sum.source = SumParams::Source::kReturned;
    sum.pick_limit = desc_.num_slots;
    sum.rows = dense_matrix(nullptr, desc_.hidden, desc_.row_dtype);
    sum.all_to_all = buffer_->all_to_all();
    sum.slots = slots;
  }
  OverlapCheck()
      .writes("output", sum.output, args.num_tokens, desc_.hidden)
      .reads("rows", rows, num_rows, desc_.hidden)
      .reads("offsets", args.offsets, local_slots + 1)
      .reads("origins", args.origins, 3 * num_rows)
      .reads("routes", args.routes, choices)
      .reads("weights", args.weights, choices);
  phases_.take_turn(args.phase);

  const Queue queue(device(), stream);
  if (buffer_ && Phases::sends(args.phase) && num_rows > 0) {
    queue.push(ReturnParams{.rows = rows,
                            .num_rows = args.offsets + local_slots,
                            .capacity = capacity_,
                            .expected_rows = capacity_,
                            .origins = args.origins,
                            .hidden = sum.hidden,
                            .max_tokens = static_cast<int32_t>(desc_.max_tokens),
                            .top_k = desc_.top_k,
                            .results = {.all_to_all = sum.all_to_all,
                                        .token_stride = desc_.top_k * row_bytes(desc_),
                                        .choice_stride = row_bytes(desc_)},
                            .fault = faults().bad_input});
  }
  if (buffer_) queue.signal(*buffer_, Phases::sends(args.phase), Phases::receives(args.phase));
  // On one rank the sum is all there is to send, and it leaves `rows` free as a send does.
  if ((buffer_ ? Phases::receives(args.phase) : Phases::sends(args.phase)) && args.num_tokens > 0) queue.push(sum);
}

}  // namespace shunt
