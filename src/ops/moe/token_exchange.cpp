#include "ops/moe/token_exchange.h"

#include <algorithm>
#include <utility>

namespace shunt {
namespace {

ExchangeLayout layout_on(const ExchangeSpec& spec, const Hosts& hosts, const shunt_mesh_desc& mesh) {
  return {spec, hosts, mesh.rank, mesh.exchange_bytes};
}

// Ranks whose outputs differ in type exchange their hosts' sums in F32.
ExchangeSpec agreed(ExchangeSpec spec, const Window& window) {
  if (spec.results && window.settings_differ()) spec.results->sum_dtype = SHUNT_DTYPE_F32;
  return spec;
}

WindowSpec window_spec(const ExchangeSpec& spec, PlanSettings settings) {
  return {std::move(settings), [spec](const Window& window) {
            const ExchangeLayout layout = layout_on(agreed(spec, window), window.hosts(), window.mesh().desc());
            return WindowSpec::Contents{layout.bytes(), layout.first_words()};
          }};
}

}  // namespace

size_t TokenExchange::bytes(const ExchangeSpec& spec, const shunt_mesh_desc& mesh) {
  return layout_on(spec, Hosts(mesh), mesh).bytes();
}

TokenExchange::TokenExchange(std::shared_ptr<Mesh> mesh, const char* operation, const ExchangeSpec& spec,
                             std::vector<Setting> settings)
    : spec_(spec),
      layout_(layout_on(spec, mesh->hosts(), mesh->desc())),
      window_(std::move(mesh), window_spec(spec, {operation, std::move(settings)}),
              [this](const Window& window) { open(window); }) {}

void TokenExchange::open(const Window& window) {
  spec_ = agreed(spec_, window);
  layout_ = layout_on(spec_, window.hosts(), window.mesh().desc());
  const Host host = layout_.host;
  const int rank = window.group().own;
  const int num_ranks = window.group().size;
  const int64_t segment_bytes = layout_.segments_bytes / num_ranks;
  const int64_t token_bytes = spec_.rows_per_token() * spec_.row_bytes();
  std::vector<std::byte*> pointers;
  for (int peer = host.first; peer < host.end(); ++peer)
    pointers.push_back(window.at(peer) + layout_.flags.offset + (rank - host.first) * sizeof(uint32_t));
  // A sender writes its own segment, and a forwarder those of all its sources.
  for (int peer = host.first; peer < host.end(); ++peer)
    pointers.push_back(window.at(peer) + layout_.segments.offset + (layout_.spans_hosts ? 0 : rank * segment_bytes));
  for (int source = 0; source < num_ranks; ++source)
    pointers.push_back(window.at(host.forwarder(source)) + layout_.results.offset +
                       host.client_index(source) * token_bytes);

  const Workspace own{window.data()};
  Device& device = *window.mesh().device();
  std::byte** const table = layout_.pointers.in(own);
  device.upload(static_cast<void*>(table), static_cast<const void*>(pointers.data()), std::span(pointers).size_bytes());
  if (layout_.spans_hosts) {
    const std::span bounds = window.hosts().bounds();
    device.upload(layout_.host_bounds.in(own), bounds.data(), bounds.size_bytes());
    known_counts_.resize(layout_.num_clients + window.hosts().count());
  }

  signals_ = {.outgoing = reinterpret_cast<uint32_t**>(table),
              .incoming = layout_.flags.in(own),
              .epoch = layout_.counters.in(own),
              .arrivals = layout_.counters.in(own) + 1,
              .rank = rank - host.first,
              .num_ranks = host.size,
              .spin_limit = window.mesh().spin_limit()};
  // The launches that sort and return rows see all the mesh's ranks. Across hosts none of them raises a flag.
  Signals of_mesh = signals_;
  of_mesh.rank = rank;
  of_mesh.num_ranks = num_ranks;
  const bool alternates = layout_.phases == 2;
  tokens_ = {.outgoing = table + host.size,
             .incoming = layout_.segments.in(own),
             .source_stride = segment_bytes,
             .phase_stride = alternates ? layout_.segments_bytes : 0,
             .signals = of_mesh};
  results_ = {.outgoing = table + 2 * host.size,
              .incoming = layout_.results.in(own),
              .phase_stride = alternates ? layout_.results_bytes : 0,
              .signals = of_mesh};
}

Round TokenExchange::round(const TokenLimit& limit, int32_t first_token) const {
  window_.check_connected();
  return {this, first_token, std::min(layout_.round_tokens, limit.tokens() - first_token), limit.is_exact()};
}

ResultLayout TokenExchange::results() const {
  return {.all_to_all = results_,
          .token_stride = int64_t{layout_.num_clients} * spec_.rows_per_token() * spec_.row_bytes(),
          .choice_stride = spec_.results->reduces ? 0 : spec_.row_bytes()};
}

void TokenExchange::signal(const Queue& queue, bool publish, bool await) const {
  queue.push(SignalParams{.signals = signals_, .publish = publish, .await = await});
}

}  // namespace shunt
