#include "support/ranks.h"

#include <algorithm>
#include <chrono>
#include <thread>
#include <vector>

#include "support/backend.h"
#include "support/environment.h"

namespace shunt::test {
namespace {

constexpr int64_t kCudaTimeoutMs = 3000;
constexpr int64_t kCpuTimeoutMs = 20000;  // its ranks may have to share busy cores

// Whether the GPUs are like GPU 0, and all map each other's memory.
bool are_peers(const std::vector<int>& gpus) {
  std::vector<Context> contexts;
  std::vector<Mesh> meshes;
  std::vector<shunt_mesh*> handles;
  for (const int gpu : gpus) {
    shunt_context_desc desc = context_desc(SHUNT_BACKEND_CUDA);
    desc.device = gpu;
    shunt_context* context = nullptr;
    if (shunt_context_create(&desc, &context) != SHUNT_OK) return false;
    contexts.emplace_back(context);
    auto info = sized<shunt_context_info>();
    REQUIRE_OK(shunt_context_get_info(context, &info));
    if (info.sm_count != gpu_sm_count()) return false;
    const auto mesh = sized<shunt_mesh_desc>({.rank = static_cast<int32_t>(handles.size()),
                                              .num_ranks = static_cast<int32_t>(gpus.size()),
                                              .transport = SHUNT_TRANSPORT_PEER});
    REQUIRE_OK(shunt_mesh_create(context, &mesh, &handles.emplace_back()));
    meshes.emplace_back(handles.back());
  }
  return shunt_mesh_connect_local(handles.data(), static_cast<int32_t>(handles.size())) == SHUNT_OK;
}

// GPU 0 and its peers.
const std::vector<int>& test_gpus() {
  static const std::vector<int> gpus = [] {
    int32_t count = 0;
    REQUIRE_OK(shunt_device_count(&count));
    std::vector<int> found = {0};
    for (int gpu = 1; gpu < count; ++gpu) {
      found.push_back(gpu);
      if (!are_peers(found)) found.pop_back();
    }
    return found;
  }();
  return gpus;
}

// A rank that has a GPU to itself gets all of it, and so launches its kernels early.
shunt_context_desc place_rank(shunt_backend backend, int index, int ranks, const RankOptions& options) {
  shunt_context_desc desc = context_desc(backend, options.is_portable || runs_portable());
  if (ranks > 1 && backend == SHUNT_BACKEND_CUDA) {
    const int gpus = options.on_one_gpu ? 1 : static_cast<int>(test_gpus().size());
    const int sharers = (ranks + gpus - 1) / gpus;
    if (gpus > 1) desc.device = test_gpus()[index % gpus];
    if (sharers > 1 && !options.takes_turns) desc.sm_budget = gpu_sm_count() / sharers / 2 * 2;
  }
  if (ranks > 1 && backend == SHUNT_BACKEND_CPU) desc.cpu_threads = ranks > 3 ? 1 : 2;
  return desc;
}

int32_t host_size(int index, const std::vector<int>& hosts) {
  for (const int size : hosts) {
    if (index < size) return size;
    index -= size;
  }
  return 0;
}

}  // namespace

Rank::Rank(shunt_backend backend, int index, int count, const RankOptions& options)
    : backend_(backend), index_(index), count_(count) {
  const shunt_context_desc desc = place_rank(backend, index, count, options);
  shunt_context* context = nullptr;
  REQUIRE_OK(shunt_context_create(&desc, &context));
  context_.reset(context);
  if (count > 1 || options.mesh_for_one) {
    const int64_t usual_timeout = (backend == SHUNT_BACKEND_CUDA ? kCudaTimeoutMs : kCpuTimeoutMs) * slowdown();
    const auto mesh_desc =
        sized<shunt_mesh_desc>({.timeout_ms = options.timeout_ms > 0 ? options.timeout_ms : usual_timeout,
                                .rank = index,
                                .num_ranks = count,
                                .columns = options.columns,
                                .transport = options.transport,
                                .exchange_bytes = options.exchange_bytes,
                                .ranks_per_host = host_size(index, options.hosts)});
    shunt_mesh* mesh = nullptr;
    REQUIRE_OK(shunt_mesh_create(context, &mesh_desc, &mesh));
    mesh_.reset(mesh);
  }
  REQUIRE_OK(shunt_stream_create(context, &stream_));
}

Rank::~Rank() { shunt_stream_destroy(context(), stream_); }

shunt_peer_info Rank::peer(int other) const {
  auto info = sized<shunt_peer_info>();
  REQUIRE_OK(shunt_mesh_get_peer(mesh(), other, &info));
  return info;
}

int Rank::host_of(int other) const {
  auto desc = sized<shunt_mesh_desc>();
  if (mesh() != nullptr) REQUIRE_OK(shunt_mesh_get_desc(mesh(), &desc));
  return desc.transport == SHUNT_TRANSPORT_NCCL ? peer(other).host : 0;
}

void Rank::synchronize() const { REQUIRE_OK(shunt_stream_synchronize(context(), stream_)); }

void Rank::delay(int64_t microseconds) const {
  const auto sleep = [](void* duration) {
    std::this_thread::sleep_for(std::chrono::microseconds(reinterpret_cast<intptr_t>(duration)));
  };
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the duration travels as the pointer, so nothing has to outlive the call
  REQUIRE_OK(shunt_stream_call_host(context(), sleep, reinterpret_cast<void*>(microseconds), stream_));
}

void Rank::copy(void* destination, const void* source, size_t bytes) const {
  if (bytes > 0) REQUIRE_OK(shunt_memory_copy(context(), destination, source, bytes, stream_));
}

void Rank::launch(const Graph& graph) const { REQUIRE_OK(shunt_graph_launch(graph.get(), stream_)); }

Graph Rank::capture(const std::function<void()>& queue) const {
  REQUIRE_OK(shunt_graph_begin_capture(context(), stream_));
  shunt_graph* graph = nullptr;
  try {
    queue();
  } catch (...) {
    if (shunt_graph_end_capture(context(), stream_, &graph) == SHUNT_OK) shunt_graph_destroy(graph);
    throw;
  }
  REQUIRE_OK(shunt_graph_end_capture(context(), stream_, &graph));
  return Graph(graph);
}

Ranks::Ranks(shunt_backend backend, int count, const RankOptions& options) {
  for (int index = 0; index < count; ++index) ranks_.emplace_back(backend, index, count, options);
}

shunt_status Ranks::try_connect() const {
  if (ranks_[0].mesh() == nullptr) return SHUNT_OK;
  std::vector<shunt_mesh*> meshes;
  meshes.reserve(ranks_.size());
  for (const Rank& rank : ranks_) meshes.push_back(rank.mesh());
  return shunt_mesh_connect_local(meshes.data(), size());
}

void Ranks::synchronize() const {
  for (const Rank& rank : ranks_) rank.synchronize();
}

Plan::~Plan() {
  shunt_stream_synchronize(rank_.context(), rank_.stream());
  shunt_plan_destroy(plan_);
}

shunt_sizes Plan::sizes() const {
  auto sizes = sized<shunt_sizes>();
  REQUIRE_OK(shunt_plan_get_sizes(plan_, &sizes));
  return sizes;
}

shunt_status Plan::finish() const {
  rank_.synchronize();
  return shunt_plan_poll(plan_);
}

void on_threads(int count, const std::function<void(int)>& body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int index = 0; index < count; ++index) {
    threads.emplace_back([&body, index] {
      try {
        body(index);
      } catch (const std::exception& error) {
        ADD_FAILURE() << "thread " << index << ": " << error.what();
      }
    });
  }
}

}  // namespace shunt::test
