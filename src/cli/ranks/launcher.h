// What mpirun, srun and torchrun tell a process through its environment.
#pragma once

#include <optional>
#include <string>

namespace shunt::cli {

struct Launch {
  int rank = 0;
  int num_ranks = 1;
  int local_rank = 0;  // among the processes of this host
  std::string job;     // the same in all processes of a job, and different between jobs that run at once
  std::string size_variable;
};

// Returns nothing unless this process is one of several.
std::optional<Launch> find_launch();

}  // namespace shunt::cli
