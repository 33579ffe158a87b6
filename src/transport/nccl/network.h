// A rank's NCCL communicators, one for each rail that it is on.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "transport/connect/ticket.h"
#include "transport/exchange.h"
#include "transport/nccl/communicator.h"

namespace shunt::nccl {

class Network {
 public:
  // Collective. The rails' ids are in their roots' tickets.
  Network(const Endpoint& endpoint, std::span<const Ticket> tickets);
  // Collective. It makes one rail, as a child of the caller's communicator.
  Network(const Endpoint& endpoint, Comm parent);

  // Of a network with one rail.
  Communicator& communicator() const { return *communicators_.front(); }
  // It must not outlive this.
  std::unique_ptr<Exchange> make_exchange() const;

 private:
  // All ranks take their rails in one order, when they connect and in each exchange, so none waits in a circle.
  std::vector<std::shared_ptr<Communicator>> communicators_;
};

}  // namespace shunt::nccl
