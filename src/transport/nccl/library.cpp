#include "transport/nccl/library.h"

#include <dlfcn.h>

#include <cstdlib>
#include <mutex>
#include <vector>

#include "core/base/error.h"
#include "core/base/per_process.h"

namespace shunt::nccl {
namespace {

Library open_library() {
  const char* chosen = std::getenv("SHUNT_NCCL_LIBRARY");  // NOLINT(concurrency-mt-unsafe): Shunt sets no variable
  const char* name = chosen != nullptr && *chosen != '\0' ? chosen : "libnccl.so.2";
  // Never closed: NCCL's threads outlive its communicators.
  void* handle = dlopen(name, RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    fail(SHUNT_ERROR_UNSUPPORTED, "NCCL cannot be opened ({}); set SHUNT_NCCL_LIBRARY to its path",
         static_cast<const char*>(dlerror()));  // NOLINT(concurrency-mt-unsafe): per thread in glibc
  }
  const auto bind = [&]<class Function>(Function*& function, const char* symbol) {
    function = reinterpret_cast<Function*>(dlsym(handle, symbol));
    if (function == nullptr) fail(SHUNT_ERROR_UNSUPPORTED, "{} has no {}; NCCL 2.18 or later is needed", name, symbol);
  };
  Library api{};
  bind(api.error_string, "ncclGetErrorString");
  bind(api.last_error, "ncclGetLastError");
  bind(api.get_unique_id, "ncclGetUniqueId");
  bind(api.init_rank, "ncclCommInitRankConfig");
  bind(api.split, "ncclCommSplit");
  bind(api.count, "ncclCommCount");
  bind(api.user_rank, "ncclCommUserRank");
  bind(api.cuda_device, "ncclCommCuDevice");
  bind(api.async_error, "ncclCommGetAsyncError");
  bind(api.finalize, "ncclCommFinalize");
  bind(api.destroy, "ncclCommDestroy");
  bind(api.abort, "ncclCommAbort");
  bind(api.group_start, "ncclGroupStart");
  bind(api.group_end, "ncclGroupEnd");
  bind(api.send, "ncclSend");
  bind(api.receive, "ncclRecv");
  return api;
}

struct SpareIds {
  std::mutex mutex;
  std::vector<UniqueId> ids;
};

}  // namespace

const Library& library() {
  static const Library api = open_library();
  return api;
}

void check(Result result, const char* call) {
  if (result == Result::kSuccess || result == Result::kInProgress) return;
  fail(SHUNT_ERROR_BACKEND, "{} failed: {}. {}", call, library().error_string(result), library().last_error(nullptr));
}

UniqueId take_unique_id() {
  SpareIds& spare = PerProcess<SpareIds>::get();
  const std::scoped_lock lock(spare.mutex);
  UniqueId id{};
  if (spare.ids.empty()) {
    check(library().get_unique_id(&id), "ncclGetUniqueId");
  } else {
    id = spare.ids.back();
    spare.ids.pop_back();
  }
  return id;
}

void give_back(const UniqueId& id) {
  SpareIds& spare = PerProcess<SpareIds>::get();
  const std::scoped_lock lock(spare.mutex);
  spare.ids.push_back(id);
}

}  // namespace shunt::nccl
