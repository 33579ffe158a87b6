// Trying bad arguments on an execution. A refused call must write nothing, and a good one must allocate nothing.
#pragma once

#include "arguments/probe.h"
#include "support/allocations.h"
#include "support/compare.h"
#include "support/device_array.h"

namespace shunt::test {

constexpr int64_t kRows = 4;
constexpr int64_t kWidth = 256;
constexpr size_t kArrayBytes = 1 << 16;  // enough for any operand here that is not made to measure

// One execution, whose arguments a test spoils through `probe`.
template <class Args>
class Execution {
 public:
  using Execute = std::function<shunt_status(shunt_plan*, const Args*, void*, size_t, void*)>;

  Execution(const Rank& rank, const Plan& plan, const Args& valid, Execute execute)
      : args(sized(valid)),
        probe([this] { return call(); }),
        rank_(rank),
        owner_(plan),
        execute_(std::move(execute)),
        plan_(plan.get()),
        workspace_bytes_(plan.sizes().workspace_bytes),
        scratch_(rank, workspace_bytes_ + kArrayBytes),
        workspace_(scratch_.data()) {}

  Execution(const Rank& rank, const Plan& plan, const Args& valid,
            shunt_status (*execute)(shunt_plan*, const Args*, void*))
      : Execution(rank, plan, valid, [execute](shunt_plan* on, const Args* with, void*, size_t, void* stream) {
          return execute(on, with, stream);
        }) {}

  shunt_status call() const { return execute_(plan_, given_, workspace_, workspace_bytes_, rank_.stream()); }
  void* workspace() const { return workspace_; }

  // Spoils what all executions share, checks that `output` is still dirty, and then makes good calls.
  void finish(const DeviceArray& output) {
    const Plan route(rank_, shunt_route_plan, sized<shunt_route_desc>({.max_tokens = 1, .num_experts = 1, .top_k = 1}));
    const Plan quantize(rank_, shunt_quantize_plan, sized<shunt_quantize_desc>({.max_rows = 1, .width = 8}));
    probe.refuses("plan", plan_, {nullptr, std::is_same_v<Args, shunt_route_args> ? quantize.get() : route.get()});
    probe.structure("args", given_);
    if (workspace_bytes_ > 0) {
      probe.pointer("workspace", workspace_, 256);
      probe.refuses("workspace_bytes", workspace_bytes_, {0, workspace_bytes_ - 1});
    }
    const Bytes dirty(output.size(), kDirty);
    EXPECT_TRUE(is_equal(output.read(), dirty));

    probe.accepts_other_sizes(given_);
    EXPECT_OK(owner_.finish());
    EXPECT_NE(output.read(), dirty);
    shunt_status status = SHUNT_ERROR_INTERNAL;
    EXPECT_EQ(count_allocations([&] { status = call(); }), 0);
    EXPECT_OK(status);
    EXPECT_OK(owner_.finish());
  }

  Args args;
  const Probe probe;

 private:
  const Rank& rank_;
  const Plan& owner_;
  Execute execute_;
  shunt_plan* plan_;
  const Args* given_ = &args;
  size_t workspace_bytes_;
  DeviceArray scratch_;
  void* workspace_;
};

inline DeviceArray zeros(const Rank& rank) { return {rank, Bytes(kArrayBytes)}; }

struct FormatCase {
  std::string name;
  shunt_format format = SHUNT_FORMAT_BF16;
  shunt_gemm_layout layout = SHUNT_GEMM_LAYOUT_RAGGED;
};

inline std::vector<FormatCase> format_cases() { return for_each_format<FormatCase>({{"operands"}}); }
inline std::vector<FormatCase> activation_format_cases() {
  return for_each_activation_format<FormatCase>({{"operands"}});
}

}  // namespace shunt::test
