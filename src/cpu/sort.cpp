// A stable counting sort of choices by slot.
#include <array>
#include <numeric>

#include "cpu/device.h"
#include "cpu/launchers.h"

namespace shunt::cpu {
namespace {

using SlotTable = std::array<int32_t, SHUNT_MAX_EXPERTS>;

// Calls visit(source, token, choice, slot) in that order; the slot is -1 if the choice is unused.
template <class Visit>
void for_each_choice(const SortParams& params, const Visit& visit) {
  const int top_k = params.choices.layout.top_k;
  for (int rank = 0; rank < params.choices.num_sources(); ++rank) {
    const Choices::Source source = params.choices.source(rank);
    for (int32_t token = 0; token < source.num_tokens; ++token) {
      for (int choice = 0; choice < top_k; ++choice) {
        const int32_t route = source.routes[token * top_k + choice];
        visit(rank, token, choice, route >= 0 && route < params.slots.axis_size() ? route : -1);
      }
    }
  }
}

void report_overflow(const SortParams& params, const SlotTable& counts) {
  for (int rank = 0; rank < params.slots.num_ranks(); ++rank) {
    const int32_t* first = counts.data() + params.slots.rank_unit_start(rank);
    if (std::reduce(first, first + params.slots.rank_units(rank)) > params.capacity) {
      params.fault.report(FaultKind::kOverflow, rank);
      return;
    }
  }
}

void sort_choices(const SortParams& params) {
  SlotTable counts{};
  for_each_choice(params, [&](int /*source*/, int32_t /*token*/, int /*choice*/, int32_t slot) {
    if (slot >= 0) ++counts[slot];
  });
  if (params.may_overflow) report_overflow(params, counts);

  SlotTable next_rows;  // by local slot
  int32_t rows = 0;
  for (int local = 0; local < params.local_slots(); ++local) {
    next_rows[local] = rows;
    params.offsets[local] = params.offset_of(rows);
    rows += counts[params.first_slot() + local];
  }
  params.offsets[params.local_slots()] = params.offset_of(rows);

  for_each_choice(params, [&](int source, int32_t token, int choice, int32_t slot) {
    const int32_t local = slot - params.first_slot();
    params.record(source, token, choice, local >= 0 && local < params.local_slots() ? next_rows[local]++ : -1);
  });
}

}  // namespace

void launch(Device& device, Stream stream, const SortParams& params) {
  enqueue(device, stream, [params](ThreadPool& /*pool*/) { sort_choices(params); });
}

}  // namespace shunt::cpu
