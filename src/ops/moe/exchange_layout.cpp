#include "ops/moe/exchange_layout.h"

#include <algorithm>

namespace shunt {

ExchangeLayout::ExchangeLayout(const ExchangeSpec& spec, const Hosts& hosts, int rank, int64_t budget)
    : ExchangeLayout(spec, hosts, hosts.host_of(rank), choose_round(spec, hosts, budget)) {}

ExchangeLayout::ExchangeLayout(const ExchangeSpec& spec, const Hosts& hosts, Host own, int32_t tokens)
    : spans_hosts(hosts.count() > 1),
      host(own),
      num_clients(own.num_clients(hosts.num_ranks())),
      round_tokens(tokens),
      segment(spec.tokens.value_or(DispatchBufferLayout{})),
      phases(spec.is_layer() || spans_hosts ? 1 : 2) {
  segment.max_tokens = tokens;
  if (spec.tokens) segments_bytes = hosts.num_ranks() * segment.bytes();
  const int64_t forwarded = int64_t{num_clients} * tokens;
  results_bytes = round_up(forwarded * spec.rows_per_token() * spec.row_bytes(), DispatchBufferLayout::kAlignment);
  flags = places_.add<uint32_t>(host.size);
  counters = places_.add<uint32_t>(2);
  pointers = places_.add<std::byte*>(2 * host.size + hosts.num_ranks());
  segments = places_.add<std::byte>(phases * segments_bytes);
  results = places_.add<std::byte>(phases * results_bytes);
  if (!spans_hosts) return;

  const int64_t boxes = num_clients + hosts.count();
  const int64_t returned_choices = spec.results ? int64_t{tokens} * spec.top_k : 0;
  parcel_stride = Parcel{nullptr, {tokens, tokens}, spec.top_k, spec.message_bytes()}.bytes();
  host_bounds = places_.add<int32_t>(hosts.count() + 1);
  messages = places_.add<std::byte>(tokens * spec.message_bytes());
  parcels = places_.add<std::byte>(boxes * parcel_stride);
  counts = places_.add<ParcelCounts>(boxes);
  host_picks = places_.add<int32_t>(num_clients * returned_choices);
  host_weights = places_.add<float>(num_clients * returned_choices);
  picks = places_.add<int32_t>(returned_choices);
  sums = places_.add<std::byte>(boxes * tokens * spec.sum_bytes());
}

// A forwarder has room for every choice of every token that it serves, since one host may get them all. The layer keeps
// that within the budget by taking equal rounds, as few as fit on the smallest host. Dispatch and combine cannot: one
// sorts the whole batch, and the other reads all its rows before it waits for any peer.
int32_t ExchangeLayout::choose_round(const ExchangeSpec& spec, const Hosts& hosts, int64_t budget) {
  constexpr int32_t kQuantum = 16;  // keeps each round's part of the caller's arrays as aligned as the whole
  if (hosts.count() == 1 || !spec.is_layer()) return spec.max_tokens;
  Host busiest = hosts[0];
  for (int index = 1; index < hosts.count(); ++index) {
    if (hosts[index].num_clients(hosts.num_ranks()) > busiest.num_clients(hosts.num_ranks())) busiest = hosts[index];
  }
  const auto whole = static_cast<int64_t>(ExchangeLayout(spec, hosts, busiest, spec.max_tokens).bytes());
  const int64_t rounds = whole <= budget ? 1 : ceil_div(whole, budget);
  return static_cast<int32_t>(
      std::min<int64_t>(round_up(ceil_div(spec.max_tokens, rounds), kQuantum), spec.max_tokens));
}

std::vector<uint32_t> ExchangeLayout::first_words() const {
  std::vector<uint32_t> words(counters.offset / sizeof(uint32_t) + 1, kFirstEpoch);
  words.push_back(0);
  return words;
}

}  // namespace shunt
