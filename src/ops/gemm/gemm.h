// The grouped GEMM as a plan of its own.
#pragma once

#include "core/gemm/params.h"
#include "ops/common/plan.h"
#include "ops/common/workspace.h"
#include "ops/gemm/config.h"

namespace shunt {

class GemmPlan : public Plan {
 public:
  static constexpr const char* kOperation = "gemm";

  static shunt_sizes query_sizes(const shunt_gemm_desc& desc);

  GemmPlan(std::shared_ptr<Device> device, const shunt_gemm_desc& desc);

  shunt_sizes sizes() const override { return {.workspace_bytes = workspace_bytes_}; }
  GemmConfig config(int64_t expected_rows) const;
  void execute(const shunt_gemm_args& args, const Workspace& workspace, Stream stream) const;

 private:
  int64_t total_rows() const;
  void bind_matrices(const shunt_gemm_args& args, GemmParams& params) const;
  void bind_general(const shunt_gemm_args& args, const Workspace& workspace, GemmParams& params) const;

  shunt_gemm_config override_;
  shunt_gemm_desc desc_;  // with no pointer
  size_t workspace_bytes_ = 0;
};

}  // namespace shunt
