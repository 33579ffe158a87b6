// The launches that bring tokens to their experts' rows.
//
//   one rank:       route -> sort -> encode
//   several ranks:  route -> send -> (exchange) -> sort -> spread
//   several hosts:  route -> (core/moe/relay.h) -> sort -> spread
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/base/partition.h"
#include "core/device/fault.h"
#include "core/formats/formats.h"
#include "core/gemm/signals.h"
#include "core/moe/dispatch_buffer.h"
#include "core/moe/role_split.h"
#include "core/moe/route.h"

namespace shunt {

// Where the result of a choice belongs: in local memory, or in the segment for the choice's rank.
struct ResultLayout {
  std::byte* local = nullptr;
  AllToAll all_to_all;
  int64_t token_stride = 0;   // bytes
  int64_t choice_stride = 0;  // bytes; 0 where a token's results are added into one row

  SHUNT_HD std::byte* address(int rank, int32_t token, int choice) const {
    return (all_to_all.exists() ? all_to_all.to(rank) : local) + token * token_stride + choice * choice_stride;
  }
};

// Gives a row to each choice routed to one of this rank's slots, in the order of (slot, source, token, choice).
// Rows from `capacity` on do not exist: offsets stop there, and their choices get -1.
struct SortParams {
  Choices choices;
  Partition slots;
  int32_t rank = 0;
  int32_t capacity = 0;
  bool may_overflow = false;  // then every rank counts every rank's rows, so that all report the lowest that overflows
  int32_t expected_tokens = 0;  // of each source; a hint for the launch
  FaultSlot fault;

  int32_t* offsets = nullptr;           // [local slots + 1]
  int32_t* choice_rows = nullptr;       // by Choices::table_index; -1 if the choice has no row here
  int32_t* origins = nullptr;           // [capacity, 3]; this and the next two may be null
  std::byte** row_addresses = nullptr;  // [capacity], by `results`
  float* row_weights = nullptr;         // [capacity]
  ResultLayout results;
  int32_t* row_sources = nullptr;  // [capacity], for a GEMM that gathers: source * source_step + token * token_step
  int32_t source_step = 0;
  int32_t token_step = 1;
  GemmSignals* gemm_signals = nullptr;  // which a GPU clears; may be null

  SHUNT_HD int32_t first_slot() const { return static_cast<int32_t>(slots.rank_unit_start(rank)); }
  SHUNT_HD int32_t local_slots() const { return static_cast<int32_t>(slots.rank_units(rank)); }

  // -1 unless the route is one of this rank's slots.
  SHUNT_HD int32_t local_slot(int32_t route) const {
    return route >= first_slot() && route < first_slot() + local_slots() ? route - first_slot() : -1;
  }

  // What `offsets` says of the first `rows` rows. After a failed wait a late peer may write its routes while they are
  // being sorted, which leaves rows with no record; so then there are no rows, lest a GEMM store through such a one.
  SHUNT_HD int32_t offset_of(int32_t rows) const {
    return choices.all_to_all.exists() && choices.all_to_all.signals.spin_limit.has_given_up()
               ? 0
               : smaller(rows, capacity);
  }

  // Each of a block's first threads clears a word.
  SHUNT_HD void clear_gemm_signals(int thread) const {
    if (gemm_signals != nullptr && thread < GemmSignals::kWords) reinterpret_cast<uint32_t*>(gemm_signals)[thread] = 0;
  }

  // Writes all that is known of one choice. `row` is -1 if it is not served here.
  SHUNT_HD void record(int source, int32_t token, int choice, int32_t row) const {
    choice_rows[choices.table_index(source, token) + choice] = row < capacity ? row : -1;
    if (row < 0 || row >= capacity) return;
    if (origins != nullptr) {
      int32_t* origin = origins + int64_t{3} * row;
      origin[0] = source;
      origin[1] = token;
      origin[2] = choice;
    }
    if (row_sources != nullptr) row_sources[row] = source * source_step + token * token_step;
    if (row_addresses != nullptr) row_addresses[row] = results.address(source, token, choice);
    if (row_weights != nullptr)
      row_weights[row] = choices.source(source).weights[token * choices.layout.top_k + choice];
  }
};

// Encodes each token once, and writes it to the rows of its choices.
struct EncodeParams {
  Matrix input;
  int32_t num_tokens = 0;
  RoleSplit roles;                       // also holds the width
  const int32_t* choice_rows = nullptr;  // [num_tokens, top_k]; null writes token t to row t
  int32_t top_k = 1;
  EncodedRows rows;
  EncodedRows tokens;           // if it has data, token t also goes to its row t
  bool is_independent = false;  // of the previous launch, which a GPU then runs it beside
};

// Zeroes the rows that a reducing GEMM then adds to.
struct ClearParams {
  Matrix rows;
  int64_t num_rows = 0;
  int32_t hidden = 0;

  SHUNT_HD int row_vectors() const { return hidden * bytes_of(rows.dtype) / kVectorBytes; }
};

// All these in one launch, for a batch so small that each block can route and sort the whole of it.
struct SmallDispatchParams {
  static constexpr int kMaxTokens = 32;
  static constexpr int kMaxChoices = 256;
  static constexpr int kMaxExperts = 512;
  static constexpr int kMaxGroups = 64;

  RouteParams route;
  SortParams sort;
  EncodeParams encode;
  ClearParams clear;  // a row for each token, or none

  bool is_possible() const {
    return route.num_tokens <= kMaxTokens && route.num_tokens * encode.top_k <= kMaxChoices &&
           route.rule.num_experts <= kMaxExperts && route.rule.num_groups <= kMaxGroups && !sort.may_overflow &&
           !encode.roles.enabled();
  }
};

// Fills this rank's segment at every peer, and publishes it.
struct SendParams {
  Matrix input;
  Choices::Source own;  // weights may be null, and are then not sent
  RoleSplit roles;
  DispatchBufferLayout layout;
  const float* tensor_scale = nullptr;
  Partition slots;
  AllToAll all_to_all;
};

// Copies each received message to the rows of its choices.
struct SpreadParams {
  Choices choices;
  const int32_t* choice_rows = nullptr;
  int32_t capacity = 0;
  int32_t expected_tokens = 0;
  EncodedRows rows;
};

}  // namespace shunt
