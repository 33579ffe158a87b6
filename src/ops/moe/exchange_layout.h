// The window in which ranks exchange tokens and results, as it lies on the ranks of one host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/moe/relay.h"
#include "ops/common/workspace.h"
#include "transport/hosts.h"

namespace shunt {

// The layer has both directions. Dispatch and combine, as plans of their own, have one each.
struct ExchangeSpec {
  struct Results {
    int32_t hidden = 0;
    shunt_dtype row_dtype = SHUNT_DTYPE_BF16;
    shunt_dtype sum_dtype = SHUNT_DTYPE_BF16;  // in which a host's sums cross the network
    bool reduces = false;                      // the rows of a token's choices are added into one
    bool weighs = true;                        // the sum applies the routing weights, which no GEMM has
  };

  int32_t max_tokens = 0;
  int32_t top_k = 0;
  Partition slots;
  std::optional<DispatchBufferLayout> tokens;
  std::optional<Results> results;

  bool is_layer() const { return tokens && results; }
  int64_t message_bytes() const { return tokens ? tokens->message_bytes() : 0; }
  int64_t row_bytes() const { return results ? int64_t{results->hidden} * bytes_of(results->row_dtype) : 0; }
  int64_t sum_bytes() const { return results ? int64_t{results->hidden} * bytes_of(results->sum_dtype) : 0; }
  int rows_per_token() const { return results && results->reduces ? 1 : top_k; }
};

struct ExchangeLayout {
  // `budget` is the mesh's exchange_bytes.
  ExchangeLayout(const ExchangeSpec& spec, const Hosts& hosts, int rank, int64_t budget);

  size_t bytes() const { return places_.bytes(); }
  // The flags and counters, as they start.
  std::vector<uint32_t> first_words() const;

  bool spans_hosts;
  Host host;
  int32_t num_clients;   // of a forwarder; 1 on a single host, where every rank is its own
  int32_t round_tokens;  // that each rank can send at a time
  DispatchBufferLayout segment;
  int64_t segments_bytes = 0;  // of one phase
  int64_t results_bytes = 0;
  // On one host, dispatch and combine have two phases, since nothing need come between two of either. Across hosts they
  // end with a barrier instead. The layer needs neither: a rank sends tokens only after every peer has published its
  // last results, and so has read its tokens; and results only after every peer has sent tokens, and so has read its
  // results.
  int phases;

  Place<uint32_t> flags;       // [host.size]
  Place<uint32_t> counters;    // Signals::epoch and Signals::arrivals, on a cache line of their own
  Place<std::byte*> pointers;  // [host.size] to flags, [host.size] to segments, and [num_ranks] to results
  Place<std::byte> segments;   // [phases, num_ranks], one for each source
  // [phases, round_tokens, num_clients, rows of a token]. Only the rank that served a choice writes its row, and sums
  // are added to, so all peers share these.
  Place<std::byte> results;

  // No peer touches the rest, which exists only across hosts. See core/moe/relay.h.
  int64_t parcel_stride = 0;
  Place<int32_t> host_bounds;
  Place<std::byte> messages;
  Place<std::byte> parcels;
  Place<ParcelCounts> counts;
  Place<int32_t> host_picks;
  Place<float> host_weights;
  Place<int32_t> picks;
  Place<std::byte> sums;  // [boxes, most_tokens]

 private:
  ExchangeLayout(const ExchangeSpec& spec, const Hosts& hosts, Host own, int32_t tokens);
  static int32_t choose_round(const ExchangeSpec& spec, const Hosts& hosts, int64_t budget);

  WorkspaceLayout places_;
};

}  // namespace shunt
