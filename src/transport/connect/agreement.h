// What follows from the ranks' tickets. Every rank reads the same tickets, so all reach the same result with no
// further communication.
#pragma once

#include <span>
#include <vector>

#include "capi.h"
#include "transport/connect/plan_settings.h"
#include "transport/connect/ticket.h"
#include "transport/hosts.h"

namespace shunt {

// Tickets that have passed the checks below, and what the ranks settle by them at their first connect.
struct Agreement {
  std::vector<Ticket> tickets;
  Hosts hosts;
  int budget = 0;
  bool is_on_one_gpu = false;
};

// Refuses tickets that are out of order, or whose meshes differ.
void check_same_mesh(std::span<const Ticket> tickets);

// Refuses unless the ranks bring the same windows. `own` are this rank's, and lend the settings their names.
void check_same_windows(std::span<const Ticket> tickets, std::span<const PlanSettings* const> own, const Hosts& hosts);

}  // namespace shunt
