// What follows from the ranks' tickets. Every rank reads the same tickets, so all reach the same result with no
// further communication.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "capi.h"
#include "transport/connect/plan_settings.h"
#include "transport/connect/ticket.h"

namespace shunt {

// Tickets that have passed the checks below, and what the ranks settle by them at their first connect.
struct Agreement {
  std::vector<Ticket> tickets;
  shunt_transport transport = SHUNT_TRANSPORT_AUTO;
  int budget = 0;
  bool is_on_one_gpu = false;
};

// Refuses tickets that are out of order, or whose meshes differ.
void check_same_mesh(std::span<const Ticket> tickets);

// Refuses unless the ranks bring the same windows. `own` are this rank's, and lend the settings their names.
void check_same_windows(std::span<const Ticket> tickets, std::span<const PlanSettings* const> own);

// PEER or NCCL; refuses if the ranks cannot use what they asked for.
shunt_transport choose_transport(std::span<const Ticket> tickets);

// For a mesh on which AUTO took NCCL: why `rank` does not reach each rank through peer memory.
std::vector<std::string> fallback_reasons(std::span<const Ticket> tickets, int rank);

// The most blocks (on the CPU, threads) that every rank can keep running at the same time as all the others.
int common_budget(std::span<const Ticket> tickets);

bool share_one_gpu(std::span<const Ticket> tickets);

}  // namespace shunt
