#include "collectives/scatter_trial.h"

#include <bit>
#include <cstring>
#include <utility>

#include "reference/route.h"
#include "support/compare.h"

namespace shunt::test {
namespace {

float decode(uint32_t code, shunt_dtype dtype) {
  static const std::vector<float> halves = [] {
    std::vector<float> values(1 << 16);
    for (uint32_t at = 0; at < values.size(); ++at) values[at] = static_cast<float>(kF16.decode(at));
    return values;
  }();
  if (dtype == SHUNT_DTYPE_F16) return halves[code];
  return std::bit_cast<float>(dtype == SHUNT_DTYPE_BF16 ? code << 16 : code);
}

void store(uint8_t* place, uint32_t code, size_t width) {
  std::memcpy(place, &code, 2);
  if (width == 4) std::memcpy(place, &code, 4);
}

// Elements [first, end) of each of the input's rows.
struct Part {
  int64_t rows = 0;
  int64_t row = 0;
  int64_t first = 0;
  int64_t end = 0;
};

Part part_of(const ScatterCase& param, const Shape& shape, int members, int member) {
  if (elements(shape) == 0) return {};
  if (param.is_all_reduce) return {1, elements(shape), 0, elements(shape)};
  const size_t dim = param.dim ? (*param.dim + shape.size()) % shape.size() : 0;
  const int64_t row = elements(shape, dim);
  const int64_t unit =
      param.dim ? std::max<int64_t>(param.granularity, 1) * elements(shape, dim + 1) : 16 / bytes_of(param.dtype);
  return {elements(shape, 0, dim), row, part_start(row / unit, members, member) * unit,
          member + 1 < members ? part_start(row / unit, members, member + 1) * unit : row};
}

// With room for a shorter call's tail.
size_t output_capacity(const ScatterCase& param, const Group& group) {
  const Part part = part_of(param, param.shape, group.size(), group.own);
  return part.rows * (part.end - part.first) * bytes_of(param.dtype) + 16;
}

Plan make_plan(const Rank& rank, const ScatterCase& param) {
  if (!param.is_all_reduce) return {rank, shunt_reduce_scatter_plan, desc_of(param)};
  return {rank, shunt_all_reduce_plan,
          sized<shunt_all_reduce_desc>(
              {.max_elements = elements(param.shape), .dtype = param.dtype, .cluster_axis = param.cluster_axis})};
}

}  // namespace

shunt_reduce_scatter_desc desc_of(const ScatterCase& param) {
  return sized<shunt_reduce_scatter_desc>({.shape = param.shape.data(),
                                           .granularity = param.granularity,
                                           .num_dims = static_cast<int32_t>(param.shape.size()),
                                           .has_dim = param.dim ? 1 : 0,
                                           .dim = param.dim.value_or(0),
                                           .dtype = param.dtype,
                                           .cluster_axis = param.cluster_axis});
}

ScatterTrial::ScatterTrial(const Rank& rank, const ScatterCase& param)
    : rank_(rank),
      param_(param),
      group_(rank, param.cluster_axis),
      plan_(make_plan(rank, param)),
      input_(rank, param.where, elements(param.shape) * bytes_of(param.dtype), param.skew),
      output_(rank, param.output, output_capacity(param, group_), param.skew) {}

const Shape& ScatterTrial::shape() const {
  return param_.call_shapes.empty() ? param_.shape : param_.call_shapes[round_ % param_.call_shapes.size()];
}

// Any sign and mantissa, and one of 16 exponents round 1: another order or a second rounding changes the bits.
uint32_t ScatterTrial::code(int member, int64_t index) const {
  constexpr FloatType kTypes[] = {kBf16, kF16, kF32};
  const FloatType& type = kTypes[param_.dtype];
  if (!param_.constants.empty()) return type.encode(param_.constants[member]);
  uint64_t bits = (index + 1 + (int64_t{round_ * SHUNT_MAX_RANKS + group_.ranks[member]} << 40)) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 32) * 0xD6E8FEB86659FD93 >> 32;
  const uint64_t exponent = (1U << (type.exponent_bits - 1)) - 9 + (bits >> 24 & 15);
  return ((bits >> 31 << type.exponent_bits | exponent) << type.mantissa_bits) |
         (bits & ((1U << type.mantissa_bits) - 1));
}

Bytes ScatterTrial::input_of(int member) const {
  const size_t width = bytes_of(param_.dtype);
  Bytes bytes(elements(shape()) * width);
  for (size_t at = 0; at < bytes.size() / width; ++at) {
    const uint32_t value = code(member, static_cast<int64_t>(at));
    store(&bytes[at * width], value, width);
  }
  return bytes;
}

Bytes ScatterTrial::expected(int member) const {
  const int width = bytes_of(param_.dtype);
  const auto [rows, row, first, end] = part_of(param_, shape(), group_.size(), member);
  const FloatType type = type_of(param_.dtype);
  Bytes bytes(rows * (end - first) * width);
  uint8_t* next = bytes.data();
  // Each host's sum is rounded, and then the sum of those.
  std::vector<bool> ends_host(group_.size(), true);
  for (int term = 0; term + 1 < group_.size(); ++term)
    ends_host[term] = rank_.host_of(group_.ranks[term]) != rank_.host_of(group_.ranks[term + 1]);
  for (int64_t base = 0; base < rows * row; base += row) {
    for (int64_t index = base + first; index < base + end; ++index, next += width) {
      float sum = -0.0F;
      float on_host = -0.0F;
      for (int term = 0; term < group_.size(); ++term) {
        on_host += decode(code(term, index), param_.dtype);
        if (ends_host[term]) sum += decode(type.encode(std::exchange(on_host, -0.0F)), param_.dtype);
      }
      const uint32_t rounded = type.encode(sum);
      store(next, rounded, width);
    }
  }
  return bytes;
}

void ScatterTrial::prepare(int round) {
  round_ = round;
  input_.write(input_of(group_.own));
  output_.write();
}

size_t ScatterTrial::own_offset() const {
  return part_of(param_, shape(), group_.size(), group_.own).first * bytes_of(param_.dtype);
}

// In place, all but the result is the caller's again.
void ScatterTrial::queue_overwrite() const {
  if (!param_.in_place) return overwrite(rank_, input_.data(), input_.capacity());
  const size_t end = part_of(param_, shape(), group_.size(), group_.own).end * bytes_of(param_.dtype);
  overwrite(rank_, input_.data(), own_offset());
  overwrite(rank_, input_.data() + end, elements(shape()) * bytes_of(param_.dtype) - end);
}

shunt_status ScatterTrial::try_queue() const {
  uint8_t* output = param_.in_place ? input_.data() + own_offset() : output_.data();
  if (param_.is_all_reduce) {
    const auto args =
        sized<shunt_all_reduce_args>({.num_elements = elements(shape()), .input = input_.data(), .output = output});
    return shunt_all_reduce_execute(plan_.get(), &args, rank_.stream());
  }
  const auto args = sized<shunt_reduce_scatter_args>(
      {.input = input_.data(), .output = output, .shape = param_.call_shapes.empty() ? nullptr : shape().data()});
  return shunt_reduce_scatter_execute(plan_.get(), &args, rank_.stream());
}

void ScatterTrial::check() const {
  const Bytes sum = expected(group_.own);
  Bytes got = output_.read(param_.in_place ? 0 : sum.size());
  if (param_.in_place) {
    const Bytes whole = input_.read(elements(shape()) * bytes_of(param_.dtype));
    got.assign(whole.data() + own_offset(), whole.data() + own_offset() + sum.size());
  }
  EXPECT_TRUE(is_equal(got, sum)) << "rank " << rank_.index() << " of " << rank_.count();
}

}  // namespace shunt::test
