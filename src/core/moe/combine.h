// The launches that bring the experts' results back to their tokens.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/moe/dispatch.h"

namespace shunt {

// Copies each row to where its origin says. A row whose origin is out of range is reported and skipped.
struct ReturnParams {
  Matrix rows;
  const int32_t* num_rows = nullptr;  // the last of the offsets
  int32_t capacity = 0;
  int32_t expected_rows = 0;  // a hint for the launch
  const int32_t* origins = nullptr;
  int32_t hidden = 0;
  int32_t max_tokens = 0;
  int32_t top_k = 0;
  ResultLayout results;
  FaultSlot fault;

  SHUNT_HD int32_t row_count() const { return smaller(*num_rows, capacity); }

  // Null if the row is to be skipped.
  SHUNT_HD std::byte* destination(int32_t row) const {
    const int32_t* origin = origins + int64_t{3} * row;
    const auto within = [](int32_t value, int32_t limit) { return value >= 0 && value < limit; };
    if (within(origin[0], results.all_to_all.signals.num_ranks) && within(origin[1], max_tokens) &&
        within(origin[2], top_k)) {
      return results.address(origin[0], origin[1], origin[2]);
    }
    fault.report(FaultKind::kBadOrigin, row);
    return nullptr;
  }
};

// output = fma(weight, row, sum) over a token's terms in order, from 0, then over the identity experts' term and
// `extra`; in F32, rounded once.
struct SumParams {
  enum class Source : uint8_t {
    kRows,      // `picks` are rows of `rows`; a split K has left `parts` of each
    kReturned,  // `picks` are routes; the all-to-all buffer holds a row for each choice
  };

  struct Term {
    const std::byte* row = nullptr;  // null if the choice is unused
    float weight = 0.0F;
  };

  Source source = Source::kRows;
  int32_t num_tokens = 0;
  int32_t hidden = 0;
  int32_t top_k = 1;
  int32_t parts = 1;
  int32_t part_rows = 0;           // rows between two parts
  int32_t pick_limit = 0;          // a pick outside [0, pick_limit) is unused
  const int32_t* picks = nullptr;  // null gives each choice the row of its own number
  const float* weights = nullptr;  // null is 1
  Matrix rows;                     // with an all-to-all buffer, only its stride and dtype
  AllToAll all_to_all;
  const float* identity_weights = nullptr;  // [num_tokens], for the rows of `input`; may be null, and a 0 adds nothing
  Matrix input;                             // may be the output
  Matrix extra;                             // in BF16; may be null
  Matrix output;
  bool early_terms = false;  // picks and weights were complete before the previous launch began
  // Nothing reads the rows or `extra` again, and they are whole cache lines, so a GPU may drop them from L2 unwritten.
  bool discards_rows = false;

  SHUNT_HD int num_terms() const { return top_k * parts; }
  SHUNT_HD float identity_weight(int32_t token) const {
    return identity_weights != nullptr ? identity_weights[token] : 0.0F;
  }

  SHUNT_HD Term term(int32_t token, int index) const {
    const int32_t choice = token * top_k + index / parts;
    const int32_t pick = picks != nullptr ? picks[choice] : choice;
    const float weight = weights != nullptr ? weights[choice] : 1.0F;
    if (pick < 0 || pick >= pick_limit) return {};
    if (source == Source::kRows) return {rows.row(pick + int64_t{index % parts} * part_rows), weight};
    return {all_to_all.from(0) + choice * rows.stride_bytes, weight};
  }
};

}  // namespace shunt
