#include "ops/moe/combine.h"

#include <algorithm>

#include "ops/common/operands.h"
#include "ops/common/overlap_check.h"
#include "ops/moe/dispatcher.h"
#include "ops/moe/relay.h"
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

// The caller brings the rows, so this takes no workspace.
Combiner make_combiner(const shunt_combine_desc& desc, const shunt_mesh_desc& ranks) {
  WorkspaceLayout none;
  return {{.max_tokens = desc.max_tokens,
           .hidden = static_cast<int32_t>(desc.hidden),
           .top_k = desc.top_k,
           .slots = Partition(desc.num_slots, ranks.num_ranks),
           .row_dtype = desc.row_dtype,
           .output_dtype = desc.dtype,
           .exchanges = ranks.num_ranks > 1},
          none};
}

}  // namespace

shunt_sizes CombinePlan::query_sizes(const shunt_combine_desc& desc, const shunt_mesh_desc& ranks) {
  check(desc, ranks);
  const Combiner combiner = make_combiner(desc, ranks);
  return {.peer_bytes = combiner.exchanges() ? TokenExchange::bytes(combiner.exchange_spec(), ranks) : 0};
}

CombinePlan::CombinePlan(std::shared_ptr<Device> device, std::shared_ptr<Mesh> mesh, const shunt_combine_desc& desc)
    : Plan(std::move(device), std::move(mesh)),
      desc_(desc),
      capacity_(check(desc, ranks())),
      combiner_(make_combiner(desc, ranks())) {
  if (!combiner_.exchanges()) return;
  exchange_ = std::make_unique<TokenExchange>(
      this->mesh(), kOperation, combiner_.exchange_spec(),
      std::vector<Setting>{{"max_tokens", desc.max_tokens},
                           {"hidden", desc.hidden},
                           {"top_k", desc.top_k},
                           {"num_slots", desc.num_slots},
                           {"receive_capacity", capacity_},
                           {"row_dtype", desc.row_dtype, &kDtypeNames},
                           {.name = "dtype", .value = desc.dtype, .names = &kDtypeNames, .may_differ = true}});
}

void CombinePlan::execute(const shunt_combine_args& args, Stream stream) {
  check_mesh_alive();
  check_planned(args.num_tokens, desc_.max_tokens, "num_tokens");
  limit_.check(args.num_tokens, device(), stream);
  const int64_t choices = args.num_tokens * desc_.top_k;
  const int64_t local_slots = Partition(desc_.num_slots, ranks().num_ranks).rank_units(ranks().rank);
  const int64_t most_rows = exchange_ ? capacity_ : std::min<int64_t>(capacity_, choices);
  const int64_t num_rows = local_slots > 0 ? most_rows : 0;
  const Matrix rows =
      checked_matrix({args.rows, args.row_stride, "rows", "row_stride"}, num_rows, desc_.hidden, desc_.row_dtype);
  checked_array(args.offsets, num_rows, "offsets");
  checked_array(args.origins, num_rows, "origins");

  const Combiner::Step step =
      combiner_.prepare({.num_tokens = static_cast<int32_t>(args.num_tokens),
                         .num_rows = static_cast<int32_t>(num_rows),
                         .rows = rows,
                         .routes = checked_array(args.routes, choices, "routes"),
                         .choice_rows = args.routes,  // on one rank, dispatch gives each choice's row as its route
                         .weights = checked_array(args.weights, choices, "weights"),
                         .output = checked_matrix({args.output, args.output_stride, "output", "output_stride"},
                                                  args.num_tokens, desc_.hidden, desc_.dtype),
                         .round = exchange_ ? exchange_->round(limit_) : Round{}});
  OverlapCheck()
      .writes("output", step.sum.output, args.num_tokens, desc_.hidden)
      .reads("rows", rows, num_rows, desc_.hidden)
      .reads("offsets", args.offsets, local_slots + 1)
      .reads("origins", args.origins, 3 * num_rows)
      .reads("routes", args.routes, choices)
      .reads("weights", args.weights, choices);
  phases_.take_turn(args.phase);

  const Queue queue(device(), stream);
  if (exchange_ && Phases::sends(args.phase) && num_rows > 0) {
    queue.push(ReturnParams{.rows = rows,
                            .num_rows = args.offsets + local_slots,
                            .capacity = capacity_,
                            .expected_rows = capacity_,
                            .origins = args.origins,
                            .hidden = step.sum.hidden,
                            .max_tokens = static_cast<int32_t>(desc_.max_tokens),
                            .top_k = desc_.top_k,
                            .results = step.destinations,
                            .fault = faults().bad_input});
  }
  // A forwarder needs the routes and weights of the tokens whose rows it adds. No dispatch of this plan has left them.
  const bool relays = step.round.spans_hosts() && Phases::receives(args.phase);
  if (relays) {
    const Relay relay(step.round, queue);
    relay.pack({step.sum.num_tokens, args.routes, args.weights});
    relay.forward();
  }
  Combiner::finish(queue, step, Phases::sends(args.phase), Phases::receives(args.phase));
  // The buffer is then free for the next call.
  if (relays) exchange_->signal(queue, /*publish=*/true, /*await=*/true);
}

}  // namespace shunt
