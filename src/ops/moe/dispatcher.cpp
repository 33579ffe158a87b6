#include "ops/moe/dispatcher.h"

#include <algorithm>

#include "ops/common/operands.h"
#include "ops/moe/relay.h"
#include "ops/moe/roles.h"
#include "ops/moe/router.h"

namespace shunt {
namespace {

// Peers' batches are unknown here. Launches sized for this many tokens cost little, and do not crawl under larger ones.
constexpr int32_t kLeastExpectedTokens = 64;

// A gathering GEMM counts a message's place in the buffer in these.
constexpr int64_t kMessageAlignment = 2 * kVectorBytes;

bool writes_rows(const Dispatcher::Step& step) { return step.rows.data != nullptr; }

// It follows the sort or the sending, and needs neither.
EncodeParams encode_tokens(const Dispatcher::Step& step, int32_t hidden) {
  return {.input = step.input,
          .num_tokens = step.route.num_tokens,
          .roles = unsplit_roles(hidden),
          .rows = step.tokens,
          .is_independent = true};
}

}  // namespace

int32_t checked_capacity(int64_t receive_capacity, int64_t bound) {
  check_range(receive_capacity, 0, SHUNT_MAX_ROWS, "receive_capacity");
  return static_cast<int32_t>(receive_capacity != 0 ? std::min(receive_capacity, bound) : bound);
}

Dispatcher::Dispatcher(const shunt_dispatch_desc& desc, const shunt_mesh_desc& ranks, bool replicated,
                       WorkspaceLayout& layout)
    : desc_(desc),
      rank_(ranks.rank),
      num_sources_(replicated ? 1 : ranks.num_ranks),
      first_turn_(replicated ? 0 : ranks.rank) {
  check_choices(desc.max_tokens, desc.num_experts, desc.top_k, num_sources_);
  checked_dtype(desc.dtype, "dtype");
  check_range(desc.max_replicas, 0, SHUNT_MAX_REPLICAS, "max_replicas");
  check_range(desc.num_slots, 0, SHUNT_MAX_EXPERTS, "num_slots");
  if (desc.num_slots == 0) desc_.num_slots = desc.num_experts;
  require(desc_.num_slots == desc.num_experts || desc.max_replicas > 0,
          "num_slots is {} and num_experts {}, which takes an expert map; but max_replicas is 0", desc.num_slots,
          desc.num_experts);
  const Format format = checked_activation_format(desc.format, "format");
  buffer_layout_ = {.max_tokens = static_cast<int32_t>(desc.max_tokens),
                    .top_k = desc.top_k,
                    .hidden = checked_width(desc.hidden, format.width_multiple(), "hidden"),
                    .format = format};
  slots_ = Partition(desc_.num_slots, ranks.num_ranks);
  roles_ = choose_roles(desc);
  const int64_t choices = desc.max_tokens * desc.top_k;
  capacity_ = checked_capacity(desc.receive_capacity, num_sources_ * choices);
  routes_ = layout.add<int32_t>(choices);
  choice_rows_ = layout.add<int32_t>(num_sources_ * choices);
}

ExchangeSpec Dispatcher::exchange_spec() const {
  return {.max_tokens = buffer_layout_.max_tokens, .top_k = desc_.top_k, .slots = slots_, .tokens = buffer_layout_};
}

std::vector<Setting> Dispatcher::settings() const {
  return {{"max_tokens", desc_.max_tokens}, {"hidden", desc_.hidden},
          {"top_k", desc_.top_k},           {"num_experts", desc_.num_experts},
          {"num_slots", desc_.num_slots},   {"max_replicas", desc_.max_replicas},
          {"receive_capacity", capacity_},  {"format", desc_.format, &kFormatNames}};
}

int32_t Dispatcher::most_rows(int64_t num_tokens) const {
  return exchanges() ? capacity_ : static_cast<int32_t>(std::min<int64_t>(capacity_, num_tokens * desc_.top_k));
}

int64_t Dispatcher::expected_rows(int64_t num_tokens) const {
  return ceil_div(num_sources_ * num_tokens * desc_.top_k * local_slots(), desc_.num_slots);
}

void Dispatcher::prepare(Step& step, const int32_t* expert_map, int64_t* expert_load, const Workspace& workspace,
                         FaultSlots faults, OverlapCheck& overlaps) const {
  RouteParams& route = step.route;
  require(expert_map == nullptr || desc_.max_replicas > 0, "expert_map is set, but the plan's max_replicas is 0");
  check_aligned(expert_load, alignof(int64_t), "expert_load");
  if (route.logits.data == nullptr) route.rule = {.num_experts = desc_.num_experts, .top_k = desc_.top_k};
  route.map = {.slots = checked_array(expert_map, int64_t{route.num_tokens} * desc_.max_replicas, "expert_map"),
               .num_experts = desc_.num_experts,
               .max_replicas = desc_.max_replicas,
               .num_slots = desc_.num_slots,
               .fault = faults.bad_input};
  overlaps.reads("expert_map", expert_map, int64_t{desc_.num_experts} * desc_.max_replicas)
      .writes("expert_load", expert_load, desc_.num_experts);
  route.first_turn = first_turn_ + step.round.first_token;
  route.expert_load = expert_load;
  if (route.routes == nullptr) route.routes = routes_.in(workspace);

  SortParams& sort = step.sort;
  sort.choices = {.layout = buffer_layout_, .own = {route.num_tokens, route.routes, step.weights}};
  sort.slots = slots_;
  sort.rank = rank_;
  sort.capacity = capacity_;
  sort.may_overflow = capacity_ < (exchanges() ? num_sources_ * desc_.max_tokens : route.num_tokens) * desc_.top_k;
  sort.expected_tokens = route.num_tokens;
  sort.fault = faults.overflow;
  if (sort.choice_rows == nullptr) sort.choice_rows = choice_rows_.in(workspace);
  if (exchanges()) {
    sort.choices.layout = step.round.exchange->layout().segment;
    sort.choices.all_to_all = step.round.exchange->tokens();
    sort.expected_tokens = std::max(route.num_tokens, std::min(kLeastExpectedTokens, sort.choices.layout.max_tokens));
  }
}

bool Dispatcher::can_gather(const Step& step) const {
  if (exchanges()) return num_sources_ * step.sort.choices.all_to_all.source_stride / kMessageAlignment <= INT32_MAX;
  return !roles_.enabled() && !local_launches(step).is_possible();
}

// The layer's buffer has one phase, so the host knows where the messages are.
EncodedRows Dispatcher::gather(Step& step, const EncodedRows& tokens, int32_t* sources) const {
  step.sort.row_sources = sources;
  if (!exchanges()) return tokens;
  const AllToAll& all_to_all = step.sort.choices.all_to_all;
  const DispatchBufferLayout& segment = step.sort.choices.layout;
  EncodedRows messages = segment.messages(all_to_all.incoming + segment.messages_offset());
  messages.stride_bytes = messages.scale_row_bytes = kMessageAlignment;
  step.sort.source_step = static_cast<int32_t>(all_to_all.source_stride / kMessageAlignment);
  step.sort.token_step = static_cast<int32_t>(segment.message_bytes() / kMessageAlignment);
  return messages;
}

void Dispatcher::send_to_peers(const Queue& queue, const Step& step) const {
  const Choices& choices = step.sort.choices;
  if (!step.round.spans_hosts()) {
    return queue.push(SendParams{.input = step.input,
                                 .own = choices.own,
                                 .roles = roles_,
                                 .layout = choices.layout,
                                 .tensor_scale = step.rows.tensor_scale,
                                 .slots = slots_,
                                 .all_to_all = choices.all_to_all});
  }
  const Relay relay(step.round, queue);
  EncodeParams encode{
      .input = step.input, .num_tokens = choices.own.num_tokens, .roles = roles_, .rows = relay.messages()};
  encode.rows.tensor_scale = step.rows.tensor_scale;
  if (encode.num_tokens > 0) queue.push(encode);
  relay.pack(choices.own);
}

void Dispatcher::send(const Queue& queue, const Step& step) const {
  const int32_t num_tokens = step.route.num_tokens;
  if (exchanges()) {
    if (num_tokens > 0) queue.push(step.route);
    send_to_peers(queue, step);
    if (num_tokens > 0 && step.tokens.data != nullptr) queue.push(encode_tokens(step, roles_.hidden));
    return;
  }
  const SmallDispatchParams launches = local_launches(step);
  if (launches.is_possible()) return queue.push(launches);
  if (launches.clear.num_rows > 0) queue.push(launches.clear);
  if (num_tokens > 0) queue.push(launches.route);
  queue.push(launches.sort);
  if (num_tokens == 0 || local_slots() == 0 || !sorts_early(step)) return;
  queue.push(writes_rows(step) ? launches.encode : encode_tokens(step, roles_.hidden));
}

SmallDispatchParams Dispatcher::local_launches(const Step& step) const {
  return {step.route,
          step.sort,
          {.input = step.input,
           .num_tokens = step.route.num_tokens,
           .roles = roles_,
           .choice_rows = step.sort.choice_rows,
           .top_k = desc_.top_k,
           .rows = step.rows,
           .tokens = step.tokens},
          step.clear};
}

bool Dispatcher::sorts_early(const Step& step) const {
  if (exchanges()) return writes_rows(step);
  return !local_launches(step).is_possible() && (writes_rows(step) || step.tokens.data != nullptr);
}

void Dispatcher::receive(const Queue& queue, const Step& step) const {
  if (!exchanges()) return;
  const bool spans_hosts = step.round.spans_hosts();
  if (spans_hosts) Relay(step.round, queue).forward();
  step.round.exchange->signal(queue, /*publish=*/spans_hosts, /*await=*/true);
  queue.push(step.sort);
  if (local_slots() == 0 || !writes_rows(step)) return;
  queue.push(SpreadParams{.choices = step.sort.choices,
                          .choice_rows = step.sort.choice_rows,
                          .capacity = capacity_,
                          .expected_tokens = step.sort.expected_tokens,
                          .rows = step.rows});
}

}  // namespace shunt
