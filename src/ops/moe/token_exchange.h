// The memory in which a plan's ranks exchange tokens and results, and the barrier among the ranks of a host.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/moe/dispatch.h"
#include "ops/common/queue.h"
#include "ops/common/token_limit.h"
#include "ops/moe/exchange_layout.h"
#include "transport/window.h"

namespace shunt {

class TokenExchange;

// One pass through an exchange: a whole call, or across hosts a part of one.
struct Round {
  const TokenExchange* exchange = nullptr;  // null unless ranks exchange tokens
  int32_t first_token = 0;
  int32_t most_tokens = 0;  // that any rank has in it
  bool is_exact = false;

  bool spans_hosts() const;
};

class TokenExchange {
 public:
  // What it allocates on a rank. `mesh` has been checked.
  static size_t bytes(const ExchangeSpec& spec, const shunt_mesh_desc& mesh);

  // `operation` and the settings' names are static strings.
  TokenExchange(std::shared_ptr<Mesh> mesh, const char* operation, const ExchangeSpec& spec,
                std::vector<Setting> settings);

  size_t bytes() const { return window_.bytes(); }
  // The round that starts at a token. Throws unless the mesh has connected since this was made.
  Round round(const TokenLimit& limit, int32_t first_token = 0) const;

  const ExchangeSpec& spec() const { return spec_; }
  const ExchangeLayout& layout() const { return layout_; }
  const Window& window() const { return window_; }
  template <class T>
  T* at(Place<T> place) const {
    return place.in({window_.data()});
  }

  // Across hosts, launches only read from this one: forwarders write it.
  const AllToAll& tokens() const { return tokens_; }
  // Where each source's rows belong: with the source itself, or across hosts with its forwarder.
  ResultLayout results() const;

  // By box: what the host has learnt of the present round, if its sizes are exact.
  std::span<ParcelCounts> known_counts() const { return known_counts_; }

  // Publishes what earlier launches wrote to the host's ranks, awaits those ranks, or both.
  void signal(const Queue& queue, bool publish, bool await) const;

 private:
  void open(const Window& window);

  ExchangeSpec spec_;
  ExchangeLayout layout_;
  Signals signals_;
  AllToAll tokens_;
  AllToAll results_;
  mutable std::vector<ParcelCounts> known_counts_;
  Window window_;  // last, since connecting may call open() at once
};

inline bool Round::spans_hosts() const { return exchange != nullptr && exchange->layout().spans_hosts; }

}  // namespace shunt
