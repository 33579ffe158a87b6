// Properties of the building blocks, over generated inputs. RC_PARAMS="seed=N max_success=M" tries others.
#include <rapidcheck.h>

#include <algorithm>
#include <cstdlib>

#include "runtime/walk.h"

namespace shunt::test {
namespace {

template <class Property>
bool holds(const Property& property) {
  setenv("RC_PARAMS", "seed=90 max_success=300", 0);
  return rc::check(property);
}

// Both ends are included.
template <class T>
T any(T low, T high) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<T>(low, high + 1));
}

int32_t tiles_over(int32_t extent, int32_t tile) { return (extent + tile - 1) / tile; }

TEST(PartitionProperty, PartsAreEvenAndCoverEveryElementOnce) {
  EXPECT_TRUE(holds([] {
    const shunt_partition_desc desc{.axis_size = any<int64_t>(0, int64_t{1} << any(0, 44)),
                                    .unit_numel = any(0, 1) * any(1, 8192),
                                    .threads_per_gpu = any(1, 1 << 18),
                                    .num_ranks = any(1, 1 << any(0, 8)),
                                    .dtype = any<int32_t>(SHUNT_DTYPE_BF16, SHUNT_DTYPE_F32)};
    const auto thread = any<int64_t>(0, desc.threads_per_gpu - 1);
    const int64_t width = desc.dtype == SHUNT_DTYPE_F32 ? 4 : 8;
    const bool is_flat = desc.unit_numel == 0;
    const int64_t unit = is_flat ? width : desc.unit_numel;
    const int64_t elements = is_flat ? desc.axis_size : desc.axis_size * unit;

    int64_t next = 0;
    for (int rank = 0; rank < desc.num_ranks; ++rank) {
      const shunt_partition_info part = partition_of(desc, rank, thread);
      RC_ASSERT(part.unit_numel == unit && part.axis_size == elements / unit && part.tail == elements % unit);
      RC_ASSERT(part.axis_part == part.axis_size / desc.num_ranks);
      RC_ASSERT(part.axis_remainder == part.axis_size - part.axis_part * desc.num_ranks);
      RC_ASSERT(part.stride == desc.threads_per_gpu * width && part.thr_local_start == thread * width);
      RC_ASSERT(part.rank_units == part.axis_part + (rank < part.axis_remainder ? 1 : 0));
      RC_ASSERT(part.rank_start == next && part.rank_unit_start * unit == next);
      next += part.rank_units * unit + (rank == desc.num_ranks - 1 ? part.tail : 0);
      RC_ASSERT(part.rank_end == next);
      RC_ASSERT(part.rank_num_elements == next - part.rank_start && part.rank_part == part.rank_num_elements);
    }
    RC_ASSERT(next == elements);
  }));
}

TEST(RoleSplitProperty, EachThreadHasOneRoleAndEachItemOneCopier) {
  EXPECT_TRUE(holds([] {
    const int32_t warps = any(1, 32);
    const int32_t given_trips = any(0, 8);
    const int32_t trips = given_trips > 0 ? given_trips : 3;
    const int32_t fitting = trips * (warps - 4) * 32;
    const int32_t items = warps > 4 && any(0, 1) == 1 ? fitting : any(1, 2048);
    const shunt_role_split_desc desc{
        .hidden = 8 * items, .block_size = 32 * warps, .n_trips = given_trips, .flag = any(0, 2)};

    const shunt_role_split_info block = role_of(desc);
    RC_ASSERT(block.n_warps == warps && block.n_publisher_warps == 4 && block.n_copy_warps == warps - 4);
    RC_ASSERT(block.n_copy_threads == 32 * block.n_copy_warps && block.n_items == items && block.n_trips == trips);
    RC_ASSERT((block.enabled != 0) == (desc.flag != 0 && items == fitting));
    if (block.enabled == 0) return;

    std::vector<int> copiers(items);
    std::vector<int> publishers(4);
    for (int thread = 0; thread < desc.block_size; ++thread) {
      const shunt_role_split_info role = role_of(desc, thread);
      RC_ASSERT(role.is_copy_role != role.is_publisher_role);
      RC_ASSERT(role.publisher_role_index == thread / 32 - block.n_copy_warps);
      if (role.is_publisher_role != 0) {
        ++publishers.at(role.publisher_role_index);
      } else {
        for (int trip = 0; trip < trips; ++trip) ++copiers.at(trip * block.n_copy_threads + role.copy_role_index);
      }
    }
    RC_ASSERT(copiers == std::vector<int>(items, 1));
    RC_ASSERT(publishers == std::vector<int>(4, 32));
  }));
}

// A few groups, or so many that most are empty.
std::vector<int32_t> any_problems() {
  const int32_t groups = any(1, 1 << any(0, 10));
  std::vector<int32_t> problems(4 * groups);
  for (int filled = any(0, 8); filled > 0; --filled) {
    const std::array problem{any(0, 100), any(0, 60), any(0, 200), any(0, 3)};
    std::ranges::copy(problem, problems.begin() + 4 * any(0, groups - 1));
  }
  return problems;
}

// The order as plain loops. Every item's group_changed is 0.
std::vector<Item> all_tiles(const shunt_scheduler_desc& desc) {
  std::vector<Item> tiles;
  for (int32_t group = 0; group < desc.num_groups; ++group) {
    const int32_t* problem = desc.problems + 4 * group;
    const int32_t m_tiles = tiles_over(problem[0], desc.tile_m);
    const int32_t band = desc.band > 0 ? desc.band : m_tiles;
    for (int32_t l = 0; l < std::max(problem[3], 1); ++l) {
      for (int32_t first = 0; first < m_tiles; first += band) {
        for (int32_t n = 0; n < tiles_over(problem[1], desc.tile_n); ++n) {
          for (int32_t m = first; m < std::min(first + band, m_tiles); ++m) {
            tiles.push_back({group, m, n, l, tiles_over(problem[2], desc.tile_k), 0});
          }
        }
      }
    }
  }
  return tiles;
}

TEST(SchedulerProperty, ClustersTakeTurnsThroughAllTiles) {
  EXPECT_TRUE(holds([] {
    const std::vector<int32_t> problems = any_problems();
    shunt_scheduler_desc desc{.problems = problems.data(),
                              .num_groups = static_cast<int32_t>(problems.size() / 4),
                              .tile_m = any(8, 64),
                              .tile_n = any(8, 64),
                              .tile_k = any(1, 128),
                              .cta_group = any(1, 2),
                              .num_stages = any(0, 3),
                              .band = any(0, 4)};
    const std::vector<Item> tiles = all_tiles(desc);
    const auto count = static_cast<int32_t>(tiles.size());
    RC_ASSERT(count_tiles(desc) == count);

    const int32_t clusters = desc.num_stages > 0 ? any(1, 20) : count + any(1, 3);
    desc.grid = clusters * desc.cta_group;
    for (int32_t block = 0; block < desc.grid; ++block) {
      std::vector<Item> expected;
      for (int32_t index = block / desc.cta_group; index < count; index += clusters) {
        Item item = tiles[index];
        item.back() = expected.empty() || expected.back().front() != item.front() ? 1 : 0;
        expected.push_back(item);
      }
      RC_ASSERT(walk(desc, block) == expected);
    }
  }));
}

}  // namespace
}  // namespace shunt::test
