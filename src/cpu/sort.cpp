// A stable counting sort of choices by slot.
#include <array>
#include <numeric>

#include "cpu/device.h"
#include "cpu/stages.h"

namespace shunt::cpu {
namespace {

using SlotTable = std::array<int32_t, SHUNT_MAX_EXPERTS>;

// Calls visit(source, token, choice, slot) in that order; the slot is -1 if the choice is unused.
template <class Visit>
void for_each_choice(const SortStage& stage, const Visit& visit) {
  const int top_k = stage.choices.layout.top_k;
  for (int rank = 0; rank < stage.choices.num_sources(); ++rank) {
    const Choices::Source source = stage.choices.source(rank);
    for (int32_t token = 0; token < source.num_tokens; ++token) {
      for (int choice = 0; choice < top_k; ++choice) {
        const int32_t route = source.routes[token * top_k + choice];
        visit(rank, token, choice, route >= 0 && route < stage.slots.axis_size() ? route : -1);
      }
    }
  }
}

void report_overflow(const SortStage& stage, const SlotTable& counts) {
  for (int rank = 0; rank < stage.slots.num_ranks(); ++rank) {
    const int32_t* first = counts.data() + stage.slots.rank_unit_start(rank);
    if (std::reduce(first, first + stage.slots.rank_units(rank)) > stage.capacity) {
      stage.fault.report(FaultKind::kOverflow, rank);
      return;
    }
  }
}

void sort_choices(const SortStage& stage) {
  SlotTable counts{};
  for_each_choice(stage, [&](int /*source*/, int32_t /*token*/, int /*choice*/, int32_t slot) {
    if (slot >= 0) ++counts[slot];
  });
  if (stage.may_overflow) report_overflow(stage, counts);

  SlotTable next_rows;  // by local slot
  int32_t rows = 0;
  for (int local = 0; local < stage.local_slots(); ++local) {
    next_rows[local] = rows;
    stage.offsets[local] = stage.offset_of(rows);
    rows += counts[stage.first_slot() + local];
  }
  stage.offsets[stage.local_slots()] = stage.offset_of(rows);

  for_each_choice(stage, [&](int source, int32_t token, int choice, int32_t slot) {
    const int32_t local = slot - stage.first_slot();
    stage.record(source, token, choice, local >= 0 && local < stage.local_slots() ? next_rows[local]++ : -1);
  });
}

}  // namespace

void launch(Device& device, Stream stream, const SortStage& stage) {
  enqueue(device, stream, [stage](ThreadPool& /*pool*/) { sort_choices(stage); });
}

}  // namespace shunt::cpu
