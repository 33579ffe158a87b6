#include "ops/collectives/gemm_reduce_scatter.h"

#include <utility>

#include "ops/collectives/queue.h"
#include "ops/collectives/reduce_scatter.h"
#include "ops/common/operands.h"
#include "ops/common/overlap_check.h"
#include "ops/gemm/config.h"

namespace shunt {
namespace {

using Desc = shunt_gemm_reduce_scatter_desc;

// Checks the description, and returns its override. K is not split: across hosts the GEMM stores.
shunt_gemm_config check(const Desc& desc) {
  checked_dtype(desc.c_dtype, "c_dtype");
  const Format format = checked_format(desc.format, "format");
  check_enum(desc.cluster_axis, kClusterAxisNames, "cluster_axis");
  check_range(desc.max_rows, 0, SHUNT_MAX_ROWS, "max_rows");
  checked_width(desc.n, kItemElements, "n", 0);
  checked_width(desc.k, format.width_multiple(), "k", 0);
  bounded_product(desc.max_rows, desc.n * bytes_of(desc.c_dtype), "max_rows");
  return checked_gemm_override(desc.config, format,
                               {1, "across hosts the GEMM stores its product, and cannot add parts"}, "config");
}

shunt_gemm_config check(const Desc& desc, const Device& device) {
  const shunt_gemm_config override = check(desc);
  check_gemm_fits(override, {desc.format}, device.info(), "config");
  return override;
}

Parts parts_of(const Desc& desc, int64_t rows, int group_size) {
  return {Partition(rows, group_size, desc.n), 1, desc.c_dtype};
}

// The plan's own bytes are, on one host, the accumulators' addresses and then this rank's accumulator; and across
// hosts, this rank's whole product.
int64_t address_bytes(int group_size) { return round_up(group_size * int64_t{sizeof(void*)}, 256); }

LinkSpec link_spec(const Desc& desc, const shunt_mesh_desc& mesh) {
  const int size = RankGroup::of(mesh, desc.cluster_axis).size;
  if (size == 1) return {.cluster_axis = desc.cluster_axis};
  const Parts parts = parts_of(desc, desc.max_rows, size);
  return {.cluster_axis = desc.cluster_axis,
          .shard_bytes = parts.longest_bytes(),
          .sums = true,
          .has_slots = false,
          .extra_bytes_on_one_host = address_bytes(size) + parts.longest_bytes(),
          .extra_bytes_across_hosts = parts.row_bytes()};
}

PlanSettings settings_of(const Desc& desc) {
  return {GemmReduceScatterPlan::kOperation,
          {{"max_rows", desc.max_rows}, {"n", desc.n}, {"c_dtype", desc.c_dtype, &kDtypeNames}}};
}

}  // namespace

shunt_sizes GemmReduceScatterPlan::query_sizes(const Desc& desc, const shunt_mesh_desc& mesh) {
  check(desc);
  return link_sizes(link_spec(desc, mesh), mesh);
}

GemmReduceScatterPlan::GemmReduceScatterPlan(const std::shared_ptr<Device>& device, std::shared_ptr<Mesh> mesh,
                                             const Desc& desc)
    : Plan(device, std::move(mesh)),
      override_(check(desc, *device)),
      desc_(desc),
      links_(device, this->mesh(), link_spec(desc, ranks()), settings_of(desc)) {
  desc_.config = nullptr;
}

// The GEMM, with its rows in `parts` groups, and for now with this rank's output as its C.
GemmParams GemmReduceScatterPlan::bind(const shunt_gemm_reduce_scatter_args& args, int parts) const {
  const Format format{desc_.format};
  const RankGroup& group = links_.group();
  const int64_t rows = args.num_rows;
  const int64_t own_rows = Partition(rows, group.size).rank_units(group.own);
  GemmParams params;
  params.a = checked_rows(args.a, rows, desc_.k, format.activations(), "a");
  params.b = checked_weights(args.b, 1, desc_.n, desc_.k, format, "b");
  params.linear.c = checked_matrix({args.output, 0, "output", "output's stride"}, own_rows, desc_.n, desc_.c_dtype);
  params.linear.c.stride_bytes = desc_.n * bytes_of(desc_.c_dtype);
  OverlapCheck()
      .writes("output", params.linear.c, own_rows, desc_.n)
      .reads("a", params.a, rows, desc_.k)
      .reads("b", params.b, 1, desc_.n, desc_.k);
  // Ranks start on different peers, to use all links. On one GPU they keep together, so that their adds meet in L2.
  const int first_part = links_.mesh().is_on_one_gpu() ? 0 : (group.own + 1) % parts;
  params.groups = {.num_groups = parts,
                   .rows = static_cast<int32_t>(rows),
                   .n = static_cast<int32_t>(desc_.n),
                   .k = static_cast<int32_t>(desc_.k),
                   .first_part = first_part,
                   .parts = Partition(rows, parts),
                   .fault = faults().bad_input};
  params.config = choose_gemm_config({.format = format,
                                      .n = desc_.n,
                                      .k = desc_.k,
                                      .num_groups = parts,
                                      .expected_rows = rows,
                                      .most_rows = ceil_div(rows, parts)},
                                     device().info(), override_);
  return params;
}

void GemmReduceScatterPlan::queue_fused(GemmParams gemm, const GroupWindows& windows, Stream stream) const {
  const RankGroup& group = windows.group;
  const Parts parts = parts_of(desc_, gemm.groups.rows, group.size);
  AccumulatorParams accumulator{.path = AccumulatorParams::Path::kOpen,
                                .windows = windows,
                                .division = links_.divide({0, parts.longest_bytes()}),
                                .bytes = parts.bytes(group.own),
                                .output = gemm.linear.c.data,
                                .accumulator_offset = links_.layout().extra + address_bytes(group.size),
                                .addresses = reinterpret_cast<std::byte**>(links_.extra())};
  // All must choose alike, and a rank with no rows may have no output to look up.
  if (gemm.groups.rows >= group.size)
    accumulator.shared = links_.mesh().find_shared(accumulator.output, parts.longest_bytes());
  gemm.linear.reduce = true;
  gemm.linear.part_addresses = accumulator.addresses;

  const Queue queue(device(), stream);
  queue.push(accumulator);
  queue.push(gemm);
  accumulator.path = AccumulatorParams::Path::kClose;
  queue.push(accumulator);
}

void GemmReduceScatterPlan::execute(const shunt_gemm_reduce_scatter_args& args, Stream stream) const {
  check_planned(args.num_rows, desc_.max_rows, "num_rows");
  const GroupWindows windows = links_.windows();
  if (args.num_rows == 0 || desc_.n == 0) return;
  const int size = links_.group().size;
  if (size == 1) return Queue(device(), stream).push(bind(args, 1));
  if (!links_.window().spans_hosts()) return queue_fused(bind(args, size), windows, stream);

  GemmParams gemm = bind(args, 1);
  gemm.linear.c.data = links_.extra();
  Queue(device(), stream).push(gemm);
  queue_reduce_scatter(links_, parts_of(desc_, args.num_rows, size), links_.extra(), InputOwner::kPlan, args.output,
                       stream);
}

}  // namespace shunt
