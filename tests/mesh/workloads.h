// What the tests of every transport run.
#pragma once

#include <vector>

#include "collectives/trial.h"

namespace shunt::test {

// Each path of each collective, and each mode of the MoE layer, for an even number of ranks in two columns.
std::vector<TrialCase> every_operation(int num_ranks);

// One small case for each way in which a rank waits for its peers.
std::vector<TrialCase> every_kind_of_wait();

// The fixture's layer.
TrialCase moe_trial(shunt_combine_mode combine = SHUNT_COMBINE_ORDERED,
                    shunt_token_mode token_mode = SHUNT_TOKENS_SHARDED, int64_t max_tokens = 0);

// Checks that a dead or absent peer has finished the trial's mesh, and that the rank's stream still works.
void expect_finished(const Rank& rank, const Trial& trial, shunt_status status, std::string_view fragment);

}  // namespace shunt::test
