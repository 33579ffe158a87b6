// The memory that docs/ranks.md gives for DeepSeek-V3 in FP8.
#include <gtest/gtest.h>

#include "moe/fixture.h"
#include "support/backend.h"
#include "support/status.h"

namespace shunt::test {
namespace {

constexpr int64_t kHidden = 7168;
constexpr int64_t kTopK = 8;

int64_t up(int64_t value, int64_t multiple) { return (value + multiple - 1) / multiple * multiple; }

size_t peer_bytes(const shunt_moe_desc& desc, const shunt_mesh_desc& mesh) {
  const shunt_mesh_desc ranks = sized(mesh);
  auto sizes = sized<shunt_sizes>();
  REQUIRE_OK(shunt_moe_query_sizes(&desc, &ranks, &sizes));
  return sizes.peer_bytes;
}

shunt_moe_desc deepseek(int64_t tokens, shunt_combine_mode combine) {
  return sized<shunt_moe_desc>({.max_tokens = tokens,
                                .hidden = kHidden,
                                .intermediate = 2048,
                                .num_experts = 256,
                                .top_k = kTopK,
                                .format = SHUNT_FORMAT_FP8,
                                .combine = combine});
}

TEST(MeshSizes, OnOneHostAreAsDocumented) {
  for (const int32_t ranks : {8, 64, 256}) {
    for (const int64_t tokens : {128, 4096}) {
      for (const shunt_combine_mode combine : {SHUNT_COMBINE_ORDERED, SHUNT_COMBINE_REDUCE}) {
        const int64_t message = up(kHidden + 4 * (kHidden / 128), 128);
        const int64_t segment = 128 + 2 * up(4 * tokens * kTopK, 128) + tokens * message;
        const int64_t results = 2 * tokens * kHidden * (combine == SHUNT_COMBINE_ORDERED ? kTopK : 1);
        const int64_t flags = up(int64_t{4} * ranks, 256) + 256 + up(int64_t{24} * ranks, 256);
        EXPECT_EQ(peer_bytes(deepseek(tokens, combine), {.num_ranks = ranks}), flags + ranks * segment + results)
            << ranks << " ranks, " << tokens << " tokens, combine " << combine;
      }
    }
  }
}

// Rounds are whole multiples of 16 tokens, which on 256 lone ranks may add 0.8 GB.
TEST(MeshSizes, AcrossHostsStayNearTheBudget) {
  for (const shunt_combine_mode combine : {SHUNT_COMBINE_ORDERED, SHUNT_COMBINE_REDUCE}) {
    const shunt_moe_desc desc = deepseek(4096, combine);
    EXPECT_LE(peer_bytes(desc, {.num_ranks = 64, .ranks_per_host = 8}), 2.2e9);
    EXPECT_LE(peer_bytes(desc, {.num_ranks = 256, .ranks_per_host = 8}), 2.3e9);
    EXPECT_LE(peer_bytes(desc, {.num_ranks = 64, .ranks_per_host = 1}), 2.4e9);
    EXPECT_LE(peer_bytes(desc, {.num_ranks = 256, .ranks_per_host = 1}), 3e9);
    EXPECT_EQ(peer_bytes(desc, {.num_ranks = 64, .transport = SHUNT_TRANSPORT_NCCL}),
              peer_bytes(desc, {.num_ranks = 64, .ranks_per_host = 1}));
    EXPECT_LE(peer_bytes(desc, {.num_ranks = 64, .exchange_bytes = 500'000'000, .ranks_per_host = 8}), 5.3e8);
    EXPECT_GE(peer_bytes(desc, {.num_ranks = 64, .exchange_bytes = INT64_MAX, .ranks_per_host = 8}), 3.8e9);
  }
}

CPU_TEST(MeshSizes, OfAPlanAreThoseOfTheQuery) {
  const Model model = fixture_model();
  const Layer layer(backend, 6, model, {.hosts = {2, 2, 2}});
  EXPECT_EQ(layer[3].plan().sizes().peer_bytes, peer_bytes(sized(model.desc), {.num_ranks = 6, .ranks_per_host = 2}));
}

}  // namespace
}  // namespace shunt::test
