#include "ops/moe/combiner.h"

#include <algorithm>

#include "ops/moe/relay.h"

namespace shunt {
namespace {

// Room for the F32 parts of a split K. Splitting pays only while tiles are few, and then the parts fit.
constexpr int64_t kSplitBytes = int64_t{64} << 20;

// Dirty lines that the next layer's weights push out of L2 one by one cost HBM several times their share of its time.
// Larger batches have written theirs back before the sum.
bool should_discard(const SumParams& sum) {
  constexpr int64_t kMostBytes = int64_t{48} << 20;
  const auto is_whole_lines = [](const Matrix& rows) {
    return (reinterpret_cast<uintptr_t>(rows.data) | rows.stride_bytes) % kCacheLineBytes == 0;
  };
  return is_whole_lines(sum.rows) && is_whole_lines(sum.extra) && sum.part_rows * sum.rows.stride_bytes <= kMostBytes;
}

Combiner::Mode mode_of(const Combiner::Shape& shape) {
  using enum Combiner::Mode;
  if (shape.exchanges) return shape.reduces ? kRemoteReduce : kRemoteSum;
  return shape.reduces ? kLocalReduce : kLocalSum;
}

}  // namespace

Combiner::Combiner(const Shape& shape, WorkspaceLayout& layout)
    : shape_(shape),
      mode_(mode_of(shape)),
      row_addresses_(layout.add<std::byte*>(mode_ != Mode::kLocalSum ? shape.gemm_rows : 0)),
      row_weights_(layout.add<float>(records_weights() ? shape.gemm_rows : 0)) {}

ExchangeSpec Combiner::exchange_spec() const {
  const shunt_dtype rows = row_dtype(1);
  return {.max_tokens = static_cast<int32_t>(shape_.max_tokens),
          .top_k = shape_.top_k,
          .slots = shape_.slots,
          .results = ExchangeSpec::Results{.hidden = shape_.hidden,
                                           .row_dtype = rows,
                                           .sum_dtype = rows == SHUNT_DTYPE_F32 ? rows : shape_.output_dtype,
                                           .reduces = reduces(),
                                           .weighs = !records_weights()}};
}

shunt_dtype Combiner::row_dtype(int32_t split_k) const {
  if (reduces()) return shape_.output_dtype;
  return split_k > 1 ? SHUNT_DTYPE_F32 : shape_.row_dtype;
}

int64_t Combiner::row_storage_bytes(int32_t forced_split_k) const {
  if (mode_ != Mode::kLocalSum) return 0;
  const int64_t elements = int64_t{shape_.gemm_rows} * shape_.hidden;
  const int32_t parts = std::max(forced_split_k, 1);
  return std::max(parts * elements * bytes_of(row_dtype(parts)),
                  std::min(kSplitBytes, kMaxSplitK * elements * bytes_of(SHUNT_DTYPE_F32)));
}

SplitLimit Combiner::split_limit(int32_t capacity) const {
  if (mode_ == Mode::kRemoteSum) {
    return {1, "among ranks each choice comes back in one row, and only SHUNT_COMBINE_REDUCE can add parts into it"};
  }
  if (SHUNT_MAX_ROWS / capacity >= kMaxSplitK) return {};
  return {SHUNT_MAX_ROWS / capacity, "the rows of all parts together must not exceed SHUNT_MAX_ROWS"};
}

// The planner never splits a reducing GEMM, since each part would be rounded once more.
int32_t Combiner::max_split_k(int64_t rows) const {
  if (mode_ != Mode::kLocalSum || rows == 0) return 1;
  const int64_t part_bytes = rows * shape_.hidden * bytes_of(SHUNT_DTYPE_F32);
  return static_cast<int32_t>(std::clamp<int64_t>(kSplitBytes / part_bytes, 1, kMaxSplitK));
}

Combiner::Step Combiner::prepare(const Arguments& arguments) const {
  Step step{.shared_output = {.c = arguments.shared_rows},
            .sum = {.num_tokens = arguments.num_tokens,
                    .hidden = shape_.hidden,
                    .top_k = shape_.top_k,
                    .weights = shape_.weighs_inputs ? nullptr : arguments.weights,
                    .rows = arguments.rows,
                    .identity_weights = arguments.identity_weights,
                    .input = arguments.input,
                    .extra = arguments.shared_rows,
                    .output = arguments.output}};
  SumParams& sum = step.sum;
  switch (mode_) {
    case Mode::kLocalSum:
      sum.source = SumParams::Source::kRows;
      sum.parts = arguments.split_k;
      sum.part_rows = sum.pick_limit = arguments.num_rows;
      sum.picks = arguments.choice_rows;
      sum.early_terms = shape_.gemm_rows > 0 && arguments.num_rows > 0;  // the GEMMs run between the sort and the sum
      sum.discards_rows = should_discard(sum);
      break;
    case Mode::kLocalReduce:
      sum.num_tokens = 0;
      step.destinations = {.local = arguments.output.data, .token_stride = arguments.output.stride_bytes};
      step.shared_output = {.c = arguments.output, .reduce = true};
      if (arguments.overwrites_input || arguments.identity_weights != nullptr) {
        step.output_start = {.num_tokens = arguments.num_tokens,
                             .hidden = shape_.hidden,
                             .top_k = 0,
                             .identity_weights = arguments.identity_weights,
                             .input = arguments.input,
                             .output = arguments.output};
      } else {
        step.output_clear = {arguments.output, arguments.num_tokens, shape_.hidden};
      }
      break;
    case Mode::kRemoteSum:
      prepare_exchange(arguments, step);
      sum.source = SumParams::Source::kReturned;
      sum.all_to_all = step.destinations.all_to_all;
      sum.picks = arguments.routes;
      sum.pick_limit = static_cast<int32_t>(shape_.slots.axis_size());
      break;
    case Mode::kRemoteReduce: {
      prepare_exchange(arguments, step);
      const Round& round = arguments.round;
      sum.top_k = 1;
      sum.weights = nullptr;
      sum.pick_limit = arguments.num_tokens;
      const int64_t sums = round.spans_hosts() ? int64_t{round.most_tokens} * round.exchange->layout().num_clients
                                               : arguments.num_tokens;
      step.sums_clear = {sum.rows, sums, shape_.hidden};
      break;
    }
  }
  return step;
}

void Combiner::prepare_exchange(const Arguments& arguments, Step& step) const {
  step.round = arguments.round;
  step.destinations = arguments.round.exchange->results();
  step.sum.rows = dense_matrix(step.destinations.all_to_all.incoming, shape_.hidden, row_dtype(1));
}

LinearOutput Combiner::gemm_output(const Step& step, Dispatcher::Step& dispatch, const Workspace& workspace) const {
  LinearOutput output{.c = step.sum.rows, .reduce = reduces(), .part_rows = step.sum.part_rows};
  SortParams& sort = dispatch.sort;
  sort.results = step.destinations;
  dispatch.clear = step.output_clear;
  if (mode_ != Mode::kLocalSum) output.row_addresses = sort.row_addresses = row_addresses_.in(workspace);
  if (records_weights()) sort.row_weights = row_weights_.in(workspace);
  if (!shape_.weighs_inputs) output.row_weights = sort.row_weights;
  return output;
}

void Combiner::clear_sums(const Queue& queue, const Step& step) {
  if (step.sums_clear.num_rows > 0) queue.push(step.sums_clear);
}

void Combiner::finish(const Queue& queue, const Step& step, bool sends, bool receives) {
  const TokenExchange* exchange = step.round.exchange;
  if (exchange != nullptr) exchange->signal(queue, sends, receives);
  // With no exchange the sum counts as the sending, since it too leaves the rows free.
  if (!(exchange != nullptr ? receives : sends)) return;
  if (step.round.spans_hosts()) {
    Relay(step.round, queue).combine(step.sum);
  } else if (step.sum.num_tokens > 0) {
    queue.push(step.sum);
  }
}

}  // namespace shunt
