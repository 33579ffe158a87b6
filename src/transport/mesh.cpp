#include "transport/mesh.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "core/base/arguments.h"
#include "transport/connect/agreement.h"
#include "transport/connect/identity.h"
#include "transport/connect/ticket.h"
#include "transport/connect/topology.h"
#include "transport/health.h"
#include "transport/nccl/network.h"
#include "transport/traffic.h"
#include "transport/window.h"

namespace shunt {
namespace {

constexpr int64_t kDefaultTimeoutMs = 60'000;
constexpr int64_t kMaxTimeoutMs = 1'000'000'000'000;  // 31 years, which still fit 63 bits of nanoseconds
constexpr int64_t kDefaultExchangeBytes = int64_t{2} << 30;

uint64_t member_digest(const Ticket& ticket) {
  return digest(&ticket.mesh_serial, sizeof ticket.mesh_serial, ticket.process);
}

}  // namespace

shunt_mesh_desc checked_mesh_desc(const shunt_mesh_desc& desc) {
  check_range(desc.num_ranks, 1, SHUNT_MAX_RANKS, "mesh.num_ranks");
  check_range(desc.rank, 0, desc.num_ranks - 1, "mesh.rank", "it is one of num_ranks");
  check_range(desc.columns, 0, desc.num_ranks, "mesh.columns", "each column needs one of the num_ranks");
  check_range(desc.timeout_ms, 0, kMaxTimeoutMs, "mesh.timeout_ms");
  check_enum(desc.transport, kTransportNames, "mesh.transport");
  check_range(desc.exchange_bytes, 0, INT64_MAX, "mesh.exchange_bytes");
  check_range(desc.ranks_per_host, 0, SHUNT_MAX_RANKS, "mesh.ranks_per_host");
  require(desc.transport != SHUNT_TRANSPORT_PEER || desc.ranks_per_host == 0 || desc.ranks_per_host >= desc.num_ranks,
          "mesh.ranks_per_host is {} and num_ranks {}, but SHUNT_TRANSPORT_PEER does not reach another host",
          desc.ranks_per_host, desc.num_ranks);
  shunt_mesh_desc checked = desc;
  checked.struct_size = sizeof checked;
  if (checked.columns == 0) checked.columns = desc.num_ranks;
  if (checked.timeout_ms == 0) checked.timeout_ms = kDefaultTimeoutMs;
  if (checked.exchange_bytes == 0) checked.exchange_bytes = kDefaultExchangeBytes;
  require(desc.num_ranks % checked.columns == 0, "mesh.columns is {}; it must divide num_ranks, which is {}",
          desc.columns, desc.num_ranks);
  return checked;
}

Mesh::Mesh(std::shared_ptr<Device> device, std::shared_ptr<PeerMemory> memory, const shunt_mesh_desc& desc)
    : device_(std::move(device)),
      memory_(std::move(memory)),
      asked_(checked_mesh_desc(desc)),
      desc_(asked_),
      hosts_(asked_),
      health_(std::make_shared<Health>(device_, std::chrono::milliseconds(asked_.timeout_ms))),
      traffic_(std::make_unique<Traffic>(device_, asked_.num_ranks)),
      serial_(next_serial()),
      budget_(device_->info().sm_budget) {
  if (desc_.transport == SHUNT_TRANSPORT_NCCL) {
    if (device_->backend() != SHUNT_BACKEND_CUDA) {
      fail(SHUNT_ERROR_UNSUPPORTED, "mesh.transport is NCCL, which needs a CUDA context");
    }
    nccl::library();
  } else if (desc_.num_ranks == 1) {
    desc_.transport = SHUNT_TRANSPORT_PEER;
  }
}

// An id that was exported but never connected with is not given back: a peer may already be connecting to it.
Mesh::~Mesh() = default;

shunt_peer_info Mesh::peer(int rank) const {
  check_range(rank, 0, desc_.num_ranks - 1, "rank", "it is one of the mesh's num_ranks");
  const std::scoped_lock lock(mutex_);
  require(connects_ > 0 || desc_.num_ranks == 1, "the mesh has not connected yet, so it has no transport to rank {}",
          rank);
  const bool is_near = hosts_.host_of(desc_.rank).holds(rank);
  return {.struct_size = sizeof(shunt_peer_info),
          .fallback_reason = fallback_reasons_.empty() ? "" : fallback_reasons_[rank].c_str(),
          .transport = is_near ? SHUNT_TRANSPORT_PEER : SHUNT_TRANSPORT_NCCL,
          .host = hosts_.index_of(rank),
          .nccl_bytes_sent = is_near ? 0 : traffic_->queued(rank),
          .relayed_bytes = is_near && hosts_.count() > 1 ? traffic_->queued(rank) + traffic_->routed(rank) : 0};
}

void Mesh::check_alive() const { health_->check(); }

void Mesh::abort() { health_->slot().report(FaultKind::kAborted, 0); }

SpinLimit Mesh::spin_limit() const { return health_->spin_limit(); }

nccl::Endpoint Mesh::endpoint() const { return {device_, memory_, health_, desc_}; }

SymmetricTensor Mesh::find_shared(const void* tensor, int64_t bytes) const {
  const std::scoped_lock lock(mutex_);
  for (const Window* window : windows_) {
    if (!window->spec_.holds_tensors || !window->connected_) continue;
    const uintptr_t offset = reinterpret_cast<uintptr_t>(tensor) - reinterpret_cast<uintptr_t>(window->data());
    if (offset < window->bytes_ && static_cast<size_t>(bytes) <= window->bytes_ - offset) {
      return {window->table(), static_cast<int64_t>(offset)};
    }
  }
  return {};
}

void Mesh::add(Window& window) {
  const std::scoped_lock lock(mutex_);
  if (desc_.num_ranks == 1) {
    window.peers_ = {window.block_};
    window.block_->withdraw_handle();
    window.complete();
  } else {
    const std::vector<Window*> waiting = unconnected();
    size_t settings = window.spec_.settings.values.size();
    for (const Window* other : waiting) settings += other->spec_.settings.values.size();
    require(waiting.size() < kMaxNewWindows && settings <= kMaxNewSettings,
            "the ticket is full: connect the mesh after every SHUNT_MAX_UNCONNECTED ({}) new plans and buffers",
            SHUNT_MAX_UNCONNECTED);
  }
  windows_.push_back(&window);
}

void Mesh::remove(Window& window) {
  const std::scoped_lock lock(mutex_);
  std::erase(windows_, &window);
}

std::vector<Window*> Mesh::unconnected() const {
  std::vector<Window*> waiting = windows_;
  std::erase_if(waiting, [](const Window* window) { return window->connected_; });
  return waiting;
}

// Rank 0 is the root of the first rail. Only ranks that share a GPU need more, and those play at being several hosts.
Mesh::Offer Mesh::likely_offer() const {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): Shunt sets no variable
  return desc_.rank == 0 || std::getenv("NCCL_HOSTID") != nullptr ? Offer::kId : Offer::kNoId;
}

void Mesh::export_ticket(void* destination, Offer offer) {
  check_alive();
  const std::scoped_lock lock(mutex_);
  const shunt_context_info& context = device_->info();
  const bool may_use_nccl = context.backend == SHUNT_BACKEND_CUDA && desc_.transport != SHUNT_TRANSPORT_PEER;
  if (may_use_nccl && offer == Offer::kId && desc_.num_ranks > 1 && !network_ && !nccl_id_) {
    try {
      memory_->with_device([&] { nccl_id_ = nccl::take_unique_id(); });
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): if the id is needed, every rank refuses when it connects
    }
  }
  const auto ticket = std::make_unique<Ticket>(Ticket{.rank = desc_.rank,
                                                      .num_ranks = desc_.num_ranks,
                                                      .columns = desc_.columns,
                                                      .transport = asked_.transport,
                                                      .backend = context.backend,
                                                      .sm_count = context.sm_count,
                                                      .sm_budget = context.sm_budget,
                                                      .connects = connects_,
                                                      .ranks_per_host = asked_.ranks_per_host,
                                                      .exchange_bytes = asked_.exchange_bytes,
                                                      .process = process_identity(),
                                                      .mesh_serial = serial_,
                                                      .location = memory_->location(),
                                                      .nccl_id = nccl_id_.value_or(nccl::UniqueId{})});
  uint16_t settings = 0;
  for (const Window* window : unconnected()) {
    WindowRecord& record = ticket->windows[ticket->num_windows++] = window->record();
    record.first_setting = settings;
    for (const Setting& setting : window->spec_.settings.values) ticket->settings[settings++] = setting.value;
    record.num_settings = settings - record.first_setting;
  }
  write_ticket(*ticket, destination);
}

bool Mesh::needs_nccl_ids(const Agreement& agreement) const {
  return agreement.hosts.count() > 1 && device_->backend() == SHUNT_BACKEND_CUDA && !network_;
}

Mesh::Offer Mesh::needed_offer(const Agreement& agreement) const {
  return nccl::Rails(agreement.tickets).is_root(desc_.rank) ? Offer::kId : Offer::kNoId;
}

void Mesh::check_same_ranks(std::span<const Ticket> tickets) const {
  const Ticket& own = tickets[desc_.rank];
  require(own.process == process_identity() && own.mesh_serial == serial_ && own.connects == connects_,
          "tickets[{}] is not what this mesh has exported since it last connected", desc_.rank);
  for (size_t rank = 0; rank < members_.size(); ++rank) {
    require(members_[rank] == member_digest(tickets[rank]),
            "tickets[{}] is from another mesh than at the first connect; to replace a rank, all make a new mesh", rank);
  }
}

std::vector<Window*> Mesh::windows_of(const Ticket& own) const {
  std::vector<Window*> listed;
  for (const WindowRecord& record : std::span(own.windows).first(own.num_windows)) {
    const auto found = std::ranges::find(windows_, record.serial, &Window::serial_);
    require(found != windows_.end(), "tickets[{}] lists a {} that has been destroyed", own.rank, record.name());
    listed.push_back(*found);
  }
  return listed;
}

void Mesh::connect(const void* tickets, size_t bytes) { join(agree(tickets, bytes)); }

Agreement Mesh::agree(const void* tickets, size_t bytes) const {
  check_alive();
  // Ranks that disagree on num_ranks should hear that, so whole tickets are read before their number is judged.
  const size_t count = bytes / SHUNT_TICKET_BYTES;
  const auto check_size = [&](bool right) {
    require(right, "bytes is {}; it must be num_ranks ({}) times SHUNT_TICKET_BYTES", bytes, desc_.num_ranks);
  };
  check_size(bytes % SHUNT_TICKET_BYTES == 0 && count >= 1 && std::cmp_less_equal(count, desc_.num_ranks));
  std::vector<Ticket> all = read_tickets(tickets, static_cast<int>(count));
  check_same_mesh(all);
  check_size(std::cmp_equal(count, desc_.num_ranks));

  const std::scoped_lock lock(mutex_);
  check_same_ranks(all);
  const std::vector<Window*> windows = windows_of(all[desc_.rank]);
  std::vector<const PlanSettings*> settings(windows.size());
  std::ranges::transform(windows, settings.begin(), [](const Window* window) { return &window->spec_.settings; });
  Hosts hosts = connects_ == 0 ? find_hosts(all) : hosts_;
  check_same_windows(all, settings, hosts);
  check_fit_for_nccl(all, hosts);

  const int budget = common_budget(all);
  const bool is_on_one_gpu = share_one_gpu(all);
  return {std::move(all), std::move(hosts), budget, is_on_one_gpu};
}

void Mesh::map_windows(const Agreement& agreement, std::span<Window* const> windows) {
  const Host host = agreement.hosts.host_of(desc_.rank);
  for (const Ticket& ticket : std::span(agreement.tickets).subspan(host.first, host.size)) {
    if (ticket.process == process_identity()) memory_->enable_access(ticket.location);
  }
  try {
    for (size_t index = 0; index < windows.size(); ++index)
      windows[index]->map_peers(agreement.tickets, static_cast<int>(index), agreement.hosts);
  } catch (const Error& error) {
    // Some blocks may have been replaced, so no later connect could pick up from here.
    if (agreement.hosts.count() > 1) health_->finish(error);
    throw;
  }
}

void Mesh::join(const Agreement& agreement) {
  check_alive();
  const std::span<const Ticket> all = agreement.tickets;
  const std::scoped_lock lock(mutex_);
  check_same_ranks(all);
  const std::vector<Window*> windows = windows_of(all[desc_.rank]);
  const bool makes_network = needs_nccl_ids(agreement);
  const std::optional<nccl::UniqueId> offered = std::exchange(nccl_id_, std::nullopt);
  if (offered && !(makes_network && needed_offer(agreement) == Offer::kId)) nccl::give_back(*offered);
  if (makes_network) network_ = std::make_unique<nccl::Network>(endpoint(), all);
  map_windows(agreement, windows);
  if (connects_ == 0) {
    hosts_ = agreement.hosts;
    if (hosts_.count() > 1 && asked_.transport == SHUNT_TRANSPORT_AUTO) {
      fallback_reasons_ = fallback_reasons(all, hosts_, desc_.rank);
    }
    if (desc_.transport == SHUNT_TRANSPORT_AUTO)
      desc_.transport = hosts_.count() > 1 ? SHUNT_TRANSPORT_NCCL : SHUNT_TRANSPORT_PEER;
    desc_.ranks_per_host = hosts_.host_of(desc_.rank).size;
    budget_ = agreement.budget;
    is_on_one_gpu_ = agreement.is_on_one_gpu;
    members_.resize(all.size());
    std::ranges::transform(all, members_.begin(), member_digest);
  }
  for (Window* window : windows) window->complete();
  ++connects_;
}

void Mesh::connect_through(nccl::Comm parent) {
  check_alive();
  if (device_->backend() != SHUNT_BACKEND_CUDA) {
    fail(SHUNT_ERROR_UNSUPPORTED, "nccl_comm needs a CUDA context; this mesh is on the CPU");
  }
  std::vector<std::byte> mine(SHUNT_TICKET_BYTES);
  std::vector<std::byte> all(mine.size() * desc_.num_ranks);
  export_ticket(mine.data(), Offer::kNoId);
  if (!network_) network_ = std::make_unique<nccl::Network>(endpoint(), parent);
  network_->communicator().all_gather(mine.data(), all.data(), mine.size());
  connect(all.data(), all.size());
  if (hosts_.count() == 1) network_.reset();  // its buffers would only take up room
}

}  // namespace shunt
