// All that a layer's description decides with no device: its parts, and their places in the workspace.
#pragma once

#include <array>
#include <vector>

#include "ops/moe/dispatcher.h"
#include "ops/moe/experts.h"
#include "ops/moe/router.h"

namespace shunt {

struct MoeLayout {
  // Replicated ranks send no tokens, but their partial sums add up only if a post has compared their settings.
  static constexpr AllToAllSpec kAgreementSpec{DispatchBufferLayout::kAlignment};

  MoeLayout(const shunt_moe_desc& given, const shunt_mesh_desc& mesh);

  bool reduces() const { return desc.combine == SHUNT_COMBINE_REDUCE; }
  bool has_shared() const { return shared.shape().count > 0; }
  bool scatters() const { return desc.token_mode == SHUNT_TOKENS_REPLICATED_SCATTER && ranks.num_ranks > 1; }

  // The type of the rows that the second GEMM writes.
  shunt_dtype result_dtype(int32_t split_k) const;
  // The most parts into which a batch of `rows` can split the second GEMM's K.
  int32_t max_split_k(int64_t rows) const;

  // What comes back to a rank: a row for each choice or, reducing, for each token.
  int64_t returned_token_bytes() const;
  AllToAllSpec return_spec() const;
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
  Experts routed;
  Experts shared;  // none on the ranks that leave them to rank 0

  Place<float> route_weights;
  Place<int32_t> offsets;
  Place<uint32_t> tile_counters;
  Place<std::byte*> row_addresses;
  Place<float> row_weights;
  Place<std::byte> rows;  // the experts' inputs and then, once the first GEMM has read those, their results
  int64_t rows_bytes = 0;
  Place<std::byte> shared_inputs;
  Place<std::byte> shared_results;
  Place<std::byte> partial_output;
};

}  // namespace shunt
