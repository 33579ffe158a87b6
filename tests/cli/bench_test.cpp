// The benchmarks. Each checks its own result, so exiting with 0 says that it was right.
#include "cli/tool.h"
#include "support/backend.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

const std::string kSmall = " --hidden 256 --experts 6 --top-k 2";
const std::string kMoe = "moe --intermediate 160 --tokens 1 21" + kSmall;

struct Bench {
  std::string name;
  std::string line;
  size_t rows;
  std::string saved;  // in the JSON
};

std::vector<Bench> benches() {
  return {
      {"moe_fp8", kMoe + " --format fp8 --ranks 3 --shared-intermediate 64 --role-split off", 2, R"("format": "fp8")"},
      {"moe_mxfp8", kMoe + " --format mxfp8 --activation geglu --dtype f16", 2, R"("activation": "geglu")"},
      {"moe_nvfp4", kMoe + " --format nvfp4 --activation geglu-tanh --activation-limit 1 --dtype f32", 2,
       R"("dtype": "f32")"},
      {"moe_gpt_oss", kMoe + " --model gpt-oss-120b --combine reduce --ranks 8", 2, R"("format": "mxfp4")"},
      {"moe_replicated", kMoe + " --format bf16 --token-mode replicated --ranks 2 --replicas 2", 2, R"("replicas": 2)"},
      {"gemm_of_a_layer", "gemm --intermediate 160 --tokens 1 21 --format mxfp4 --ranks 2" + kSmall, 4,
       R"("gemm": "down")"},
      {"gemm_masked", "gemm --shape 37x136x272 --groups 3 --layout masked --dtype f32 --tile-m 32", 1,
       R"("rows": 111)"},
      {"gemm_settings", "gemm --shape 8x8x16 --tile-m 32 --seed 5", 1, R"("tile_m": 32, "seed": "5")"},
      {"dispatch", "dispatch --tokens 1 50 --ranks 3 --format fp8" + kSmall, 2, R"("calls": "whole")"},
      {"dispatch_mxfp8", "dispatch --tokens 9 --ranks 2 --format mxfp8 --dtype f16" + kSmall, 1,
       R"("format": "mxfp8")"},
      {"dispatch_nvfp4", "dispatch --tokens 9 --ranks 2 --format nvfp4 --dtype f32" + kSmall, 1,
       R"("format": "nvfp4")"},
      {"dispatch_halves", "dispatch --shape 9x2048 --mesh 2x2 --format mxfp4 --halves --role-split on", 1,
       R"("role_split": "on")"},
      {"reduce_scatter_flat", "reduce-scatter --shape 8219 --ranks 3 --dtype f16", 1, R"("dim": "flat")"},
      {"reduce_scatter_inner", "reduce-scatter --shape 3x7x5 --dim -2 --mesh 2x4 --cluster-axis 1 --staged", 1,
       R"("tensors": "staged")"},
      {"reduce_scatter_idle_ranks", "reduce-scatter --shape 2x64 --dim 0 --ranks 4 --transport peer", 1,
       R"("transport": "peer")"},
      {"all_gather_ring",
       "all-gather --shape 2x33x9 --dim -1 --ranks 4 --topology ring --num-links 2 --num-workers 1 "
       "--num-buffers-per-channel 3 --staged",
       1, R"("topology": "ring", "num_links": 2, "num_workers": 1, "num_buffers_per_channel": 3)"},
      {"all_gather_columns", "all-gather --shape 4x256 --mesh 2x3 --cluster-axis 0 --dtype f32 --memory pinned-host", 1,
       R"("mesh": "2x3")"},
      {"all_gather_alone", "all-gather --shape 100 --ranks 1", 1, R"("bytes_per_rank": 200)"},
      {"all_reduce", "all-reduce --shape 9x913 --mesh 2x3 --cluster-axis 1 --dtype f16 --staged", 1,
       R"("benchmark": "all-reduce")"},
      {"fused", "gemm-reduce-scatter --shape 70x136x256 --ranks 3", 1, R"("unfused_us": )"},
      {"fused_rows",
       "gemm-reduce-scatter --shape 1x64x64 --mesh 2x2 --cluster-axis 1 --format bf16 --dtype f32 --staged", 1,
       R"("speedup": )"},
  };
}

EXEMPT_TEST(Tool, Benchmarks, kThreadSanitizer);  // it repeats each operation many times
BACKEND_CASES(Tool, Benchmarks, benches()) {
  const Folder folder;
  ASSERT_TRUE(succeeded(run_tool(on(backend, words("bench " + param.line, {"--json", folder.path("out.json")})))));
  const std::string json = folder.read("out.json");
  EXPECT_TRUE(is_json(json));
  EXPECT_NE(json.find(param.saved), std::string::npos) << json;
  const std::vector<double> times = numbers_after(json, "\"us\":");
  EXPECT_EQ(times.size(), param.rows);
  for (const double time : times) EXPECT_GT(time, 0);
  EXPECT_EQ(numbers_after(json, "\"host_us\":").size(), param.line.starts_with("moe") ? param.rows : 0);
}

EXEMPT_TEST(Tool, BenchmarksACheckpointsLayer, kThreadSanitizer);  // it repeats the layer many times
BACKEND_TEST(Tool, BenchmarksACheckpointsLayer) {
  for (const std::string sample :
       {"gpt_oss_mxfp4", "qwen3_moe_fp8", "deepseek_v4_hash_fp4", "nemotron_h_latent", "longcat_flash"}) {
    const Outcome outcome =
        run_tool(on(backend, words("bench moe --tokens 1 21 --ranks 3 --json --layer 0", {sample_folder(sample)})));
    ASSERT_TRUE(succeeded(outcome, ", layer 0 of 1"));
    const std::vector<double> times = numbers_after(outcome.output, "\"us\":");
    EXPECT_EQ(times.size(), 2U);
    for (const double time : times) EXPECT_GT(time, 0);
  }
}

EXEMPT_TEST(Tool, BenchmarksNoticeWrongResults, kThreadSanitizer);  // slow, and more of the same
TEST(Tool, BenchmarksNoticeWrongResults) {
  SKIP_WITHOUT_PRELOADS();
  for (const char* name :
       {"moe", "gemm", "dispatch", "reduce-scatter", "all-gather", "all-reduce", "gemm-reduce-scatter"}) {
    const Words arguments = words("bench", {name, "--ranks=2", "--backend=cpu"});
    EXPECT_TRUE(failed(run_tool(arguments, preloading("idle")), 1, "wrong result")) << name;
  }
}

EXEMPT_TEST(Tool, ReplicasRelieveTheBusiestRank, kThreadSanitizer);  // slow, and more of the same
TEST(Tool, ReplicasRelieveTheBusiestRank) {
  const auto busiest = [](const std::string& replicas) {
    const Folder folder;
    const std::string line =
        "bench moe --hidden 64 --intermediate 32 --experts 8 --top-k 1 --tokens 400 --ranks 4 --skew 3";
    EXPECT_TRUE(succeeded(run_tool(words(line, {"--replicas", replicas, "--json", folder.path("out.json")}))));
    return numbers_after(folder.read("out.json"), "\"busiest_rank_rows\":").at(0);
  };
  EXPECT_LT(busiest("3"), busiest("0") / 2);
}

TEST(Tool, FailedBenchmarkLeavesItsJsonAsItWas) {
  const Folder folder;
  folder.write("out.json", "precious");
  EXPECT_TRUE(
      failed(run_tool(words("bench gemm --shape 4x12x16", {"--json", folder.path("out.json")})), 1, "multiple of 8"));
  EXPECT_EQ(folder.read("out.json"), "precious");
  EXPECT_TRUE(failed(run_tool(words("bench gemm", {"--json", folder.path("no/out.json")})), 1, "cannot be written"));
}

}  // namespace
}  // namespace shunt::test
