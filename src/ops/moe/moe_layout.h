// All that a layer's description decides with no device: its parts, and their places in the workspace.
#pragma once

#include <array>
#include <vector>

#include "ops/moe/combiner.h"
#include "ops/moe/dispatcher.h"
#include "ops/moe/experts.h"
#include "ops/moe/router.h"

namespace shunt {

struct MoeLayout {
  // Replicated ranks send no tokens, but their partial sums add up only if their settings agree. So they make a
  // minimal buffer, for connecting to compare them.
  static constexpr AllToAllSpec kAgreementSpec{DispatchBufferLayout::kAlignment};

  MoeLayout(const shunt_moe_desc& given, const shunt_mesh_desc& mesh);

  bool has_shared() const { return shared.shape().count > 0; }
  bool scatters() const { return desc.token_mode == SHUNT_TOKENS_REPLICATED_SCATTER && ranks.num_ranks > 1; }

  // Neither buffer needs two phases. A rank sends tokens only after every peer has published its results of the last
  // step, and so has read its tokens. It returns results only after every peer has sent tokens, and so has read its
  // results.
  AllToAllSpec token_spec() const { return dispatcher.buffer_spec(/*double_buffered=*/false); }
  AllToAllSpec result_spec() const { return combiner.buffer_spec(/*double_buffered=*/false); }
  // Its `shape` points to `extents`.
  shunt_reduce_scatter_desc scatter_desc() const;

  std::vector<Setting> settings() const;
  shunt_sizes sizes(const shunt_mesh_desc& mesh) const;

  shunt_moe_desc desc;  // with no pointer
  shunt_mesh_desc ranks;
  std::array<int64_t, 2> extents;
  WorkspaceLayout workspace;
  Dispatcher dispatcher;
  Router router;
  Combiner combiner;
  Experts routed;
  Experts shared;  // none on the ranks that leave them to rank 0

  Place<float> route_weights;
  Place<int32_t> offsets;
  Place<uint32_t> tile_counters;
  Place<std::byte> rows;  // the experts' inputs and then, once the first GEMM has read those, their results
  int64_t rows_bytes = 0;
  Place<std::byte> shared_inputs;
  Place<std::byte> shared_results;
  Place<std::byte> partial_output;
};

}  // namespace shunt
