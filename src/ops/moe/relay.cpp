#include "ops/moe/relay.h"

#include <span>

#include "transport/traffic.h"

namespace shunt {

using enum Message::Direction;

Relay::Relay(const Round& round, const Queue& queue)
    : exchange_(*round.exchange),
      places_(exchange_.layout()),
      queue_(queue),
      is_exact_(round.is_exact),
      layout_{.host_bounds = exchange_.at(places_.host_bounds),
              .num_hosts = exchange_.window().hosts().count(),
              .own_host = exchange_.window().hosts().index_of(places_.host.first),
              .host = places_.host,
              .rank = exchange_.window().group().own,
              .num_clients = places_.num_clients,
              .experts = exchange_.spec().slots,
              .top_k = exchange_.spec().top_k,
              .most_tokens = round.most_tokens,
              .parcels = exchange_.at(places_.parcels),
              .parcel_stride = places_.parcel_stride,
              .message_bytes = exchange_.spec().message_bytes()} {}

EncodedRows Relay::messages() const { return places_.segment.messages(exchange_.at(places_.messages)); }

Matrix Relay::sums() const {
  const ExchangeSpec::Results& results = *exchange_.spec().results;
  return dense_matrix(exchange_.at(places_.sums), results.hidden, results.sum_dtype);
}

void Relay::pack(const Choices::Source& own) const {
  queue_.push(PackParams{.relay = layout_,
                         .own = own,
                         .messages = exchange_.at(places_.messages),
                         .counts = exchange_.at(places_.counts),
                         .picks = exchange_.spec().results ? exchange_.at(places_.picks) : nullptr});
}

template <class Run>
void Relay::exchange(Message::Direction of_source, const Run& run) const {
  const Window& window = exchange_.window();
  window.exchange(queue_.stream(), [&](Messages& messages) {
    const auto add = [&](bool sends, int partner, int box) {
      const std::span<std::byte> bytes = run(box);
      sends ? messages.send(partner, bytes.data(), std::ssize(bytes))
            : messages.receive(partner, bytes.data(), std::ssize(bytes));
    };
    window.hosts().for_each_forwarder(
        layout_.rank, [&](int host, int forwarder) { add(of_source == kSend, forwarder, layout_.box_for(host)); });
    window.hosts().for_each_client(layout_.rank,
                                   [&](int client, int source) { add(of_source != kSend, source, client); });
  });
}

void Relay::exchange_counts() const {
  ParcelCounts* counts = exchange_.at(places_.counts);
  exchange(kSend, [&](int box) { return std::as_writable_bytes(std::span(counts + box, 1)); });
  const Mesh& mesh = exchange_.window().mesh();
  mesh.device()->synchronize(queue_.stream());
  mesh.check_alive();
  const std::span known = exchange_.known_counts();
  mesh.device()->download(known.data(), counts, known.size_bytes());
}

ParcelCounts Relay::travelling(int box) const {
  if (!is_exact_) return {layout_.most_tokens, layout_.most_tokens};
  return layout_.parcel(box, exchange_.known_counts()[box]).counts;
}

void Relay::forward() const {
  if (is_exact_) exchange_counts();
  exchange(kSend, [&](int box) {
    const Parcel parcel = layout_.parcel(box, travelling(box));
    return std::span(parcel.data, parcel.bytes());
  });
  const ExchangeSpec& spec = exchange_.spec();
  const Mesh& mesh = exchange_.window().mesh();
  ForwardParams params{
      .relay = layout_, .spin_limit = mesh.spin_limit(), .relayed_bytes = mesh.traffic().routed_counters()};
  if (spec.tokens) {
    params.peers = exchange_.tokens().outgoing;
    params.segment_bytes = exchange_.tokens().source_stride;
    params.routes_offset = DispatchBufferLayout::routes_offset();
    params.weights_offset = places_.segment.weights_offset();
    params.messages_offset = places_.segment.messages_offset();
  }
  if (spec.results) {
    params.picks = exchange_.at(places_.host_picks);
    params.weights = exchange_.at(places_.host_weights);
    params.reduces = spec.results->reduces;
    params.row_bytes = spec.row_bytes();
  }
  queue_.push(params);
}

void Relay::sum_on_host() const {
  const ExchangeSpec& spec = exchange_.spec();
  const int32_t forwarded = layout_.num_clients * layout_.most_tokens;
  queue_.push(
      SumParams{.num_tokens = forwarded,
                .hidden = spec.results->hidden,
                .top_k = spec.top_k,
                .pick_limit = forwarded * spec.rows_per_token(),
                .picks = exchange_.at(places_.host_picks),
                .weights = spec.results->weighs ? exchange_.at(places_.host_weights) : nullptr,
                .rows = dense_matrix(exchange_.at(places_.results), spec.results->hidden, spec.results->row_dtype),
                .output = sums()});
}

void Relay::combine(SumParams sum) const {
  sum_on_host();
  sum.rows = sums();
  exchange(kReceive, [&](int box) {
    return std::span(sum.rows.row(int64_t{box} * layout_.most_tokens),
                     travelling(box).num_messages * sum.rows.stride_bytes);
  });
  sum.source = SumParams::Source::kRows;
  sum.top_k = layout_.top_k;
  sum.picks = exchange_.at(places_.picks);
  sum.pick_limit = INT32_MAX;  // this rank has written the picks itself
  sum.weights = nullptr;
  if (sum.num_tokens > 0) queue_.push(sum);
}

}  // namespace shunt
