// All that a layer's description decides with no device: its parts, and their places in the workspace.
#pragma once

#include <array>
#include <vector>

#include "core/gemm/tile.h"
#include "ops/moe/combiner.h"
#include "ops/moe/dispatcher.h"
#include "ops/moe/moe_desc.h"
#include "ops/moe/projection.h"
#include "ops/moe/router.h"
#include "ops/moe/shared_experts.h"

namespace shunt {

struct MoeLayout {
  MoeLayout(const shunt_moe_desc& given, const shunt_mesh_desc& mesh);

  bool has_shared() const { return shared.shape().count > 0; }
  bool has_latent() const { return desc.latent != 0; }
  // Whether the shared experts' rows are terms of the routed experts' sum, and whether the same launches can make both.
  bool sums_shared() const { return has_shared() && !has_latent(); }
  bool can_join_shared() const { return sums_shared() && desc.shared_format == desc.format; }
  // Of the ranks' partial sums, only rank 0's holds the terms that belong to no rank.
  bool adds_common_terms() const { return desc.token_mode == SHUNT_TOKENS_SHARDED || ranks.rank == 0; }
  bool scatters_output() const { return desc.token_mode == SHUNT_TOKENS_REPLICATED_SCATTER && ranks.num_ranks > 1; }
  // Whether the ranks reduce-scatter the routed experts' sums. A latent norm needs whole ones.
  bool scatters() const {
    return scatters_output() ||
           (desc.token_mode == SHUNT_TOKENS_REPLICATED && ranks.num_ranks > 1 && desc.has_latent_norm != 0);
  }
  // The tokens whose sums a reduce-scatter leaves here.
  Span own_tokens(int32_t num_tokens) const { return even_part(num_tokens, ranks.num_ranks, ranks.rank); }

  Experts::Configs routed_configs(int64_t num_tokens, const shunt_context_info& device) const;

  ExchangeSpec exchange_spec() const;
  // Its `shape` points to `extents`.
  shunt_reduce_scatter_desc scatter_desc() const;

  std::vector<Setting> settings() const;
  shunt_sizes sizes(const shunt_mesh_desc& mesh) const;

  shunt_moe_desc desc;  // as checked_moe_desc leaves it
  shunt_mesh_desc ranks;
  std::array<int64_t, 2> extents;  // of the routed experts' sums
  WorkspaceLayout workspace;
  Dispatcher dispatcher;
  Router router;
  Combiner combiner;
  Experts routed;
  SharedExperts shared;  // none on the ranks that leave them to rank 0
  Projection latent_in;
  Projection latent_out;

  Place<float> route_weights;
  Place<float> identity_weights;
  Place<float> router_rows;  // the router's input after its norm
  Place<int32_t> offsets;
  Place<GemmSignals> gemm_signals;
  Place<std::byte> rows;  // the experts' inputs and then, once the first GEMM has read those, their results
  int64_t rows_bytes = 0;
  Place<std::byte> shared_results;
  Place<std::byte> sums;  // of the routed experts, unless those are the output
  Place<std::byte>
      latent_rows;  // in BF16: the routed experts' input and then, once they have read it, the norm's output
  Place<std::byte> own_latent_sums;

 private:
  void lay_out_shared(bool is_batch_invariant);
  void lay_out_latent(bool is_batch_invariant);
};

}  // namespace shunt
