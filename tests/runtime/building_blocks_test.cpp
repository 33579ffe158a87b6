// Worked examples of the building blocks, and what they refuse.
#include "arguments/probe.h"
#include "runtime/walk.h"
#include "support/allocations.h"

namespace shunt::test {
namespace {

using Values = std::vector<int64_t>;
using Items = std::vector<Item>;

Values over_ranks(const shunt_partition_desc& desc, int64_t shunt_partition_info::* field) {
  Values values(desc.num_ranks);
  for (int rank = 0; rank < desc.num_ranks; ++rank) values[rank] = partition_of(desc, rank).*field;
  return values;
}

TEST(Partition, GivesTheRemainderToTheLowRanks) {
  EXPECT_EQ(over_ranks({.axis_size = 8216, .num_ranks = 8}, &shunt_partition_info::rank_start),
            (Values{0, 1032, 2064, 3096, 4120, 5144, 6168, 7192}));
  EXPECT_EQ(over_ranks({.axis_size = 8216, .num_ranks = 4, .dtype = SHUNT_DTYPE_F32}, &shunt_partition_info::rank_part),
            (Values{2056, 2056, 2052, 2052}));
  EXPECT_EQ(over_ranks({.axis_size = 15, .unit_numel = 128, .num_ranks = 4}, &shunt_partition_info::rank_units),
            (Values{4, 4, 4, 3}));
  EXPECT_EQ(over_ranks({.axis_size = 2, .unit_numel = 1, .num_ranks = 4}, &shunt_partition_info::rank_units),
            (Values{1, 1, 0, 0}));
}

TEST(Partition, GivesTheTailToTheLastRank) {
  const shunt_partition_desc desc{.axis_size = 21, .num_ranks = 3};
  EXPECT_EQ(over_ranks(desc, &shunt_partition_info::rank_num_elements), (Values{8, 8, 5}));
  EXPECT_EQ(partition_of(desc, 0).tail, 5);
}

TEST(Partition, RefusesBadArguments) {
  auto desc = sized<shunt_partition_desc>({.axis_size = 15, .unit_numel = 128, .threads_per_gpu = 64, .num_ranks = 4});
  auto info = sized<shunt_partition_info>();
  const shunt_partition_desc* desc_pointer = &desc;
  shunt_partition_info* info_pointer = &info;
  int32_t rank = 0;
  int64_t thread = 0;
  const Probe probe([&] { return shunt_partition_query(desc_pointer, rank, thread, info_pointer); });
  probe.structure("desc", desc_pointer);
  probe.accepts_other_sizes(desc_pointer);
  probe.structure("info", info_pointer);
  probe.range("axis_size", desc.axis_size, 0, (int64_t{1} << 62) / 128);
  probe.range("unit_numel", desc.unit_numel, 0, int64_t{1} << 62);
  probe.range("threads_per_gpu", desc.threads_per_gpu, 0, INT32_MAX);
  probe.range("num_ranks", desc.num_ranks, 1, SHUNT_MAX_RANKS);
  probe.range("dtype", desc.dtype, SHUNT_DTYPE_BF16, SHUNT_DTYPE_F32);
  probe.range("rank", rank, 0, 3);
  probe.range("thread", thread, 0, 63);
}

TEST(RoleSplit, FitsThreeTripsByDefault) {
  const shunt_role_split_desc desc{.hidden = 6144, .block_size = 384, .flag = 1};
  const shunt_role_split_info last_copier = role_of(desc, 255);
  EXPECT_TRUE(last_copier.enabled);
  EXPECT_EQ(last_copier.n_trips, 3);
  EXPECT_EQ(last_copier.n_copy_threads, 256);
  EXPECT_EQ(last_copier.n_items, 768);
  EXPECT_EQ(last_copier.publisher_role_index, -1);
  EXPECT_EQ(role_of(desc, 256).publisher_role_index, 0);
  EXPECT_EQ(role_of(desc, 383).publisher_role_index, 3);

  EXPECT_FALSE(role_of({.hidden = 6144, .block_size = 384}).enabled);
  EXPECT_FALSE(role_of({.hidden = 7168, .block_size = 384, .flag = 1}).enabled);
  EXPECT_FALSE(role_of({.hidden = 6144, .block_size = 128, .flag = 1}).enabled);
  EXPECT_TRUE(role_of({.hidden = 7168, .block_size = 576, .n_trips = 2, .flag = 1}).enabled);
}

TEST(RoleSplit, RefusesBadArguments) {
  auto desc = sized<shunt_role_split_desc>({.hidden = 6144, .block_size = 384});
  auto info = sized<shunt_role_split_info>();
  const shunt_role_split_desc* desc_pointer = &desc;
  shunt_role_split_info* info_pointer = &info;
  int32_t thread = 0;
  const Probe probe([&] { return shunt_role_split_query(desc_pointer, thread, info_pointer); });
  probe.structure("desc", desc_pointer);
  probe.accepts_other_sizes(desc_pointer);
  probe.structure("info", info_pointer);
  probe.width("hidden", desc.hidden, 8);
  probe.refuses("block_size", desc.block_size, {-32, 0, 48, 1056});
  probe.refuses("n_trips", desc.n_trips, {-1, INT32_MAX});
  probe.range("thread", thread, 0, 383);
}

constexpr std::array kTwoGroups{32, 32, 64, 1, 48, 48, 96, 0};
constexpr shunt_scheduler_desc kExample{
    .problems = kTwoGroups.data(), .num_groups = 2, .tile_m = 16, .tile_n = 16, .tile_k = 32};

TEST(Scheduler, VariesMFastest) {
  shunt_scheduler_desc desc = kExample;
  EXPECT_EQ(count_tiles(desc), 4 + 9);
  EXPECT_EQ(walk(desc, 5), (Items{{1, 1, 0, 0, 3, 1}}));
  desc.num_stages = 2;
  desc.grid = 2;
  EXPECT_EQ(walk(desc, 1), (Items{{0, 1, 0, 0, 2, 1},
                                  {0, 1, 1, 0, 2, 0},
                                  {1, 1, 0, 0, 3, 1},
                                  {1, 0, 1, 0, 3, 0},
                                  {1, 2, 1, 0, 3, 0},
                                  {1, 1, 2, 0, 3, 0}}));
}

TEST(Scheduler, HasNoWorkWithoutTiles) {
  const std::array problems{0, 32, 64, 1, 32, 0, 64, 1};
  shunt_scheduler_desc desc = kExample;
  desc.problems = problems.data();
  EXPECT_EQ(count_tiles(desc), 0);
  EXPECT_EQ(walk(desc, 0), Items{});
  desc.problems = nullptr;
  desc.num_groups = 0;
  EXPECT_EQ(walk(desc, 0), Items{});
}

TEST(Scheduler, ReachesTheLastOfTheMostTiles) {
  std::array problems{INT32_MAX - 1, 1, INT32_MAX, 1, 1, 1, 0, 1};
  const auto desc = sized<shunt_scheduler_desc>({.problems = problems.data(),
                                                 .num_groups = 2,
                                                 .tile_m = 1,
                                                 .tile_n = 1,
                                                 .tile_k = 2,
                                                 .num_stages = 1,
                                                 .grid = INT32_MAX - 1});
  EXPECT_EQ(count_tiles(desc), INT32_MAX);
  EXPECT_EQ(walk(desc, 0), (Items{{0, 0, 0, 0, 1 << 30, 1}, {1, 0, 0, 0, 0, 1}}));
  EXPECT_EQ(walk(desc, INT32_MAX - 2), (Items{{0, INT32_MAX - 2, 0, 0, 1 << 30, 1}}));

  int64_t tiles = 0;
  problems[4] = 2;
  EXPECT_INVALID(shunt_scheduler_count_tiles(&desc, &tiles), "2147483647 tiles");
  problems.fill(INT32_MAX);
  EXPECT_INVALID(shunt_scheduler_count_tiles(&desc, &tiles), "2147483647 tiles");
}

TEST(Scheduler, DividesExactlyByAnyTile) {
  for (const int32_t tile : {1, 3, 7, 48, 641, 65535, 65537, (1 << 30) - 1, (1 << 30) + 1, INT32_MAX}) {
    const int32_t whole = INT32_MAX / tile * tile;
    for (const int32_t extent : {1, tile - 1, tile, whole - 1, whole, INT32_MAX}) {
      const std::array problem{extent, 1, 1, 1};
      const auto desc = sized<shunt_scheduler_desc>(
          {.problems = problem.data(), .num_groups = 1, .tile_m = tile, .tile_n = 1, .tile_k = 1});
      EXPECT_EQ(count_tiles(desc), (int64_t{extent} + tile - 1) / tile) << extent << " by " << tile;
    }
  }
}

TEST(Scheduler, CopiesItsProblemsAndLosesNoItemToARefusal) {
  std::array problems = kTwoGroups;
  auto desc = sized(kExample);
  desc.problems = problems.data();
  shunt_scheduler* created = nullptr;
  REQUIRE_OK(shunt_scheduler_create(&desc, 12, &created));
  const Scheduler scheduler(created);
  problems.fill(0);
  shunt_work_item item{};
  EXPECT_INVALID(shunt_scheduler_next(scheduler.get(), &item), "item.struct_size");
  item = sized(item);
  EXPECT_INVALID(shunt_scheduler_next(nullptr, &item), "scheduler");
  EXPECT_OK(shunt_scheduler_next(scheduler.get(), &item));
  EXPECT_EQ((std::array{item.valid, item.group, item.m, item.n}), (std::array{1, 1, 2, 2}));
}

TEST(Scheduler, RefusesBadArguments) {
  std::array problems = kTwoGroups;
  auto desc = sized(kExample);
  desc.problems = problems.data();
  desc.cta_group = 2;
  const shunt_scheduler_desc* pointer = &desc;
  int32_t block = 0;
  const auto create = [&] {
    shunt_scheduler* scheduler = nullptr;
    const shunt_status status = shunt_scheduler_create(pointer, block, &scheduler);
    shunt_scheduler_destroy(scheduler);
    return status;
  };
  const Probe probe(create);
  probe.structure("desc", pointer);
  probe.accepts_other_sizes(pointer);
  probe.pointer("problems", desc.problems, alignof(int32_t));
  for (int32_t& extent : problems) probe.refuses("problems", extent, {-1});
  probe.range("num_groups", desc.num_groups, 0, SHUNT_MAX_EXPERTS);
  probe.range("max_groups", desc.max_groups, 0, SHUNT_MAX_EXPERTS);
  probe.refuses("num_groups", desc.max_groups, {1});
  probe.refuses("tile_m", desc.tile_m, {0, -1});
  probe.refuses("tile_n", desc.tile_n, {0, -1});
  probe.refuses("tile_k", desc.tile_k, {0, -1});
  probe.range("cta_group", desc.cta_group, 0, 2);
  probe.refuses("num_stages", desc.num_stages, {-1});
  probe.refuses("band", desc.band, {-1});
  probe.refuses("grid", desc.grid, {-2, 24, 27});  // a wave is 26 blocks
  probe.range("block", block, 0, 25);
  EXPECT_INVALID(shunt_scheduler_create(&desc, 0, nullptr), "scheduler");
  EXPECT_INVALID(shunt_scheduler_count_tiles(&desc, nullptr), "tiles");
  expect_to_survive_failing_allocations(create);
}

TEST(Epilogue, StagesBoxesOfOneSwizzleSpan) {
  auto info = sized<shunt_epilogue_info>();
  for (const auto& [dtype, bytes] : {std::pair{SHUNT_DTYPE_BF16, 2}, {SHUNT_DTYPE_F16, 2}, {SHUNT_DTYPE_F32, 4}}) {
    REQUIRE_OK(shunt_epilogue_query(dtype, &info));
    EXPECT_EQ(info.swizzle, 128);
    EXPECT_EQ(info.stage_n * bytes, info.swizzle);
    EXPECT_TRUE(info.tma_bm > 0 && info.tma_bm % 8 == 0) << "the swizzle repeats every 8 rows";
    EXPECT_GE(info.num_buffers, 2);
  }
  EXPECT_INVALID(shunt_epilogue_query(3, &info), "c_dtype");
  EXPECT_INVALID(shunt_epilogue_query(SHUNT_DTYPE_F32, nullptr), "info");
}

}  // namespace
}  // namespace shunt::test
