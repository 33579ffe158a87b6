// Sums a group's tensors, and leaves each rank its part.
#pragma once

#include <memory>

#include "capi.h"
#include "core/collectives/reduce_scatter.h"
#include "ops/collectives/links.h"
#include "ops/collectives/shape.h"
#include "ops/common/plan.h"

namespace shunt {

// A caller's input that lies in a buffer lies at the same offset on every rank. A plan's own may lie there by chance.
enum class InputOwner : uint8_t { kCaller, kPlan };

// Queues a reduce-scatter of checked tensors through links whose spec `sums`.
void queue_reduce_scatter(const Links& links, const Parts& parts, const void* input, InputOwner owner, void* output,
                          Stream stream);

class ReduceScatterPlan : public Plan {
 public:
  static constexpr const char* kOperation = "reduce_scatter";

  static shunt_sizes query_sizes(const shunt_reduce_scatter_desc& desc, const shunt_mesh_desc& mesh);

  ReduceScatterPlan(const std::shared_ptr<Device>& device, std::shared_ptr<Mesh> mesh,
                    const shunt_reduce_scatter_desc& desc);

  shunt_sizes sizes() const override { return links_.sizes(); }
  void execute(const shunt_reduce_scatter_args& args, Stream stream, InputOwner owner = InputOwner::kCaller) const;

 private:
  // A checked description.
  struct Problem {
    static constexpr int kFlat = -1;

    Problem(const shunt_reduce_scatter_desc& desc, const shunt_mesh_desc& mesh);
    Parts parts(const Shape& of, const char* name) const;
    LinkSpec link_spec() const;
    PlanSettings settings() const;

    Shape shape;
    int dim = kFlat;
    int64_t granularity = 1;
    shunt_dtype dtype;
    shunt_cluster_axis cluster_axis;
    int group_size = 1;
  };

  Problem problem_;
  Links links_;
};

}  // namespace shunt
