#include "transport/nccl/network.h"

#include <deque>

#include "core/base/error.h"

namespace shunt::nccl {
namespace {

class ExchangeOnRails final : public Exchange {
 public:
  explicit ExchangeOnRails(std::span<const std::shared_ptr<Communicator>> communicators) {
    for (const auto& communicator : communicators) rails_.emplace_back(*communicator, communicator->timeout());
  }

  void queue(Stream stream, std::span<const Message> messages) override {
    for (WatchedExchange& rail : rails_) rail.queue(stream, messages);
  }

 private:
  std::deque<WatchedExchange> rails_;
};

}  // namespace

Network::Network(const Endpoint& endpoint, std::span<const Ticket> tickets) {
  const Rails rails(tickets);
  for (int rail = 0; rail < rails.count(); ++rail) {
    if (tickets[rails.root(rail)].nccl_id != UniqueId{}) continue;
    library();  // says why, if this rank lacks NCCL too
    fail(SHUNT_ERROR_UNSUPPORTED, "the ranks need NCCL, but rank {} could not open it or make an id{}",
         rails.root(rail), rail > 0 ? "; where ranks share a GPU, connect with shunt_mesh_connect_with" : "");
  }
  for (int rail = 0; rail < rails.count(); ++rail) {
    if (!rails.holds(rail, endpoint.desc.rank)) continue;
    communicators_.push_back(Communicator::from_id(endpoint, rails, rail, tickets[rails.root(rail)].nccl_id));
  }
}

Network::Network(const Endpoint& endpoint, Comm parent) : communicators_{Communicator::from_parent(endpoint, parent)} {}

std::unique_ptr<Exchange> Network::make_exchange() const { return std::make_unique<ExchangeOnRails>(communicators_); }

}  // namespace shunt::nccl
