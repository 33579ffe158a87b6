// The bytes that one rank hands to all others in order to connect.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "capi.h"
#include "transport/nccl/library.h"
#include "transport/peer_memory.h"

namespace shunt {

// A MoE plan has up to two windows.
constexpr int kMaxNewWindows = 2 * SHUNT_MAX_UNCONNECTED;
constexpr int kMaxNewSettings = 80 * SHUNT_MAX_UNCONNECTED;

struct WindowRecord {
  std::array<char, 24> operation;  // padded with zeros
  uint64_t serial;
  uint64_t block_serial;
  uint64_t bytes;  // of the block
  uint64_t hosts;  // the digest of those that it is laid out for
  BlockHandle handle;
  int32_t cluster_axis;
  uint16_t first_setting;
  uint16_t num_settings;

  std::string_view name() const { return operation.data(); }
};

struct Ticket {
  uint64_t magic;
  uint64_t checksum;  // of all that follows
  int32_t version;
  int32_t rank;
  int32_t num_ranks;
  int32_t columns;
  shunt_transport transport;  // as asked for
  shunt_backend backend;
  int32_t sm_count;
  int32_t sm_budget;
  int32_t connects;  // that the rank has completed
  int32_t num_windows;
  int64_t ranks_per_host;  // as asked for
  int64_t exchange_bytes;
  uint64_t process;
  uint64_t mesh_serial;
  Location location;
  nccl::UniqueId nccl_id;  // all zero if the rank offers none
  std::array<WindowRecord, kMaxNewWindows> windows;
  std::array<int64_t, kMaxNewSettings> settings;

  std::span<const int64_t> settings_of(int window) const {
    return std::span(settings).subspan(windows[window].first_setting, windows[window].num_settings);
  }
};
static_assert(sizeof(Ticket) <= SHUNT_TICKET_BYTES && std::has_unique_object_representations_v<Ticket>);

// Stamps the ticket, and writes SHUNT_TICKET_BYTES.
void write_ticket(Ticket& ticket, void* destination);

// For a rank that has no ticket, but whose peers wait for one: read_tickets then refuses on all of them.
void write_refusal(void* destination);

// Refuses whatever write_ticket did not write. Neither side need be aligned.
std::vector<Ticket> read_tickets(const void* source, int count);

}  // namespace shunt
