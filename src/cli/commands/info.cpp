#include <cstdio>

#include "commands/commands.h"
#include "ranks/placement.h"
#include "support/errors.h"
#include "support/library.h"

namespace shunt::cli {
namespace {

void print(const std::string& label, const std::string& value) { std::puts(text("{:9}{}", label, value).c_str()); }

std::string describe_device(shunt_backend backend, int device) {
  const auto desc = sized<shunt_context_desc>({.backend = backend, .device = device});
  const Context context(shunt_context_create, &desc);
  const auto found = query<shunt_context_info>(shunt_context_get_info, context.get());
  return text("{}, {} {}, {:.1f} GiB", found.name, found.sm_budget, backend == SHUNT_BACKEND_CPU ? "threads" : "SMs",
              static_cast<double>(found.memory_bytes) / (1 << 30));
}

// A mesh that is forced to NCCL opens it.
std::string describe_nccl(int device) {
  const auto context_desc = sized<shunt_context_desc>({.backend = SHUNT_BACKEND_CUDA, .device = device});
  const auto mesh_desc = sized<shunt_mesh_desc>({.num_ranks = 2, .transport = SHUNT_TRANSPORT_NCCL});
  try {
    const Context context(shunt_context_create, &context_desc);
    const Mesh mesh(shunt_mesh_create, context.get(), &mesh_desc);
    return "available";
  } catch (const std::runtime_error& error) {
    return text("not available: {}", error.what());
  }
}

}  // namespace

void info(const Options& /*options*/) {
  print("shunt", library_version());
  print("cpu", describe_device(SHUNT_BACKEND_CPU, 0));

  int32_t count = 0;
  check(shunt_device_count(&count));
  if (count == 0) print("cuda", "not available: " + try_cuda(0).message);
  std::vector<int> usable;
  bool any_failed = false;
  for (int device = 0; device < count; ++device) {
    const CudaTrial trial = try_cuda(device);
    any_failed |= trial.has_failed();
    if (trial.status == SHUNT_OK) usable.push_back(device);
    print(text("cuda {}", device),
          trial.status == SHUNT_OK ? describe_device(SHUNT_BACKEND_CUDA, device) : "not usable: " + trial.message);
  }
  if (!usable.empty()) print("nccl", describe_nccl(usable[0]));
  if (usable.empty() && any_failed) return print("default", "none, until a GPU is usable; --backend cpu runs without");
  print("default", text("the {} backend, with up to {} ranks in one process", usable.empty() ? "cpu" : "cuda",
                        usable.empty() ? SHUNT_MAX_RANKS : usable.size() * SHUNT_MAX_RANKS_PER_GPU));
}

}  // namespace shunt::cli
