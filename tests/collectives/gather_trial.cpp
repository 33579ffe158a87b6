#include "collectives/gather_trial.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "support/compare.h"
#include "support/random.h"

namespace shunt::test {
namespace {

int64_t total(const Shape& lengths) { return std::accumulate(lengths.begin(), lengths.end(), int64_t{0}); }

const int64_t* or_null(const Shape& values) { return values.empty() ? nullptr : values.data(); }

}  // namespace

GatherTrial::GatherTrial(const Rank& rank, const GatherCase& param)
    : rank_(rank),
      param_(param),
      group_(rank, param.cluster_axis),
      dim_((param.dim + param.shape.size()) % param.shape.size()),
      planned_lengths_(param.lengths.empty() ? Shape(group_.size(), param.shape[dim_]) : param.lengths),
      own_shape_(shape_with(planned_lengths_[group_.own])),
      memory_config_(sized<shunt_memory_config>(
          {.strides = or_null(param_.strides),
           .memory = param.output == Where::kPinned ? SHUNT_MEMORY_PINNED_HOST : SHUNT_MEMORY_DEVICE})),
      plan_(rank, shunt_all_gather_plan,
            sized<shunt_all_gather_desc>(
                {.shape = own_shape_.data(),
                 .shard_lengths = or_null(param.lengths),
                 .memory_config = param.output == Where::kPinned || !param.strides.empty() ? &memory_config_ : nullptr,
                 .num_dims = static_cast<int32_t>(param.shape.size()),
                 .dim = param.dim,
                 .element_bytes = param.element_bytes,
                 .cluster_axis = param.cluster_axis,
                 .topology = param.topology,
                 .num_links = param.num_links,
                 .num_workers = param.num_workers,
                 .num_buffers_per_channel = param.num_buffers})),
      input_(rank, param.input, elements(shape_with(std::ranges::max(planned_lengths_))) * param.element_bytes,
             param.skew),
      output_(rank, param.output, output_bytes(planned_lengths_), param.skew) {}

Shape GatherTrial::shape_with(int64_t length) const {
  Shape shape = param_.shape;
  shape[dim_] = length;
  return shape;
}

Shape GatherTrial::strides_of(const Shape& lengths) const {
  if (!param_.strides.empty()) return param_.strides;
  Shape strides(param_.shape.size());
  for (size_t dim = 0; dim < strides.size(); ++dim) strides[dim] = elements(shape_with(total(lengths)), dim + 1);
  return strides;
}

size_t GatherTrial::output_bytes(const Shape& lengths) const {
  const Shape shape = shape_with(total(lengths));
  if (elements(shape) == 0) return 0;
  const Shape strides = strides_of(lengths);
  int64_t span = 1;
  for (size_t dim = 0; dim < shape.size(); ++dim) span += (shape[dim] - 1) * strides[dim];
  return span * param_.element_bytes;
}

const Shape& GatherTrial::lengths() const {
  return param_.call_lengths.empty() ? planned_lengths_ : param_.call_lengths[round_ % param_.call_lengths.size()];
}

Bytes GatherTrial::input_of(int member) const {
  Bytes bytes = Random(1 + round_ * SHUNT_MAX_RANKS + group_.ranks[member])
                    .bytes(elements(shape_with(lengths()[member])) * param_.element_bytes);
  for (size_t word = 0; !param_.words.empty() && word < bytes.size() / 4; ++word) {
    std::memcpy(&bytes[4 * word], &param_.words[(word + member + round_) % param_.words.size()], 4);
  }
  return bytes;
}

Bytes GatherTrial::expected() const {
  Bytes output(output_bytes(lengths()), kDirty);
  const Shape strides = strides_of(lengths());
  int64_t start = 0;
  for (int member = 0; member < group_.size(); start += lengths()[member++]) {
    const Shape shape = shape_with(lengths()[member]);
    const Bytes input = input_of(member);
    const int64_t run = strides.back() == 1 ? shape.back() : 1;
    for (int64_t element = 0; element < elements(shape); element += run) {
      int64_t place = start * strides[dim_];
      int64_t rest = element;
      for (size_t dim = shape.size(); dim-- > 0; rest /= shape[dim]) place += rest % shape[dim] * strides[dim];
      std::memcpy(&output[place * param_.element_bytes], &input[element * param_.element_bytes],
                  run * param_.element_bytes);
    }
  }
  return output;
}

size_t GatherTrial::own_offset() const {
  return elements(shape_with(total({lengths().begin(), lengths().begin() + group_.own}))) * param_.element_bytes;
}

void GatherTrial::prepare(int round) {
  round_ = round;
  const Bytes shard = input_of(group_.own);
  input_.write(param_.in_place ? Bytes{} : shard);
  output_.write();
  if (!param_.in_place) return;
  rank_.copy(output_.data() + own_offset(), shard.data(), shard.size());
  rank_.synchronize();
}

shunt_status GatherTrial::try_queue() const {
  const uint8_t* input = param_.in_place ? output_.data() + own_offset() : input_.data();
  const auto args =
      sized<shunt_all_gather_args>({.input = lengths()[group_.own] > 0 ? input : nullptr,
                                    .output = output_.data(),
                                    .shard_lengths = param_.call_lengths.empty() ? nullptr : lengths().data()});
  return shunt_all_gather_execute(plan_.get(), &args, rank_.stream());
}

void GatherTrial::check() const {
  const Bytes whole = expected();
  EXPECT_TRUE(is_equal(output_.read(whole.size()), whole)) << "rank " << rank_.index() << " of " << rank_.count();
}

shunt_all_gather_schedule GatherTrial::schedule() const {
  auto schedule = sized<shunt_all_gather_schedule>();
  REQUIRE_OK(shunt_all_gather_get_schedule(plan_.get(), &schedule));
  return schedule;
}

}  // namespace shunt::test
