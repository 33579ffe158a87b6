#include "ops/gemm/gemm.h"

#include <algorithm>

#include "ops/common/operands.h"
#include "ops/common/overlap_check.h"
#include "ops/common/queue.h"

namespace shunt {
namespace {

SplitLimit split_limit(const shunt_gemm_desc& desc) {
  if (desc.epilogue == SHUNT_EPILOGUE_REDUCE) return {};
  return {1, "only SHUNT_EPILOGUE_REDUCE adds the parts up"};
}

// Checks the description, and returns its override.
shunt_gemm_config check(const shunt_gemm_desc& desc) {
  check_enum(desc.layout, kGemmLayoutNames, "layout");
  check_enum(desc.epilogue, kEpilogueNames, "epilogue");
  checked_dtype(desc.c_dtype, "c_dtype");
  const Format format = checked_format(desc.format, "format");
  check_range(desc.num_groups, 1, SHUNT_MAX_EXPERTS, "num_groups");
  if (desc.layout == SHUNT_GEMM_LAYOUT_GENERAL) {
    constexpr const char* kReason = "SHUNT_GEMM_LAYOUT_GENERAL takes each group's sizes from problems";
    check_range(desc.max_rows, 0, 0, "max_rows", kReason);
    check_range(desc.n, 0, 0, "n", kReason);
    check_range(desc.k, 0, 0, "k", kReason);
  } else {
    const int64_t copies = desc.layout == SHUNT_GEMM_LAYOUT_MASKED ? desc.num_groups : 1;
    check_range(desc.max_rows, 0, SHUNT_MAX_ROWS / copies, "max_rows",
                "all groups together may have at most SHUNT_MAX_ROWS rows");
    checked_width(desc.n, kItemElements, "n", 0);
    checked_width(desc.k, format.width_multiple(), "k", 0);
  }
  return checked_gemm_override(desc.config, format, split_limit(desc), "config");
}

// So that none is set and ignored.
void check_other_layouts_fields(const shunt_gemm_args& args, shunt_gemm_layout layout) {
  const auto allow = [&](bool belongs, const char* name, auto value) {
    require(belongs || !value, "{} is set, but the plan's layout, {}, has no use for it", name,
            kGemmLayoutNames.of(layout));
  };
  const bool is_general = layout == SHUNT_GEMM_LAYOUT_GENERAL;
  allow(!is_general, "a", args.a);
  allow(!is_general, "b", args.b);
  allow(!is_general, "c", args.c);
  allow(!is_general, "c_stride", args.c_stride);
  allow(layout == SHUNT_GEMM_LAYOUT_RAGGED, "offsets", args.offsets);
  allow(layout == SHUNT_GEMM_LAYOUT_RAGGED, "num_rows", args.num_rows);
  allow(layout == SHUNT_GEMM_LAYOUT_RAGGED, "has_num_rows", args.has_num_rows);
  allow(layout == SHUNT_GEMM_LAYOUT_MASKED, "counts", args.counts);
  allow(is_general, "problems", args.problems);
  allow(is_general, "a_pointers", args.a_pointers);
  allow(is_general, "a_scale_pointers", args.a_scale_pointers);
  allow(is_general, "b_pointers", args.b_pointers);
  allow(is_general, "b_scale_pointers", args.b_scale_pointers);
  allow(is_general, "c_pointers", args.c_pointers);
  allow(is_general, "row_strides", args.row_strides);
}

}  // namespace

shunt_sizes GemmPlan::query_sizes(const shunt_gemm_desc& desc) {
  check(desc);
  const bool is_general = desc.layout == SHUNT_GEMM_LAYOUT_GENERAL;
  return {.workspace_bytes = is_general ? general_workspace_bytes(desc.num_groups) : 0};
}

GemmPlan::GemmPlan(std::shared_ptr<Device> device, const shunt_gemm_desc& desc)
    : Plan(std::move(device), nullptr), override_(check(desc)), desc_(desc) {
  desc_.config = nullptr;
  check_gemm_fits(override_, {desc.format}, this->device().info(), "config");
  workspace_bytes_ = query_sizes(desc).workspace_bytes;
}

int64_t GemmPlan::total_rows() const {
  return desc_.max_rows * (desc_.layout == SHUNT_GEMM_LAYOUT_MASKED ? desc_.num_groups : 1);
}

GemmConfig GemmPlan::config(int64_t expected_rows) const {
  check_range(expected_rows, 0, SHUNT_MAX_ROWS, "expected_rows");
  // A sum in arrival order is never a default, so only an override splits K.
  return choose_gemm_config({.format = {desc_.format},
                             .n = std::max<int64_t>(desc_.n, 1),
                             .k = desc_.k,
                             .num_groups = desc_.num_groups,
                             .expected_rows = expected_rows != 0 ? expected_rows : total_rows(),
                             .most_rows = desc_.layout == SHUNT_GEMM_LAYOUT_GENERAL ? kMaxTileM : desc_.max_rows},
                            device().info(), override_);
}

void GemmPlan::execute(const shunt_gemm_args& args, const Workspace& workspace, Stream stream) const {
  workspace.checked(workspace_bytes_);
  check_other_layouts_fields(args, desc_.layout);
  check_planned(args.num_rows, desc_.max_rows, "num_rows");
  GemmParams params{.config = config(args.expected_rows != 0 ? args.expected_rows : args.num_rows)};
  params.groups = {.num_groups = desc_.num_groups, .split_k = params.config.split_k, .fault = faults().bad_input};
  params.linear.reduce = desc_.epilogue == SHUNT_EPILOGUE_REDUCE;
  if (desc_.layout == SHUNT_GEMM_LAYOUT_GENERAL) {
    bind_general(args, workspace, params);
  } else {
    bind_matrices(args, params);
    if (params.groups.rows == 0 || params.groups.n == 0) return;
  }
  Queue(device(), stream).push(params);
}

void GemmPlan::bind_matrices(const shunt_gemm_args& args, GemmParams& params) const {
  Groups& groups = params.groups;
  const bool is_ragged = desc_.layout == SHUNT_GEMM_LAYOUT_RAGGED;
  const int64_t num_sizes = desc_.num_groups + (is_ragged ? 1 : 0);
  const char* sizes_name = is_ragged ? "offsets" : "counts";
  groups.layout = is_ragged ? GroupLayout::kRagged : GroupLayout::kMasked;
  groups.sizes = checked_array(is_ragged ? args.offsets : args.counts, num_sizes, sizes_name);
  groups.rows = static_cast<int32_t>(args.num_rows != 0 || args.has_num_rows != 0 ? args.num_rows : desc_.max_rows);
  groups.n = static_cast<int32_t>(desc_.n);
  groups.k = static_cast<int32_t>(desc_.k);

  const Format format{desc_.format};
  const int64_t rows = groups.total_rows();
  params.a = checked_rows(args.a, rows, desc_.k, format.activations(), "a");
  params.b = checked_weights(args.b, desc_.num_groups, desc_.n, desc_.k, format, "b");
  params.linear.c = checked_matrix({args.c, args.c_stride, "c", "c_stride"}, rows, desc_.n, desc_.c_dtype);
  OverlapCheck()
      .writes("c", params.linear.c, rows, desc_.n)
      .reads("a", params.a, rows, desc_.k)
      .reads("b", params.b, desc_.num_groups, desc_.n, desc_.k)
      .reads(sizes_name, groups.sizes, num_sizes);
}

void GemmPlan::bind_general(const shunt_gemm_args& args, const Workspace& workspace, GemmParams& params) const {
  const int64_t count = desc_.num_groups;
  params.a.format = Format{desc_.format}.activations();
  params.b.format = {desc_.format};
  params.linear.c.dtype = desc_.c_dtype;
  params.groups.layout = GroupLayout::kGeneral;
  params.groups.sizes = checked_array(args.problems, count, "problems");
  params.general = {
      .a = checked_array(args.a_pointers, count, "a_pointers"),
      .a_scales = checked_array(args.a_scale_pointers, params.a.format.has_scales() ? count : 0, "a_scale_pointers"),
      .b = checked_array(args.b_pointers, count, "b_pointers"),
      .b_scales = checked_array(args.b_scale_pointers, params.b.format.has_scales() ? count : 0, "b_scale_pointers"),
      .c = checked_array(args.c_pointers, count, "c_pointers"),
      .row_strides = checked_array(args.row_strides, args.row_strides != nullptr ? count : 0, "row_strides")};
  params.group_records = static_cast<std::byte*>(workspace.data);
  OverlapCheck(workspace.checked(workspace_bytes_))
      .reads("problems", args.problems, 4 * count)
      .reads("a_pointers", args.a_pointers, count)
      .reads("a_scale_pointers", args.a_scale_pointers, count)
      .reads("b_pointers", args.b_pointers, count)
      .reads("b_scale_pointers", args.b_scale_pointers, count)
      .reads("c_pointers", args.c_pointers, count)
      .reads("row_strides", args.row_strides, 3 * count);
}

}  // namespace shunt
