#include "transport/nccl/communicator.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <utility>

#include "core/base/error.h"
#include "transport/nccl/bounded_call.h"

namespace shunt::nccl {
namespace {

constexpr DataType kBytes = DataType::kUint8;

// See Watchdog.
constexpr Config kOfParent{.blocking = 0, .split_share = 1};
constexpr Config kOfChild{.blocking = 1};

void check_matches_mesh(Comm comm, const Endpoint& endpoint) {
  const auto expect = [&](auto query, const char* call, const char* what, int wanted) {
    int value = 0;
    check(query(comm, &value), call);
    require(value == wanted, "nccl_comm has {} {}, but the mesh has {}", what, value, wanted);
  };
  expect(library().count, "ncclCommCount", "size", endpoint.desc.num_ranks);
  expect(library().user_rank, "ncclCommUserRank", "rank", endpoint.desc.rank);
  expect(library().cuda_device, "ncclCommCuDevice", "device", endpoint.device->info().device);
}

}  // namespace

Communicator::Communicator(Endpoint endpoint, const Rails& rails, int rail)
    : endpoint_(std::move(endpoint)), peers_(endpoint_.desc.num_ranks, kElsewhere) {
  for (const int rank : rails.members(rail)) {
    if (rank == endpoint_.desc.rank) {
      own_ = size_;
    } else if (rails.between(endpoint_.desc.rank, rank) == rail) {
      peers_[rank] = size_;
    }
    ++size_;
  }
}

std::shared_ptr<Communicator> Communicator::from_id(Endpoint endpoint, const Rails& rails, int rail,
                                                    const UniqueId& id) {
  const std::shared_ptr<Communicator> self(new Communicator(std::move(endpoint), rails, rail));
  self->run_bounded("ncclCommInitRankConfig", [self, id] {
    Config config = kOfParent;
    Comm comm = nullptr;
    check(library().init_rank(&comm, self->size_, id, self->own_, &config), "ncclCommInitRankConfig");
    self->adopt(comm);
  });
  // NCCL connects two ranks, allocating and waiting as it does, at the first message between them.
  const uint8_t mine = 0;
  std::vector<uint8_t> all(self->endpoint_.desc.num_ranks);
  self->all_gather(&mine, all.data(), 1);
  return self;
}

std::shared_ptr<Communicator> Communicator::from_parent(Endpoint endpoint, Comm parent) {
  check_matches_mesh(parent, endpoint);
  const Rails whole_mesh(endpoint.desc.num_ranks);
  const std::shared_ptr<Communicator> self(new Communicator(std::move(endpoint), whole_mesh, 0));
  self->run_bounded("ncclCommSplit of nccl_comm", [self, parent] { self->adopt(self->split(parent, kOfParent)); });
  return self;
}

void Communicator::run_bounded(const char* call, std::function<void()> job) const {
  Health& health = *endpoint_.health;
  if (bounded_call(endpoint_.memory, health, health.connect_limit(), std::move(job))) return;
  health.finish({SHUNT_ERROR_TIMEOUT, text("a peer did not join {} within {} ms, and that blocking call is still "
                                           "running; the mesh is finished",
                                           call, health.connect_limit().count())});
  health.check();
}

Comm Communicator::split(Comm parent, Config config) const {
  // A non-blocking parent writes this from another thread, even after a time-out here; then it is never freed.
  auto* child = new Comm{};
  complete(parent, library().split(parent, 0, own_, child, &config), "ncclCommSplit");
  return *std::unique_ptr<Comm>(child);
}

void Communicator::adopt(Comm parent) {
  watchdog_ = std::make_unique<Watchdog>(parent, endpoint_.memory, endpoint_.health, timeout());
  watchdog_->make_child([&](Comm held) {
    complete(held, Result::kInProgress, "making the NCCL communicator");
    return split(held, kOfChild);
  });
}

void Communicator::complete(Comm comm, Result result, const char* call) const {
  Health& health = *endpoint_.health;
  const auto limit = health.connect_limit();
  const auto deadline = ProgressFlags::Clock::now() + limit;
  if (result == Result::kSuccess || result == Result::kInProgress) {
    result = settle(comm, [&] { return health.is_finished() || ProgressFlags::Clock::now() > deadline; });
  }
  if (result == Result::kSuccess) return;
  if (result == Result::kRemoteError && watchdog_) watchdog_->report_lost_peer();
  if (result == Result::kInProgress) {
    health.finish(
        {SHUNT_ERROR_TIMEOUT, text("a peer did not join {} within {} ms; the mesh is finished", call, limit.count())});
  } else {
    health.finish({result == Result::kRemoteError ? SHUNT_ERROR_TIMEOUT : SHUNT_ERROR_BACKEND,
                   text("{} failed, and the mesh is finished: {}. {}", call, library().error_string(result),
                        library().last_error(comm))});
  }
  health.check();
}

void Communicator::all_gather(const void* mine, void* all, size_t bytes) {
  const auto parts = std::make_shared<std::vector<std::byte>>(endpoint_.desc.num_ranks * bytes);
  std::memcpy(parts->data() + endpoint_.desc.rank * bytes, mine, bytes);
  run_bounded("an NCCL exchange", [self = shared_from_this(), parts, bytes] { self->gather_in_place(*parts, bytes); });
  std::memcpy(all, parts->data(), parts->size());
}

void Communicator::gather_in_place(std::span<std::byte> parts, size_t bytes) {
  Device& device = *endpoint_.device;
  const int own = endpoint_.desc.rank;
  const int num_ranks = endpoint_.desc.num_ranks;
  const Allocation pinned(endpoint_.device, SHUNT_MEMORY_PINNED_HOST, parts.size());
  const auto part = [&](int rank) { return pinned.get() + rank * bytes; };
  std::memcpy(pinned.get(), parts.data(), parts.size());
  {
    WatchedExchange exchange(*this, endpoint_.health->connect_limit());
    const auto drain = [&device](Stream stream) noexcept {
      try {
        device.destroy_stream(stream);  // waits for the exchange, which the watchdog bounds
      } catch (...) {                   // NOLINT(bugprone-empty-catch): the error has been thrown by synchronize
      }
    };
    const std::unique_ptr<void, decltype(drain)> stream(device.create_stream(), drain);
    std::vector<Message> messages;
    for (int rank = 0; rank < num_ranks; ++rank) {
      messages.push_back({Message::Direction::kSend, rank, part(own), bytes});
      messages.push_back({Message::Direction::kReceive, rank, part(rank), bytes});
    }
    exchange.queue(stream.get(), messages);
    device.synchronize(stream.get());
  }
  endpoint_.health->check();
  std::memcpy(parts.data(), pinned.get(), parts.size());
}

WatchedExchange::WatchedExchange(Communicator& communicator, std::chrono::milliseconds limit)
    : communicator_(communicator),
      progress_(communicator.endpoint_.device, communicator.endpoint_.desc.num_ranks, limit),
      directions_(communicator.endpoint_.desc.num_ranks) {
  communicator_.watchdog_->watch(progress_);
}

WatchedExchange::~WatchedExchange() { communicator_.watchdog_->forget(progress_); }

void WatchedExchange::add(Comm comm, Stream stream, const Message& message) {
  const int peer = communicator_.peers_[message.rank];
  if (peer == Communicator::kElsewhere) return;
  directions_[message.rank] |= message.is_send() ? kSends : kReceives;
  if (message.is_send()) {
    check(library().send(message.data, message.bytes, kBytes, peer, comm, stream), "ncclSend");
  } else {
    check(library().receive(message.data, message.bytes, kBytes, peer, comm, stream), "ncclRecv");
  }
}

void WatchedExchange::add_trailers(Comm comm, Stream stream) {
  const auto add_word = [&](Message::Direction direction, int rank, uint64_t* word) {
    add(comm, stream, {direction, rank, reinterpret_cast<std::byte*>(word), sizeof *word});
  };
  uint64_t* const fault = communicator_.endpoint_.health->slot().word;
  for (int rank = 0; rank < std::ssize(directions_); ++rank) {
    if ((directions_[rank] & kSends) != 0) add_word(Message::Direction::kSend, rank, fault);
    if ((directions_[rank] & kReceives) != 0) add_word(Message::Direction::kReceive, rank, progress_.expect(rank));
  }
}

void WatchedExchange::queue(Stream stream, std::span<const Message> messages) {
  const auto is_elsewhere = [&](const Message& each) {
    return communicator_.peers_[each.rank] == Communicator::kElsewhere;
  };
  if (std::ranges::all_of(messages, is_elsewhere)) return;
  const auto launch = [&](Comm comm) {
    std::ranges::fill(directions_, 0);
    check(library().group_start(), "ncclGroupStart");
    try {
      for (const Message& message : messages) add(comm, stream, message);
      add_trailers(comm, stream);
    } catch (const Error& error) {
      library().group_end();
      communicator_.endpoint_.health->finish(error);
      throw;
    }
    communicator_.complete(comm, library().group_end(), "an NCCL exchange");
  };
  const auto launch_guarded = [&] { communicator_.watchdog_->use(std::cref(launch)); };
  progress_.queue_start(stream);
  communicator_.endpoint_.memory->with_device(std::cref(launch_guarded));
  communicator_.endpoint_.memory->launch(stream, progress_.end_params(communicator_.endpoint_.health->spin_limit()));
}

}  // namespace shunt::nccl
