// The tile scheduler, walked on the host.
#include <utility>
#include <vector>

#include "api/guard.h"
#include "core/gemm/tile_scheduler.h"

using namespace shunt;
using namespace shunt::api;

namespace {

// A checked description, with its defaults filled in.
struct Schedule {
  Tiling tiling;
  std::vector<int32_t> problems;
  int32_t tiles = 0;
  int32_t grid = 0;  // 0 only if there are no tiles

  ProblemTable table() const { return {problems.data(), static_cast<int32_t>(problems.size() / 4)}; }
};

Tiling checked_tiling(const shunt_scheduler_desc& desc) {
  check_range(desc.max_groups, 0, SHUNT_MAX_EXPERTS, "desc.max_groups");
  const int32_t max_groups = desc.max_groups > 0 ? desc.max_groups : SHUNT_MAX_EXPERTS;
  check_range(desc.num_groups, 0, max_groups, "desc.num_groups", "max_groups bounds it");
  check_range(desc.tile_m, 1, INT32_MAX, "desc.tile_m");
  check_range(desc.tile_n, 1, INT32_MAX, "desc.tile_n");
  check_range(desc.tile_k, 1, INT32_MAX, "desc.tile_k");
  check_range(desc.cta_group, 0, 2, "desc.cta_group");
  check_range(desc.num_stages, 0, INT32_MAX, "desc.num_stages");
  check_range(desc.band, 0, INT32_MAX, "desc.band");
  return {.tile_m = Divisor(desc.tile_m),
          .tile_n = Divisor(desc.tile_n),
          .tile_k = Divisor(desc.tile_k),
          .max_groups = max_groups,
          .cta_group = larger(desc.cta_group, 1),
          .num_stages = desc.num_stages,
          .band = desc.band};
}

int32_t count_tiles(const Tiling& tiling, const ProblemTable& table) {
  int64_t tiles = 0;
  for (int group = 0; group < table.size(); ++group) {
    const Problem p = table[group];
    require(p.m >= 0 && p.n >= 0 && p.k >= 0 && p.l >= 0, "desc.problems[{}] is [{}, {}, {}, {}]; none may be negative",
            group, p.m, p.n, p.k, p.l);
    // One batch first: three 31-bit factors could overflow.
    const bool countable = tiling.tiles({.m = p.m, .n = p.n}) <= INT32_MAX;
    require(countable && tiles + tiling.tiles(p) <= INT32_MAX,
            "desc.problems has more than {} tiles, the most that a scheduler walks, by group {}", INT32_MAX, group);
    tiles += tiling.tiles(p);
  }
  return static_cast<int32_t>(tiles);
}

Schedule checked_schedule(const shunt_scheduler_desc& desc) {
  Schedule schedule{.tiling = checked_tiling(desc)};
  if (desc.num_groups > 0) {
    check_pointer(desc.problems, alignof(int32_t), "desc.problems");
    schedule.problems.assign(desc.problems, desc.problems + int64_t{4} * desc.num_groups);
  }
  schedule.tiles = count_tiles(schedule.tiling, schedule.table());

  check_range(desc.grid, 0, INT32_MAX, "desc.grid");
  check_multiple(desc.grid, schedule.tiling.cta_group, "desc.grid", "blocks are launched in clusters of cta_group");
  const int64_t wave = int64_t{schedule.tiles} * schedule.tiling.cta_group;
  require(desc.grid > 0 || wave <= INT32_MAX, "desc.grid is 0, which here means {} blocks; the most is {}", wave,
          INT32_MAX);
  schedule.grid = desc.grid > 0 ? desc.grid : static_cast<int32_t>(wave);
  require(desc.num_stages > 0 || schedule.grid >= wave,
          "desc.grid is {}; with num_stages 0 each block takes one item, so it must be at least {}", desc.grid, wave);
  return schedule;
}

}  // namespace

// The iterator refers to the members before it, so this is never moved.
struct shunt_scheduler {
  Schedule schedule;
  int32_t block = 0;
  ProblemTable table = schedule.table();
  TileScheduler<ProblemTable> iterator{schedule.tiling, table, block, schedule.grid};
};

shunt_status shunt_scheduler_count_tiles(const shunt_scheduler_desc* desc, int64_t* tiles) {
  return guarded([&] { not_null(tiles, "tiles") = checked_schedule(read_struct(desc, "desc")).tiles; });
}

shunt_status shunt_scheduler_create(const shunt_scheduler_desc* desc, int32_t block, shunt_scheduler** scheduler) {
  return guarded([&] {
    not_null(scheduler, "scheduler") = nullptr;
    Schedule schedule = checked_schedule(read_struct(desc, "desc"));
    // With no tiles and no grid given, the first cluster exists all the same, and finds no work.
    check_range(block, 0, larger(schedule.grid, schedule.tiling.cta_group) - 1, "block",
                "it is an index into the grid");
    *scheduler = new shunt_scheduler{.schedule = std::move(schedule), .block = block};
  });
}

shunt_status shunt_scheduler_next(shunt_scheduler* scheduler, shunt_work_item* item) {
  return guarded([&] {
    TileScheduler<ProblemTable>& iterator = not_null(scheduler, "scheduler").iterator;
    write_struct<shunt_work_item>({}, item, "item");  // a refusal must not use up an item
    const WorkItem next = iterator.next();
    write_struct<shunt_work_item>({.valid = next.valid,
                                   .group = next.group,
                                   .m = next.m,
                                   .n = next.n,
                                   .l = next.l,
                                   .k_tile_count = next.k_tile_count,
                                   .group_changed = next.group_changed},
                                  item, "item");
  });
}

void shunt_scheduler_destroy(shunt_scheduler* scheduler) { delete scheduler; }
