// Where the ranks' tickets say that they are, and so how they reach each other.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "transport/connect/ticket.h"
#include "transport/hosts.h"

namespace shunt {

// The hosts that the descriptions give, divided further wherever two ranks cannot address each other's memory. Refuses
// if the ranks cannot use the transport that they asked for.
Hosts find_hosts(std::span<const Ticket> tickets);

// Refuses if two ranks that exchange messages, in the mesh or in a new window's group, have no communicator in common.
void check_fit_for_nccl(std::span<const Ticket> tickets, const Hosts& hosts);

// Why `rank` does not reach each rank through peer memory. It is empty for those that it does.
std::vector<std::string> fallback_reasons(std::span<const Ticket> tickets, const Hosts& hosts, int rank);

// The most blocks (on the CPU, threads) that every rank can keep running at the same time as all the others.
int common_budget(std::span<const Ticket> tickets);

bool share_one_gpu(std::span<const Ticket> tickets);

}  // namespace shunt
