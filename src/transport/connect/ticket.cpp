#include "transport/connect/ticket.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "core/base/error.h"
#include "transport/connect/identity.h"

namespace shunt {
namespace {

constexpr uint64_t kMagic = 0x544b54544e554853;  // "SHUNTTKT"
constexpr uint64_t kRefusal = ~kMagic;

uint64_t checksum_of(const Ticket& ticket) {
  constexpr size_t kFirst = offsetof(Ticket, version);
  return digest(reinterpret_cast<const std::byte*>(&ticket) + kFirst, sizeof ticket - kFirst);
}

bool is_well_formed(const Ticket& ticket) {
  if (ticket.num_windows < 0 || ticket.num_windows > kMaxNewWindows || ticket.sm_budget < 1) return false;
  if (ticket.ranks_per_host < 0 || ticket.ranks_per_host > SHUNT_MAX_RANKS) return false;
  return std::ranges::all_of(std::span(ticket.windows).first(ticket.num_windows), [](const WindowRecord& window) {
    return window.operation.back() == '\0' && window.first_setting + window.num_settings <= kMaxNewSettings;
  });
}

}  // namespace

void write_ticket(Ticket& ticket, void* destination) {
  ticket.magic = kMagic;
  ticket.version = SHUNT_VERSION;
  ticket.checksum = checksum_of(ticket);
  std::memset(destination, 0, SHUNT_TICKET_BYTES);
  std::memcpy(destination, &ticket, sizeof ticket);
}

void write_refusal(void* destination) {
  std::memset(destination, 0, SHUNT_TICKET_BYTES);
  std::memcpy(destination, &kRefusal, sizeof kRefusal);
}

std::vector<Ticket> read_tickets(const void* source, int count) {
  std::vector<Ticket> tickets(count);
  for (int at = 0; at < count; ++at) {
    Ticket& ticket = tickets[at];
    std::memcpy(&ticket, static_cast<const std::byte*>(source) + size_t{SHUNT_TICKET_BYTES} * at, sizeof ticket);
    if (ticket.magic == kRefusal) {
      fail(SHUNT_ERROR_MISMATCH, "rank {} cannot connect, most likely because its mesh is finished", at);
    }
    require(ticket.magic == kMagic, "tickets[{}] was not written by shunt_mesh_export", at);
    if (ticket.version != SHUNT_VERSION) {
      fail(SHUNT_ERROR_MISMATCH, "the library's version is {} here and {} in tickets[{}]", SHUNT_VERSION,
           ticket.version, at);
    }
    require(ticket.checksum == checksum_of(ticket) && is_well_formed(ticket), "tickets[{}] is damaged", at);
  }
  return tickets;
}

}  // namespace shunt
