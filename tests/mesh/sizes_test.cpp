// The formulas of docs/ranks.md, for DeepSeek-V3 in FP8.
#include <gtest/gtest.h>

#include "support/status.h"

namespace shunt::test {
namespace {

constexpr int64_t kHidden = 7168;
constexpr int64_t kTopK = 8;

int64_t up(int64_t value, int64_t multiple) { return (value + multiple - 1) / multiple * multiple; }

int64_t documented_peer_bytes(int64_t ranks, int64_t tokens, shunt_combine_mode combine, shunt_transport transport) {
  const int64_t message = up(kHidden + 4 * (kHidden / 128), 128);
  const int64_t segment = up(128 + 2 * up(4 * tokens * kTopK, 128) + tokens * message, 128);
  const int64_t results = 2 * tokens * kHidden * (combine == SHUNT_COMBINE_ORDERED ? kTopK : 1);
  const int64_t flags = 2 * (up(4 * ranks, 256) + up(16 * ranks, 256) + 256);
  return flags + (transport == SHUNT_TRANSPORT_NCCL ? 2 * ranks * (segment + results) : ranks * segment + results);
}

TEST(MeshSizes, TheLayersPeerMemoryIsAsDocumented) {
  for (const int32_t ranks : {8, 64, 256}) {
    for (const int64_t tokens : {128, 4096}) {
      for (const shunt_combine_mode combine : {SHUNT_COMBINE_ORDERED, SHUNT_COMBINE_REDUCE}) {
        for (const shunt_transport transport : {SHUNT_TRANSPORT_PEER, SHUNT_TRANSPORT_NCCL}) {
          const auto mesh = sized<shunt_mesh_desc>({.num_ranks = ranks, .transport = transport});
          const auto desc = sized<shunt_moe_desc>({.max_tokens = tokens,
                                                   .hidden = kHidden,
                                                   .intermediate = 2048,
                                                   .num_experts = 256,
                                                   .top_k = kTopK,
                                                   .format = SHUNT_FORMAT_FP8,
                                                   .combine = combine});
          auto sizes = sized<shunt_sizes>();
          REQUIRE_OK(shunt_moe_query_sizes(&desc, &mesh, &sizes));
          EXPECT_EQ(sizes.peer_bytes, documented_peer_bytes(ranks, tokens, combine, transport))
              << ranks << " ranks, " << tokens << " tokens, combine " << combine << ", transport " << transport;
        }
      }
    }
  }
}

}  // namespace
}  // namespace shunt::test
