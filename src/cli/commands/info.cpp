// `shunt info`: what this machine can run.
#include <algorithm>

#include "commands/commands.h"
#include "ranks/placement.h"
#include "ranks/team.h"
#include "support/errors.h"
#include "support/report.h"

namespace shunt::cli {
namespace {

void add_device(Report& report, const std::string& label, shunt_backend backend, int device) {
  const auto desc = sized<shunt_context_desc>({.backend = backend, .device = device});
  const Context context(shunt_context_create, &desc);
  const auto found = query<shunt_context_info>(shunt_context_get_info, context.get());
  const bool is_cpu = backend == SHUNT_BACKEND_CPU;
  const char* path = kCodePathNames[found.code_path];
  report.say(label,
             text("{}, {} {}, {:.1f} GiB{}", found.name, found.sm_budget, is_cpu ? "threads" : "SMs",
                  static_cast<double>(found.memory_bytes) / (1 << 30), is_cpu ? "" : text(", the {} path", path)));
  Fields row = {{"device", label},
                Field::flag("usable", true),
                {"name", found.name},
                {is_cpu ? "threads" : "sms", found.sm_budget},
                {"memory_bytes", static_cast<int64_t>(found.memory_bytes)}};
  if (!is_cpu) row.emplace_back("code_path", path);
  report.record_row(row);
}

// Creating a mesh that is forced to NCCL loads that library.
std::string describe_nccl(int device) {
  try {
    const Rank rank(on_gpu(device), sized<shunt_mesh_desc>({.num_ranks = 2, .transport = SHUNT_TRANSPORT_NCCL}));
    return "available";
  } catch (const std::runtime_error& error) {
    return text("not available: {}", error.what());
  }
}

// Connects one rank on each GPU, to see which transport AUTO takes between them.
std::string describe_peers(int num_gpus) {
  try {
    Team team({.backend = SHUNT_BACKEND_CUDA}, num_gpus, std::nullopt);
    team.connect();
    const std::string reason = team.why_nccl();
    return reason.empty() ? "the GPUs map each other's memory" : "the GPUs use NCCL: " + reason;
  } catch (const std::runtime_error& error) {
    return text("the GPUs cannot connect: {}", error.what());
  }
}

}  // namespace

void info(const Options& options) {
  if (!options.folder.empty()) return model_info(options);
  Report report(true, options.json);
  const auto add = [&](const char* name, const std::string& words) {
    report.say(name, words);
    report.record({{name, words}});
  };
  add("shunt", library_version());
  add_device(report, "cpu", SHUNT_BACKEND_CPU, 0);

  const int count = count_gpus();
  std::vector<int> usable;
  bool any_failed = false;
  for (int device = 0; device < std::max(count, 1); ++device) {
    const GpuTrial trial = try_gpu(device);
    const std::string label = count > 0 ? text("cuda {}", device) : "cuda";
    any_failed |= trial.has_failed;
    if (trial.is_usable()) {
      usable.push_back(device);
      add_device(report, label, SHUNT_BACKEND_CUDA, device);
    } else {
      report.say(label, (count > 0 || trial.has_failed ? "not usable: " : "not available: ") + trial.reason);
      report.record_row({{"device", label}, Field::flag("usable", false), {"reason", trial.reason}});
    }
  }
  const auto num_usable = static_cast<int>(usable.size());
  if (num_usable > 0) add("nccl", describe_nccl(usable[0]));
  if (num_usable > 1) add("peers", describe_peers(num_usable));

  if (num_usable == 0 && any_failed) {
    report.say("default", "none, until a GPU is usable; --backend cpu runs without");
    report.record({{"default_backend", "none"}});
  } else {
    const char* backend = num_usable > 0 ? "cuda" : "cpu";
    const int max_ranks = num_usable > 0 ? num_usable * SHUNT_MAX_RANKS_PER_GPU : SHUNT_MAX_RANKS;
    report.say("default", text("the {} backend, with up to {} ranks in one process", backend, max_ranks));
    report.record({{"default_backend", backend}, {"max_ranks", max_ranks}});
  }
  report.save();
}

}  // namespace shunt::cli
