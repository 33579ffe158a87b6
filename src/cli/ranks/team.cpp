#include "ranks/team.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <exception>
#include <latch>
#include <mutex>
#include <set>
#include <thread>

#include "ranks/placement.h"
#include "support/errors.h"

namespace shunt::cli {
namespace {

struct TicketExchange {
  Rendezvous& rendezvous;
  std::exception_ptr failure;
};

int32_t exchange_tickets(void* user_data, const void* mine, void* all, size_t bytes) noexcept {
  auto& exchange = *static_cast<TicketExchange*>(user_data);
  try {
    auto* next = static_cast<char*>(all);
    for (const std::string& ticket : exchange.rendezvous.all_gather({static_cast<const char*>(mine), bytes})) {
      if (ticket.size() != bytes) fail("the ranks were not all started with the same command");
      next += ticket.copy(next, bytes);
    }
    return 0;
  } catch (...) {
    exchange.failure = std::current_exception();
    return 1;
  }
}

}  // namespace

Team::Team(const TeamOptions& options, int default_ranks, const std::optional<Launch>& launch) {
  size_ = options.ranks != 0 ? options.ranks : default_ranks;
  if (launch) {
    if (options.ranks != 0 && options.ranks != launch->num_ranks) {
      fail<UsageError>("the options ask for {} ranks, but the launcher started {}", options.ranks, launch->num_ranks);
    }
    size_ = launch->num_ranks;
    rendezvous_.emplace(*launch, options.rendezvous, options.timeout_seconds);
  }
  columns_ = options.columns != 0 ? options.columns : size_;

  auto mesh = sized<shunt_mesh_desc>({.timeout_ms = std::llround(options.timeout_seconds * 1000),
                                      .rank = launch ? launch->rank : 0,
                                      .num_ranks = size_,
                                      .columns = columns_,
                                      .transport = options.transport,
                                      .ranks_per_host = options.ranks_per_host});
  for (const auto& place :
       launch ? std::vector{place_process(options, launch->local_rank)} : place_ranks(options, size_)) {
    ranks_.emplace_back(place, mesh);
    ++mesh.rank;
  }
}

bool Team::shares_a_gpu(const Rank& rank) const {
  const auto is_there = [&](const Rank& other) { return other.info().device == rank.info().device; };
  return on_gpu() && std::ranges::count_if(ranks_, is_there) > 1;
}

std::string Team::describe() const {
  const shunt_context_info info = ranks_[0].info();
  std::string words = text("{} ({}{}{}), {} rank{}", kBackendNames[info.backend], info.name,
                           info.code_path == SHUNT_CODE_PATH_PORTABLE ? "; the portable path" : "",
                           why_cpu().empty() ? "" : "; no usable GPU was found", size_, size_ > 1 ? "s" : "");
  if (rendezvous_) return words + ", one process each";
  if (!on_gpu() || size_ == 1) return words;
  std::set<int> gpus;
  for (const Rank& rank : ranks_) gpus.insert(rank.info().device);
  return words + text(" of {} SMs on {} GPU{}", info.sm_budget, gpus.size(), gpus.size() > 1 ? "s" : "");
}

const char* Team::transport() const {
  return size_ > 1 ? kTransportNames[query<shunt_mesh_desc>(shunt_mesh_get_desc, ranks_[0].mesh()).transport] : "none";
}

std::vector<int> Team::hosts_of(std::span<const int> ranks) const {
  std::vector<int> hosts(ranks.size());
  std::ranges::transform(ranks, hosts.begin(), [&](int rank) { return ranks_[0].host_of(rank); });
  return hosts;
}

std::string Team::why_nccl() const {
  for (int rank = 0; is_connected_ && rank < size_; ++rank) {
    std::string reason = query<shunt_peer_info>(shunt_mesh_get_peer, ranks_[0].mesh(), rank).fallback_reason;
    if (!reason.empty()) return reason;
  }
  return {};
}

Fields Team::fields() const {
  const shunt_context_info info = ranks_[0].info();
  Fields fields = {{"backend", kBackendNames[info.backend]}, {"device", info.name}, {"ranks", size_}};
  if (on_gpu()) fields.emplace_back("code_path", kCodePathNames[info.code_path]);
  if (on_gpu()) fields.emplace_back("sms_per_rank", info.sm_budget);
  if (!why_cpu().empty()) fields.emplace_back("why_cpu", why_cpu());
  if (!why_nccl().empty()) fields.emplace_back("why_nccl", why_nccl());
  return fields;
}

void Team::each(const std::function<void(const Rank&)>& body) {
  std::once_flag failed;
  std::exception_ptr failure;
  const auto give_up = [&] {
    std::call_once(failed, [&] { failure = std::current_exception(); });
    for (const Rank& rank : ranks_) {
      if (rank.mesh() != nullptr) shunt_mesh_abort(rank.mesh());
    }
  };
  std::latch started(1);  // releases the ranks together
  const auto work = [&](const Rank& rank) {
    started.wait();
    try {
      pause(rank);
      body(rank);
      rank.synchronize();
      // Work that timed out has only drained. Going on would wait for the lost rank a second time.
      if (rank.mesh() != nullptr) check(shunt_mesh_poll(rank.mesh()));
    } catch (...) {
      give_up();
      shunt_stream_synchronize(rank.context(), rank.stream());
    }
  };
  {
    std::vector<std::jthread> threads;
    try {
      for (const Rank& rank : ranks_) threads.emplace_back(work, std::cref(rank));
    } catch (...) {
      give_up();
    }
    started.count_down();
  }
  if (!failure) return;
  if (rendezvous_ && shunt_mesh_poll(ranks_[0].mesh()) == SHUNT_ERROR_TIMEOUT) rendezvous_->give_up(shunt_last_error());
  std::rethrow_exception(failure);
}

void Team::start_pausing(uint64_t seed) {
  for (int rank = 0; rank < size_; ++rank) pauses_.emplace_back(seed * SHUNT_MAX_RANKS + rank);
}

// Half of the pauses are none, and the others spread evenly over the powers of two up to 2 ms. So a rank comes with its
// peers, a little behind them, or whole calls behind.
void Team::pause(const Rank& rank) {
  constexpr uint64_t kPowers = 12;
  if (pauses_.empty()) return;
  const uint64_t power = pauses_[rank.index()]() % (2 * kPowers);
  if (power < kPowers) std::this_thread::sleep_for(std::chrono::microseconds(1 << power));
}

void Team::connect() {
  if (rendezvous_) {
    TicketExchange exchange{*rendezvous_};
    const shunt_status status = shunt_mesh_connect_with(ranks_[0].mesh(), exchange_tickets, &exchange);
    if (exchange.failure) std::rethrow_exception(exchange.failure);
    // A dying process loses its memory a moment before its lock.
    if (status == SHUNT_ERROR_BACKEND || status == SHUNT_ERROR_TIMEOUT) rendezvous_->give_up(shunt_last_error(), 1);
    check(status);
    barrier();
  } else if (size_ > 1) {
    std::vector<shunt_mesh*> meshes;
    meshes.reserve(size_);
    for (const Rank& rank : ranks_) meshes.push_back(rank.mesh());
    check(shunt_mesh_connect_local(meshes.data(), size_));
  }
  is_connected_ = size_ > 1;
}

void Team::barrier() {
  if (rendezvous_) rendezvous_->all_gather({});
}

void Team::check_same(std::string_view what, const std::string& value) {
  if (!rendezvous_) return;
  const std::vector<std::string> all = rendezvous_->all_gather(value);
  for (int rank = 1; rank < size_; ++rank) {
    if (all[rank] == all[0]) continue;
    fail(R"(the processes run different jobs: {} is "{}" on rank 0 and "{}" on rank {})", what, all[0], all[rank],
         rank);
  }
}

double Team::largest(const std::function<double(const Rank&)>& body) {
  PerRank<std::vector<double>> values(size_);
  each([&](const Rank& rank) { values[rank.index()] = {body(rank)}; });
  share(values);
  return std::max_element(values.begin(), values.end())->at(0);
}

}  // namespace shunt::cli
