#include "collectives/fused_trial.h"

#include <algorithm>
#include <cmath>

#include "support/compare.h"

namespace shunt::test {

FusedTrial::FusedTrial(const Rank& rank, const FusedCase& param)
    : rank_(rank),
      param_(param),
      group_(rank, param.cluster_axis),
      config_(sized(param.config)),
      plan_(rank, shunt_gemm_reduce_scatter_plan,
            sized<shunt_gemm_reduce_scatter_desc>({.max_rows = std::ranges::max(param.rows),
                                                   .n = param.n,
                                                   .k = k_of(rank.index()),
                                                   .config = &config_,
                                                   .format = param.format,
                                                   .c_dtype = param.c_dtype,
                                                   .cluster_axis = param.cluster_axis})),
      a_(rank, activation_format(param.format), std::ranges::max(param.rows), k_of(rank.index())),
      output_(rank, param.where, std::ranges::max(param.rows) * param.n * bytes_of(param.c_dtype)) {
  const Projection b = b_of(rank.index());
  b_ = DeviceWeights(rank, {{&b}});
}

Encoded FusedTrial::a_of(int rank) const {
  Random random(1 + (round_ + 1) * SHUNT_MAX_RANKS + rank);
  return random_encoded(random, activation_format(param_.format), rows(), k_of(rank), Encoded::Role::kRows, 1.0);
}

Projection FusedTrial::b_of(int rank) const {
  Random random(1 + rank);
  return random_projection(random, param_.format, param_.n, k_of(rank), param_.has_bias);
}

void FusedTrial::prepare(int round) {
  round_ = round;
  a_.write(a_of(rank_.index()));
  output_.write();
}

shunt_status FusedTrial::try_queue() const {
  const bool has_rows = first_row(group_.own + 1) > first_row(group_.own);
  const auto args = sized<shunt_gemm_reduce_scatter_args>(
      {.num_rows = rows(), .a = &a_.view(), .b = b_.view(), .output = has_rows ? output_.data() : nullptr});
  return shunt_gemm_reduce_scatter_execute(plan_.get(), &args, rank_.stream());
}

// Each product has its own tolerance, which includes its rounding to c_dtype. Each addition then rounds a partial sum
// that, in any order, is no larger than the sum of the magnitudes.
void FusedTrial::check() const {
  const int64_t first = first_row(group_.own);
  const int64_t count = first_row(group_.own + 1) - first;
  const Accumulation accumulation{.on_fp8_tensor_cores = rank_.backend() == SHUNT_BACKEND_CUDA &&
                                                         activation_format(param_.format) == SHUNT_FORMAT_FP8,
                                  .dtype = param_.c_dtype};
  Estimate sum{Table(count, param_.n), Table(count, param_.n)};
  Table magnitude = sum.value;
  for (const int rank : group_.ranks) {
    const Estimate term = expected_gemm(a_of(rank).decode().slice(first, count), b_of(rank), {}, accumulation);
    for (size_t at = 0; at < magnitude.values.size(); ++at) {
      sum.value.values[at] += term.value.values[at];
      sum.tolerance.values[at] += term.tolerance.values[at];
      magnitude.values[at] += std::abs(term.value.values[at]) + term.tolerance.values[at];
    }
  }
  for (size_t at = 0; at < magnitude.values.size(); ++at) {
    sum.tolerance.values[at] += (group_.size() - 1) * type_of(param_.c_dtype).rounding_error(magnitude.values[at]);
  }
  const Bytes got = output_.read(count * param_.n * bytes_of(param_.c_dtype));
  EXPECT_TRUE(is_close(from_bytes(got.data(), count, param_.n, param_.c_dtype), sum.value, sum.tolerance))
      << "rank " << rank_.index() << " of " << rank_.count();
}

}  // namespace shunt::test
