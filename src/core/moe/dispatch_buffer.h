// What dispatch sends. A token travels once to each rank that serves one of its choices; its routes travel to all.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/formats/formats.h"
#include "core/peer/all_to_all.h"

namespace shunt {

// One sender's segment of the dispatch all-to-all buffer: a token count, routes and weights [max_tokens, top_k], and a
// message for each token, which is its codes and then its scales. Each starts on a cache line, so that a warp's stores
// cross NVLink as whole packets.
struct DispatchBufferLayout {
  static constexpr int64_t kAlignment = 128;

  int32_t max_tokens = 0;
  int32_t top_k = 0;
  int32_t hidden = 0;
  Format format;

  SHUNT_HD constexpr int64_t table_bytes() const { return round_up(int64_t{max_tokens} * top_k * 4, kAlignment); }
  SHUNT_HD static constexpr int64_t routes_offset() { return kAlignment; }
  SHUNT_HD constexpr int64_t weights_offset() const { return routes_offset() + table_bytes(); }
  SHUNT_HD constexpr int64_t messages_offset() const { return weights_offset() + table_bytes(); }
  SHUNT_HD constexpr int64_t message_bytes() const {
    return round_up(format.code_bytes(hidden) + format.blocks(hidden) * format.scale_bytes(), kAlignment);
  }
  SHUNT_HD constexpr int64_t bytes() const {
    return round_up(messages_offset() + max_tokens * message_bytes(), kAlignment);
  }

  // Messages that start at `first`.
  SHUNT_HD EncodedRows messages(const std::byte* first) const {
    auto* data = const_cast<std::byte*>(first);
    return {.data = data,
            .stride_bytes = message_bytes(),
            .scales = data + format.code_bytes(hidden),
            .scale_row_bytes = message_bytes(),
            .scale_block_bytes = format.scale_bytes(),
            .format = format};
  }
};

// The choices that a rank sorts: its own alone, or every rank's, from the dispatch all-to-all buffer.
struct Choices {
  struct Source {
    int32_t num_tokens = 0;
    const int32_t* routes = nullptr;
    const float* weights = nullptr;
  };

  DispatchBufferLayout layout;
  Source own;  // if there is no all-to-all buffer
  AllToAll all_to_all;

  SHUNT_HD int num_sources() const { return all_to_all.exists() ? all_to_all.signals.num_ranks : 1; }

  // After a time-out a segment holds anything, so its count is clamped here and its routes are checked where they are
  // used.
  SHUNT_HD Source source(int rank) const {
    if (!all_to_all.exists()) return own;
    const std::byte* segment = all_to_all.from(rank);
    return {smaller(larger(*reinterpret_cast<const int32_t*>(segment), 0), layout.max_tokens),
            reinterpret_cast<const int32_t*>(segment + DispatchBufferLayout::routes_offset()),
            reinterpret_cast<const float*>(segment + layout.weights_offset())};
  }

  // A token's first entry in a table over all choices, [sources, max_tokens, top_k].
  SHUNT_HD int32_t table_index(int rank, int32_t token) const {
    return (rank * layout.max_tokens + token) * layout.top_k;
  }
};

}  // namespace shunt
