#include "transport/all_to_all_buffer.h"

#include <utility>

#include "transport/window.h"

namespace shunt {
namespace {

// A window's bytes: the peers' flags; this rank's counters, on a cache line of their own; the tables behind
// Signals::outgoing and AllToAll::outgoing; the segments that arrive; and over NCCL those that leave.
struct Layout {
  static constexpr int64_t kAlignment = 256;

  AllToAllSpec spec;
  int num_ranks = 0;
  bool over_nccl = false;

  int64_t counters() const { return round_up(num_ranks * int64_t{sizeof(uint32_t)}, kAlignment); }
  int64_t tables() const { return counters() + kAlignment; }
  int64_t incoming() const { return tables() + round_up(num_ranks * int64_t{2 * sizeof(void*)}, kAlignment); }
  int64_t source_stride() const { return spec.shared_segment && !over_nccl ? 0 : spec.segment_bytes; }
  int64_t phase_bytes() const { return spec.segment_bytes + (num_ranks - 1) * source_stride(); }
  int64_t phase_stride() const { return spec.double_buffered && !over_nccl ? phase_bytes() : 0; }
  int64_t leaving() const { return incoming() + phase_stride() + phase_bytes(); }
  size_t bytes() const { return leaving() + (over_nccl ? phase_bytes() : 0); }

  std::vector<uint32_t> first_words() const {
    std::vector<uint32_t> words(counters() / sizeof(uint32_t) + 1, kFirstEpoch);
    words.resize(tables() / sizeof(uint32_t), 0);  // Signals::arrivals, and the rest of its line
    return words;
  }
};

AllToAll open_all_to_all(const Window& window, const Layout& layout) {
  const int own = window.group().own;
  const int count = layout.num_ranks;
  std::byte* base = window.data();
  std::vector<std::byte*> tables(size_t{2} * count);
  for (int peer = 0; peer < count; ++peer) {
    if (layout.over_nccl) {
      tables[peer] = base + peer * sizeof(uint32_t);
      tables[count + peer] = base + layout.leaving() + peer * layout.source_stride();
    } else {
      tables[peer] = window.at(peer) + own * sizeof(uint32_t);
      tables[count + peer] = window.at(peer) + layout.incoming() + own * layout.source_stride();
    }
  }
  window.mesh().device()->upload(base + layout.tables(), tables.data(), tables.size() * sizeof(std::byte*));

  auto* counters = reinterpret_cast<uint32_t*>(base + layout.counters());
  return {.outgoing = reinterpret_cast<std::byte**>(base + layout.tables()) + count,
          .incoming = base + layout.incoming(),
          .source_stride = layout.source_stride(),
          .phase_stride = layout.phase_stride(),
          .signals = {.outgoing = reinterpret_cast<uint32_t**>(base + layout.tables()),
                      .incoming = reinterpret_cast<uint32_t*>(base),
                      .epoch = counters,
                      .arrivals = counters + 1,
                      .rank = own,
                      .num_ranks = count,
                      .spin_limit = window.mesh().spin_limit()}};
}

}  // namespace

struct AllToAllBuffer::State {
  Layout layout;
  AllToAll all_to_all;
  std::unique_ptr<Window> window;
  int64_t token_limit = 0;
};

size_t AllToAllBuffer::bytes(const AllToAllSpec& spec, const shunt_mesh_desc& mesh) {
  return Layout{spec, mesh.num_ranks, mesh.transport == SHUNT_TRANSPORT_NCCL}.bytes();
}

AllToAllBuffer::AllToAllBuffer(std::shared_ptr<Mesh> mesh, const char* operation, const AllToAllSpec& spec,
                               std::vector<Setting> settings)
    : state_(std::make_unique<State>()) {
  State& state = *state_;
  state.layout = {spec, mesh->desc().num_ranks};
  WindowSpec window{.peer_bytes = state.layout.bytes(),
                    .nccl_bytes = Layout{spec, state.layout.num_ranks, true}.bytes(),
                    .first_words = state.layout.first_words()};
  window.settings = {operation, std::move(settings)};
  state.window = std::make_unique<Window>(std::move(mesh), std::move(window), [&state](const Window& connected) {
    state.layout.over_nccl = connected.is_over_nccl();
    state.all_to_all = open_all_to_all(connected, state.layout);
  });
}

AllToAllBuffer::AllToAllBuffer(AllToAllBuffer&&) noexcept = default;
AllToAllBuffer& AllToAllBuffer::operator=(AllToAllBuffer&&) noexcept = default;
AllToAllBuffer::~AllToAllBuffer() = default;

const AllToAll& AllToAllBuffer::all_to_all() const {
  state_->window->check_connected();
  return state_->all_to_all;
}

bool AllToAllBuffer::is_over_nccl() const { return state_->window->is_over_nccl(); }

std::byte* AllToAllBuffer::send_buffer() const { return state_->window->data() + state_->layout.leaving(); }

void AllToAllBuffer::limit_tokens(int64_t tokens) { state_->token_limit = tokens; }

void AllToAllBuffer::exchange(Stream stream) const {
  const AllToAll& view = all_to_all();
  const Window& window = *state_->window;
  const int own = view.signals.rank;
  const auto for_each_run = [&](int rank, const auto& visit) {
    state_->layout.spec.for_each_run(
        state_->token_limit, [&](int64_t offset, int64_t bytes) { visit(rank * view.source_stride + offset, bytes); });
  };
  for_each_run(own, [&](int64_t at, int64_t bytes) {
    window.mesh().device()->copy(view.incoming + at, send_buffer() + at, bytes, stream);
  });
  window.exchange(stream, [&](nccl::Messages& messages) {
    for (int peer = 0; peer < view.signals.num_ranks; ++peer) {
      if (peer == own) continue;
      for_each_run(peer, [&](int64_t at, int64_t bytes) {
        messages.send(peer, send_buffer() + at, bytes);
        messages.receive(peer, view.incoming + at, bytes);
      });
    }
  });
}

}  // namespace shunt
