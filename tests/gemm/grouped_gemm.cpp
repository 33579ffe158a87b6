#include "gemm/grouped_gemm.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <sstream>

#include "support/compare.h"

namespace shunt::test {
namespace {

constexpr double kBystander = 768;  // in the rows of C that belong to no group

shunt_gemm_desc desc_of(const GemmCase& param) {
  const int64_t rows = param.layout == SHUNT_GEMM_LAYOUT_MASKED
                           ? std::ranges::max(param.sizes)
                           : std::accumulate(param.sizes.begin(), param.sizes.end(), param.first_row);
  return sized<shunt_gemm_desc>({.max_rows = rows + param.spare_rows,
                                 .n = param.n,
                                 .k = param.k,
                                 .config = &param.config,
                                 .num_groups = static_cast<int32_t>(param.sizes.size()),
                                 .layout = param.layout,
                                 .format = param.format,
                                 .c_dtype = param.c_dtype,
                                 .epilogue = param.epilogue});
}

GemmCase with_sized_config(GemmCase param) {
  param.config = sized(param.config);
  return param;
}

}  // namespace

GroupedGemm::GroupedGemm(const Rank& rank, const GemmCase& param)
    : param_(with_sized_config(param)),
      rank_(rank),
      desc_(desc_of(param_)),
      plan_(rank, shunt_gemm_plan, desc_),
      config_(sized<shunt_gemm_config>()),
      a_(rank, activation_format(param.format), total_rows(), param.k, param.a_layout),
      c_(rank, total_rows(), param.n, param.c_dtype, param.c_gap),
      sizes_(rank, (param.sizes.size() + (param.layout == SHUNT_GEMM_LAYOUT_RAGGED ? 1 : 0)) * sizeof(int32_t)),
      workspace_(rank, plan_.sizes().workspace_bytes) {
  REQUIRE_OK(shunt_gemm_get_config(plan_.get(), param.expected_rows, &config_));
  experts_.reserve(param.sizes.size());
  Tensor tensor;
  while (tensor.size() < param.sizes.size()) {
    tensor.push_back(
        &experts_.emplace_back(random_projection(random_, param.format, param.n, param.k, param.has_bias)));
    if (param.int4) change_storage(random_, experts_.back().matrix, *param.int4);
  }
  b_ = DeviceWeights(rank, {tensor}, param.packing);
  prepare(param.sizes);
}

int64_t GroupedGemm::total_rows() const {
  return desc_.max_rows * (desc_.layout == SHUNT_GEMM_LAYOUT_MASKED ? desc_.num_groups : 1);
}

void GroupedGemm::prepare(const std::vector<int32_t>& sizes) {
  const bool is_masked = desc_.layout == SHUNT_GEMM_LAYOUT_MASKED;
  std::vector<int32_t> starts{param_.first_row};
  for (const int32_t size : sizes) starts.push_back(starts.back() + (is_masked ? desc_.max_rows : size));
  sizes_.write(is_masked ? sizes : starts);

  Encoded a(activation_format(desc_.format), total_rows(), desc_.k);
  a.codes.assign(a.codes.size(), kDirty);
  a.scales.assign(a.scales.size(), kDirty);
  Table c(total_rows(), desc_.n, kBystander);
  expected_ = {c, Table(c.rows, c.columns)};
  const Accumulation accumulation = accumulation_of(rank_.backend(), desc_, config_);
  const uint64_t seed = random_.next();
  parallel_for(std::ssize(sizes), [&](int64_t group) {
    if (sizes[group] == 0) return;
    Random random(seed + group);
    const Encoded rows = random_encoded(random, a.format, sizes[group], desc_.k, Encoded::Role::kRows, 1.0);
    std::ranges::copy(rows.codes, a.codes.data() + starts[group] * a.row_bytes());
    std::ranges::copy(rows.scales, a.scales.data() + starts[group] * a.scale_row_bytes());
    const Table old =
        accumulation.adders > 0 ? random.table(rows.rows, desc_.n, desc_.c_dtype) : Table(rows.rows, desc_.n, NAN);
    const Estimate result = expected_gemm(rows.decode(), experts_[group], old, accumulation);
    c.paste(starts[group], old);
    expected_.value.paste(starts[group], result.value);
    expected_.tolerance.paste(starts[group], result.tolerance);
  });
  a_.write(a);
  c_.write(c);

  std::ostringstream text;
  text << "N " << desc_.n << ", K " << desc_.k << ", " << describe(config_) << "; groups (first row + rows):";
  for (size_t group = 0; group < std::min<size_t>(sizes.size(), 32); ++group) {
    text << ' ' << starts[group] << '+' << sizes[group];
  }
  description_ = text.str();
}

void GroupedGemm::execute() const {
  auto args = sized<shunt_gemm_args>({.a = &a_.view(),
                                      .b = b_.view(),
                                      .c = c_.data(),
                                      .c_stride = c_.stride(),
                                      .expected_rows = param_.expected_rows});
  (desc_.layout == SHUNT_GEMM_LAYOUT_MASKED ? args.counts : args.offsets) = sizes_.data<int32_t>();
  REQUIRE_OK(shunt_gemm_execute(plan_.get(), &args, workspace_.data(), workspace_.size(), rank_.stream()));
}

void GroupedGemm::check() const {
  EXPECT_TRUE(is_close(c_.read(), expected_.value, expected_.tolerance)) << description_;
}

Table multiply_groups(shunt_backend backend, const Encoded& rows, const Projection& weights,
                      const std::vector<int32_t>& offsets, RowsLayout layout) {
  const Rank rank(backend);
  const DeviceRows a(rank, rows, layout);
  const DeviceWeights b(rank, {Tensor(offsets.size() - 1, &weights)});
  const DeviceMatrix c(rank, rows.rows, weights.matrix.rows, SHUNT_DTYPE_F32);
  const DeviceArray starts(rank, offsets);
  const Plan plan(rank, shunt_gemm_plan,
                  sized<shunt_gemm_desc>({.max_rows = rows.rows,
                                          .n = weights.matrix.rows,
                                          .k = weights.matrix.width,
                                          .num_groups = static_cast<int32_t>(offsets.size() - 1),
                                          .format = weights.matrix.format,
                                          .c_dtype = SHUNT_DTYPE_F32}));
  const DeviceArray workspace(rank, plan.sizes().workspace_bytes);
  const auto args =
      sized<shunt_gemm_args>({.a = &a.view(), .b = b.view(), .c = c.data(), .offsets = starts.data<int32_t>()});
  REQUIRE_OK(shunt_gemm_execute(plan.get(), &args, workspace.data(), workspace.size(), rank.stream()));
  EXPECT_OK(plan.finish());
  return c.read();
}

Accumulation accumulation_of(shunt_backend backend, const shunt_gemm_desc& desc, const shunt_gemm_config& config) {
  return {.on_fp8_tensor_cores = backend == SHUNT_BACKEND_CUDA && activation_format(desc.format) == SHUNT_FORMAT_FP8,
          .dtype = desc.c_dtype,
          .adders = desc.epilogue == SHUNT_EPILOGUE_REDUCE ? config.split_k : 0};
}

std::string describe(const shunt_gemm_config& config) {
  std::ostringstream text;
  text << "tile_m " << config.tile_m << ", cta_group " << config.cta_group << ", stages " << config.pipeline_stages
       << ", split_k " << config.split_k << ", band " << config.band << ", grid " << config.grid;
  return text.str();
}

}  // namespace shunt::test
