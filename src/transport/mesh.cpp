#include "transport/mesh.h"

#include <algorithm>
#include <utility>

#include "core/base/arguments.h"
#include "transport/connect/agreement.h"
#include "transport/connect/identity.h"
#include "transport/connect/ticket.h"
#include "transport/health.h"
#include "transport/nccl/communicator.h"
#include "transport/window.h"

namespace shunt {
namespace {

constexpr int64_t kDefaultTimeoutMs = 60'000;
constexpr int64_t kMaxTimeoutMs = 1'000'000'000'000;  // 31 years, which still fit 63 bits of nanoseconds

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
  shunt_mesh_desc checked = desc;
  checked.struct_size = sizeof checked;
  if (checked.columns == 0) checked.columns = desc.num_ranks;
  if (checked.timeout_ms == 0) checked.timeout_ms = kDefaultTimeoutMs;
  require(desc.num_ranks % checked.columns == 0, "mesh.columns is {}; it must divide num_ranks, which is {}",
          desc.columns, desc.num_ranks);
  return checked;
}

Mesh::Mesh(std::shared_ptr<Device> device, std::shared_ptr<PeerMemory> memory, const shunt_mesh_desc& desc)
    : device_(std::move(device)),
      memory_(std::move(memory)),
      health_(std::make_shared<Health>(device_)),
      given_up_(device_, SHUNT_MEMORY_DEVICE, sizeof(uint32_t)),
      desc_(checked_mesh_desc(desc)),
      asked_transport_(desc_.transport),
      serial_(next_serial()),
      budget_(device_->info().sm_budget) {
  const uint32_t not_yet = 0;
  device_->upload(given_up_.get(), &not_yet, sizeof not_yet);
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
  return {.struct_size = sizeof(shunt_peer_info),
          .fallback_reason = fallback_reasons_.empty() ? "" : fallback_reasons_[rank].c_str(),
          .transport = desc_.transport,
          .nccl_bytes_sent =
              desc_.transport == SHUNT_TRANSPORT_NCCL && communicator_ ? communicator_->bytes_sent(rank) : 0};
}

void Mesh::check_alive() const { health_->check(); }

void Mesh::abort() { health_->slot().report(FaultKind::kAborted, 0); }

SpinLimit Mesh::spin_limit() const {
  return {.fault = health_->slot(), .given_up = given_up_.get<uint32_t>(), .timeout_ns = desc_.timeout_ms * 1'000'000};
}

nccl::Endpoint Mesh::endpoint() const { return {device_, memory_, health_, desc_}; }

SymmetricTensor Mesh::find_shared(const void* tensor, int64_t bytes) const {
  if (desc_.transport != SHUNT_TRANSPORT_PEER) return {};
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

void Mesh::export_ticket(void* destination, Offer offer) {
  check_alive();
  const std::scoped_lock lock(mutex_);
  const shunt_context_info& context = device_->info();
  const bool may_use_nccl = context.backend == SHUNT_BACKEND_CUDA && desc_.transport != SHUNT_TRANSPORT_PEER;
  if (may_use_nccl && offer != Offer::kNoId && desc_.rank == 0 && desc_.num_ranks > 1 && !communicator_ && !nccl_id_) {
    try {
      memory_->with_device([&] { nccl_id_ = nccl::take_unique_id(); });
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): if the id is needed, every rank refuses when it connects
    }
  }
  const auto ticket = std::make_unique<Ticket>(Ticket{.rank = desc_.rank,
                                                      .num_ranks = desc_.num_ranks,
                                                      .columns = desc_.columns,
                                                      .transport = asked_transport_,
                                                      .backend = context.backend,
                                                      .sm_count = context.sm_count,
                                                      .sm_budget = context.sm_budget,
                                                      .connects = connects_,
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

bool Mesh::needs_nccl_id(const Agreement& agreement) const {
  const std::scoped_lock lock(mutex_);
  return agreement.transport == SHUNT_TRANSPORT_NCCL && !communicator_ && desc_.num_ranks > 1;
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

void Mesh::make_communicator(const nccl::UniqueId& id) {
  if (id == nccl::UniqueId{}) {
    nccl::library();  // says why, if this rank lacks NCCL too
    fail(SHUNT_ERROR_UNSUPPORTED, "the ranks need NCCL, but rank 0 could not open it or make an id");
  }
  nccl_id_.reset();
  communicator_ = nccl::Communicator::from_id(endpoint(), id);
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
  Agreement agreement{.tickets = read_tickets(tickets, static_cast<int>(count))};
  const std::span<const Ticket> all = agreement.tickets;
  check_same_mesh(all);
  check_size(std::cmp_equal(count, desc_.num_ranks));

  const std::scoped_lock lock(mutex_);
  check_same_ranks(all);
  const std::vector<Window*> windows = windows_of(all[desc_.rank]);
  std::vector<const PlanSettings*> settings(windows.size());
  std::ranges::transform(windows, settings.begin(), [](const Window* window) { return &window->spec_.settings; });
  check_same_windows(all, settings);

  agreement.transport = connects_ == 0 ? choose_transport(all) : desc_.transport;
  agreement.budget = common_budget(all);
  agreement.is_on_one_gpu = share_one_gpu(all);
  return agreement;
}

void Mesh::join(const Agreement& agreement) {
  check_alive();
  const std::span<const Ticket> all = agreement.tickets;
  const shunt_transport transport = agreement.transport;
  const std::scoped_lock lock(mutex_);
  check_same_ranks(all);
  const std::vector<Window*> windows = windows_of(all[desc_.rank]);
  if (transport == SHUNT_TRANSPORT_NCCL) {
    if (!communicator_ && desc_.num_ranks > 1) make_communicator(all.front().nccl_id);
    for (Window* window : windows) window->use_nccl(communicator_.get());
  } else {
    if (const auto unused = std::exchange(nccl_id_, std::nullopt)) nccl::give_back(*unused);
    for (const Ticket& ticket : all) {
      if (ticket.process == process_identity()) memory_->enable_access(ticket.location);
    }
    for (size_t index = 0; index < windows.size(); ++index) windows[index]->map_peers(all, static_cast<int>(index));
  }
  if (connects_ == 0) {
    if (transport == SHUNT_TRANSPORT_NCCL && asked_transport_ == SHUNT_TRANSPORT_AUTO) {
      fallback_reasons_ = fallback_reasons(all, desc_.rank);
    }
    desc_.transport = transport;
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
  if (!communicator_) communicator_ = nccl::Communicator::from_parent(endpoint(), parent);
  communicator_->all_gather(mine.data(), all.data(), mine.size());
  connect(all.data(), all.size());
  if (desc_.transport == SHUNT_TRANSPORT_PEER) communicator_.reset();  // its buffers would only take up room
}

}  // namespace shunt
