// A GEMM whose tiles are added straight into the memory of the ranks that own their rows.
#pragma once

#include <memory>

#include "capi.h"
#include "core/gemm/params.h"
#include "ops/collectives/links.h"
#include "ops/common/plan.h"

namespace shunt {

class GemmReduceScatterPlan : public Plan {
 public:
  static constexpr const char* kOperation = "gemm_reduce_scatter";

  static shunt_sizes query_sizes(const shunt_gemm_reduce_scatter_desc& desc, const shunt_mesh_desc& mesh);

  GemmReduceScatterPlan(const std::shared_ptr<Device>& device, std::shared_ptr<Mesh> mesh,
                        const shunt_gemm_reduce_scatter_desc& desc);

  shunt_sizes sizes() const override { return links_.sizes(); }
  void execute(const shunt_gemm_reduce_scatter_args& args, Stream stream) const;

 private:
  GemmParams bind(const shunt_gemm_reduce_scatter_args& args, int parts) const;
  void queue_fused(GemmParams gemm, const GroupWindows& windows, Stream stream) const;

  shunt_gemm_config override_;
  shunt_gemm_reduce_scatter_desc desc_;
  Links links_;
};

}  // namespace shunt
