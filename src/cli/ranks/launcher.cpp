#include "ranks/launcher.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <string_view>

#include "capi.h"
#include "support/errors.h"

namespace shunt::cli {
namespace {

struct Launcher {
  const char* rank;
  const char* size;
  std::array<const char*, 2> local_rank;
  std::array<const char*, 3> job;
};

// The innermost launcher comes first: srun may start mpirun's daemons, and either may start torchrun.
constexpr std::array<Launcher, 5> kLaunchers = {{
    // Each host counts torchrun's restarts for itself, so that count cannot be part of the job's name.
    {"RANK", "WORLD_SIZE", {"LOCAL_RANK"}, {"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID"}},
    {"OMPI_COMM_WORLD_RANK",
     "OMPI_COMM_WORLD_SIZE",
     {"OMPI_COMM_WORLD_LOCAL_RANK"},
     {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_precondition_transports"}},
    {"PMI_RANK", "PMI_SIZE", {"MPI_LOCALRANKID", "SLURM_LOCALID"}, {"PMI_KVSNAME", "PMI_JOBID"}},  // or srun --mpi=pmi2
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", {"SLURM_LOCALID"}, {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
    {"SLURM_PROCID", "SLURM_NTASKS", {"SLURM_LOCALID"}, {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
}};

std::string_view variable(const char* name) {
  const char* value = name != nullptr ? std::getenv(name) : nullptr;
  return value != nullptr ? value : "";
}

int number(const char* name, int low, int high) {
  const std::string_view digits = variable(name);
  int value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error != std::errc() || end != digits.data() + digits.size() || value < low || value > high) {
    fail<UsageError>("the environment variable {} is {}; it must be from {} to {}", name, digits, low, high);
  }
  return value;
}

// sbatch gives its script the variables of rank 0, though it starts no other rank.
bool is_batch_script(const Launcher& launcher) {
  return std::string_view(launcher.size) == "SLURM_NTASKS" && variable("ENVIRONMENT") == "BATCH" &&
         variable("SLURM_STEP_ID").empty();
}

std::string job_of(const Launcher& launcher) {
  std::string job(variable("SHUNT_JOB_ID"));
  if (!job.empty()) return job;
  for (const char* name : launcher.job) {
    if (!variable(name).empty()) job += text("{}={} ", name, variable(name));
  }
  // MPICH's mpirun names no job, but on one host all ranks are children of one proxy.
  if (job.empty() && variable("MPI_LOCALNRANKS") == variable(launcher.size)) return std::to_string(::getppid());
  return job;
}

}  // namespace

std::optional<Launch> find_launch() {
  for (const Launcher& launcher : kLaunchers) {
    if (variable(launcher.rank).empty() || variable(launcher.size).empty() || is_batch_script(launcher)) continue;
    const int num_ranks = number(launcher.size, 1, SHUNT_MAX_RANKS);
    if (num_ranks == 1) return std::nullopt;
    const int rank = number(launcher.rank, 0, num_ranks - 1);
    const auto* local =
        std::ranges::find_if(launcher.local_rank, [](const char* name) { return !variable(name).empty(); });
    const int local_rank = local != launcher.local_rank.end() ? number(*local, 0, num_ranks - 1) : rank;
    return Launch{rank, num_ranks, local_rank, job_of(launcher), launcher.size};
  }
  return std::nullopt;
}

}  // namespace shunt::cli
