// What every `_execute` entry point does.
#pragma once

#include "api/guard.h"
#include "api/handles.h"

namespace shunt::api {

// An NVTX range, for profilers. With none attached it costs two calls that return at once.
class Range {
 public:
  explicit Range(const char* name) noexcept;
  ~Range();
  Range(const Range&) = delete;
  Range& operator=(const Range&) = delete;
};

template <class Kind, class Args, class... Rest>
shunt_status execute(shunt_plan* plan, const Args* args, Rest... rest) noexcept {
  const Range range(Kind::kOperation);
  return guarded([&] { plan_as<Kind>(plan).execute(read_struct(args, "args"), rest...); });
}

}  // namespace shunt::api
