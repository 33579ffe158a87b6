// The partition, the role split and the epilogue's staging, read through the types that the kernels use.
#include "api/guard.h"
#include "core/base/partition.h"
#include "core/gemm/sm90_geometry.h"
#include "core/moe/role_split.h"

using namespace shunt;
using namespace shunt::api;

namespace {

constexpr int64_t kMaxElements = int64_t{1} << 62;
constexpr int kMaxBlockSize = 1024;

Partition checked_partition(const shunt_partition_desc& desc) {
  check_range(desc.num_ranks, 1, SHUNT_MAX_RANKS, "desc.num_ranks");
  check_enum(desc.dtype, kDtypeNames, "desc.dtype");
  check_range(desc.threads_per_gpu, 0, INT32_MAX, "desc.threads_per_gpu");
  check_range(desc.unit_numel, 0, kMaxElements, "desc.unit_numel");
  check_range(desc.axis_size, 0, kMaxElements / larger<int64_t>(desc.unit_numel, 1), "desc.axis_size",
              "axis_size * unit_numel must not exceed 2^62");
  const int vector_width = kVectorBytes / bytes_of(desc.dtype);
  if (desc.unit_numel == 0) return Partition::flat(desc.axis_size, desc.num_ranks, vector_width, desc.threads_per_gpu);
  return {desc.axis_size, desc.num_ranks, desc.unit_numel, vector_width, desc.threads_per_gpu};
}

RoleSplit checked_role_split(const shunt_role_split_desc& desc) {
  check_range(desc.hidden, kItemElements, SHUNT_MAX_WIDTH, "desc.hidden");
  check_multiple(desc.hidden, kItemElements, "desc.hidden");
  check_range(desc.block_size, kWarpSize, kMaxBlockSize, "desc.block_size");
  check_multiple(desc.block_size, kWarpSize, "desc.block_size");
  check_range(desc.n_trips, 0, SHUNT_MAX_WIDTH / kItemElements, "desc.n_trips");
  return {.hidden = static_cast<int32_t>(desc.hidden),
          .block_size = desc.block_size,
          .n_trips = desc.n_trips > 0 ? desc.n_trips : RoleSplit::kDefaultTrips,
          .flag = desc.flag != 0};
}

}  // namespace

shunt_status shunt_partition_query(const shunt_partition_desc* desc, int32_t rank, int64_t thread,
                                   shunt_partition_info* info) {
  return guarded([&] {
    const shunt_partition_desc known = read_struct(desc, "desc");
    const Partition partition = checked_partition(known);
    check_range(rank, 0, known.num_ranks - 1, "rank", "it is one of num_ranks");
    check_range(thread, 0, known.threads_per_gpu > 0 ? known.threads_per_gpu - 1 : INT32_MAX, "thread",
                "it is one of threads_per_gpu");
    write_struct<shunt_partition_info>({.axis_size = partition.axis_size(),
                                        .unit_numel = partition.unit_numel(),
                                        .axis_part = partition.axis_part(),
                                        .axis_remainder = partition.axis_remainder(),
                                        .stride = partition.stride(),
                                        .tail = partition.tail(),
                                        .rank_unit_start = partition.rank_unit_start(rank),
                                        .rank_units = partition.rank_units(rank),
                                        .rank_num_elements = partition.rank_num_elements(rank),
                                        .rank_part = partition.rank_num_elements(rank),
                                        .rank_start = partition.rank_start(rank),
                                        .rank_end = partition.rank_end(rank),
                                        .thr_local_start = partition.thr_local_start(thread)},
                                       info, "info");
  });
}

shunt_status shunt_role_split_query(const shunt_role_split_desc* desc, int32_t thread, shunt_role_split_info* info) {
  return guarded([&] {
    const RoleSplit roles = checked_role_split(read_struct(desc, "desc"));
    check_range(thread, 0, roles.block_size - 1, "thread", "it is one of block_size");
    write_struct<shunt_role_split_info>({.enabled = roles.enabled(),
                                         .n_warps = roles.n_warps(),
                                         .n_publisher_warps = RoleSplit::kPublisherWarps,
                                         .n_copy_warps = roles.n_copy_warps(),
                                         .n_copy_threads = roles.n_copy_threads(),
                                         .n_items = roles.n_items(),
                                         .n_trips = roles.n_trips,
                                         .is_copy_role = roles.is_copy_role(thread),
                                         .copy_role_index = RoleSplit::copy_role_index(thread),
                                         .is_publisher_role = roles.is_publisher_role(thread),
                                         .publisher_role_index = roles.publisher_role_index(thread)},
                                        info, "info");
  });
}

shunt_status shunt_epilogue_query(shunt_dtype c_dtype, shunt_epilogue_info* info) {
  return guarded([&] {
    check_enum(c_dtype, kDtypeNames, "c_dtype");
    const sm90::Staging staging{bytes_of(c_dtype)};
    write_struct<shunt_epilogue_info>({.tma_bm = staging.tma_bm(),
                                       .stage_n = staging.stage_n(),
                                       .swizzle = sm90::Staging::kSwizzleBytes,
                                       .num_buffers = sm90::Staging::kNumBuffers},
                                      info, "info");
  });
}
