#include "runtime/walk.h"

namespace shunt::test {

shunt_partition_info partition_of(const shunt_partition_desc& desc, int32_t rank, int64_t thread) {
  const auto whole = sized(desc);
  auto info = sized<shunt_partition_info>();
  REQUIRE_OK(shunt_partition_query(&whole, rank, thread, &info));
  return info;
}

shunt_role_split_info role_of(const shunt_role_split_desc& desc, int32_t thread) {
  const auto whole = sized(desc);
  auto info = sized<shunt_role_split_info>();
  REQUIRE_OK(shunt_role_split_query(&whole, thread, &info));
  return info;
}

int64_t count_tiles(const shunt_scheduler_desc& desc) {
  const auto whole = sized(desc);
  int64_t tiles = -1;
  REQUIRE_OK(shunt_scheduler_count_tiles(&whole, &tiles));
  return tiles;
}

std::vector<Item> walk(const shunt_scheduler_desc& desc, int32_t block) {
  const auto whole = sized(desc);
  shunt_scheduler* created = nullptr;
  REQUIRE_OK(shunt_scheduler_create(&whole, block, &created));
  const Scheduler scheduler(created);
  auto item = sized<shunt_work_item>();
  const auto next = [&] {
    REQUIRE_OK(shunt_scheduler_next(scheduler.get(), &item));
    return item.valid != 0;
  };
  std::vector<Item> items;
  while (next()) items.push_back({item.group, item.m, item.n, item.l, item.k_tile_count, item.group_changed});
  EXPECT_FALSE(next()) << "a finished scheduler must stay finished";
  return items;
}

}  // namespace shunt::test
