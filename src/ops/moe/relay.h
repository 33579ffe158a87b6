// The level between hosts, for one round. A token crosses to a host once, and the sum of its rows there crosses back.
#pragma once

#include "core/moe/combine.h"
#include "core/moe/relay.h"
#include "ops/moe/token_exchange.h"

namespace shunt {

class Relay {
 public:
  // The round spans hosts.
  Relay(const Round& round, const Queue& queue);

  // Where this rank's tokens must be encoded before they are packed.
  EncodedRows messages() const;
  void pack(const Choices::Source& own) const;
  // Exchanges the parcels, and passes on those that arrive. It publishes nothing.
  void forward() const;

  // Once the host's ranks have returned their rows, it adds each forwarded token's and exchanges those sums. `sum` is
  // the one that a single host would run, and the hosts' sums take the place of its rows.
  void combine(SumParams sum) const;

 private:
  // Exchanges a run of bytes between each box and its partner's. `run(box)` gives them.
  template <class Run>
  void exchange(Message::Direction of_source, const Run& run) const;
  void exchange_counts() const;
  // What travels for a box: its true counts if the sizes are exact, and otherwise the most.
  ParcelCounts travelling(int box) const;
  Matrix sums() const;
  void sum_on_host() const;

  const TokenExchange& exchange_;
  const ExchangeLayout& places_;
  const Queue& queue_;
  bool is_exact_;
  RelayLayout layout_;
};

}  // namespace shunt
