// shunt run and shunt info, end to end.
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <numeric>

#include "checkpoint/loading.h"
#include "cli/tool.h"
#include "support/backend.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

void expect_sample_result(const std::string& path, const std::string& sample, double tolerance = kBf16Tolerance) {
  EXPECT_TRUE(tokens_are_close(read_output(path).table(), sample_tensor(sample, "expected").table(), tolerance));
}

EXEMPT_SUITE(Tool, kComputeSanitizer);  // the kernels run in another process

BACKEND_CASES(Tool, RunsTheSample, samples()) {
  const Folder folder;
  const Outcome outcome = run_tool(on(backend, run_sample(param.name, folder.path("y"), "--ranks 8")));
  ASSERT_TRUE(succeeded(outcome, backend == SHUNT_BACKEND_CUDA ? "backend  cuda" : "backend  cpu"));
  expect_sample_result(folder.path("y"), param.name, param.tolerance);
  EXPECT_EQ(read_output(folder.path("y")).type, "BF16");
  EXPECT_NE(outcome.errors.find("loading  100%"), std::string::npos);
  EXPECT_GT(numbers_after(outcome.output, "time").at(0), 0);
  const std::vector<double> rows = numbers_after(outcome.output, "load");
  EXPECT_EQ(rows.size(), 8U);
  EXPECT_EQ(std::accumulate(rows.begin(), rows.end(), 0.0), 37 * 2);
}

struct Mode {
  std::string name;
  std::string options;
  std::string shown;
  double tolerance = kBf16Tolerance;
};

std::vector<Mode> modes() {
  return {{"reduce", "--combine reduce", "reduce combine"},
          {"replicated", "--token-mode replicated", "37 tokens"},
          {"scatter", "--token-mode replicated-scatter", "37 tokens"},
          {"replicas", "--replicas 4", "4 experts"},
          {"f16", "--dtype f16 --role-split off", "tokens in f16"},
          {"fp8", "--format fp8", "fp8 weights", kFp8Tolerance}};
}

BACKEND_CASES(Tool, RunsInMode, modes()) {
  const Folder folder;
  ASSERT_TRUE(succeeded(
      run_tool(on(backend, run_sample("deepseek_v3", folder.path("y"), "--ranks 3 " + param.options))), param.shown));
  expect_sample_result(folder.path("y"), "deepseek_v3", param.tolerance);
}

TEST(Tool, AnswersInTheInputsShapeAndDtype) {
  const Folder folder;
  const std::string file = folder.path("entrée 1.safetensors");  // also the output
  const Table tokens = sample_tensor("olmoe", "input").table().slice(0, 36);
  for (const shunt_dtype dtype : kDtypes) {
    const SavedTensor input = saved(tokens, dtype, {2, 18, 128});
    folder.write("entrée 1.safetensors", serialize({{"hidden_states", input}}, 3));
    ASSERT_TRUE(
        succeeded(run_tool({"run", sample_folder("olmoe"), "--input", file, "--output", file, "--ranks", "2"})));
    const SavedTensor output = read_output(file);
    EXPECT_EQ(output.type, input.type);
    EXPECT_EQ(output.shape, input.shape);
    EXPECT_TRUE(
        tokens_are_close(output.table(), sample_tensor("olmoe", "expected").table().slice(0, 36), kBf16Tolerance));
  }
  for (const std::vector<int64_t>& shape : {std::vector<int64_t>{128}, {0, 128}}) {
    folder.write("x", serialize({{"hidden_states", saved(tokens.slice(0, shape[0] / 128), SHUNT_DTYPE_BF16, shape)}}));
    ASSERT_TRUE(succeeded(
        run_tool({"run", sample_folder("olmoe"), "--input", folder.path("x"), "--output", file, "--ranks", "2"})));
    EXPECT_EQ(read_output(file).shape, shape);
  }
}

TEST(Tool, MakesARandomLayerFromItsSeed) {
  const Folder folder;
  const auto result = [&](const std::string& options) {
    EXPECT_TRUE(succeeded(run_tool(words("run --tokens 9 " + options, {"--output", folder.path("y")})), "error"));
    return folder.read("y");
  };
  const std::string first = result("--seed 1");
  EXPECT_EQ(result("--seed 1"), first);
  for (const char* other : {"--seed 2", "--seed 1 --activation geglu", "--seed 1 --activation-limit 0.5"}) {
    EXPECT_NE(result(other), first) << other;
  }
}

TEST(Tool, ChecksLayersThatMagnifyRounding) {
  for (const std::string options : {"--format fp8 --activation-limit 0.1", "--dtype f32 --activation-limit 0.01",
                                    "--format fp8 --hidden 16 --intermediate 16 --top-k 1"}) {
    EXPECT_TRUE(succeeded(run_tool(words("run --backend cpu --tokens 16 " + options)), "error")) << options;
  }
}

TEST(Tool, WarnsOfTokensThatChooseNoExpert) {
  const Folder folder;
  Table tokens = sample_tensor("olmoe", "input").table().slice(0, 3);
  tokens[1][5] = NAN;
  folder.write("x", serialize({{"hidden_states", saved(tokens, SHUNT_DTYPE_F32, {3, 128})}}));
  EXPECT_TRUE(
      succeeded(run_tool({"run", sample_folder("olmoe"), "--input", folder.path("x")}), "2 choices went to no expert"));
}

TEST(Tool, FailedRunLeavesTheOutputAsItWas) {
  const Folder model("qwen3_moe");
  const Folder folder;
  folder.write("y", "precious");
  const auto expect_failure = [&](const Words& more, int status, const std::string& cause) {
    Words arguments = words("run --ranks 3", {model.path(), "--output", folder.path("y")});
    arguments.insert(arguments.end(), more.begin(), more.end());
    EXPECT_TRUE(failed(run_tool(arguments), status, cause));
    EXPECT_EQ(folder.read("y"), "precious");
    EXPECT_EQ(folder.list(), Words{"y"});
  };
  expect_failure({"--layer", "1"}, 1, "has layers 0 to 0");
  expect_failure({"--input", model.path("none")}, 1, "none: is missing");
  expect_failure({"--input", model.path("model.safetensors")}, 1, "has no tensor named hidden_states");
  expect_failure({"--input", sample_folder("qwen3_moe_fp8") + "/input.safetensors"}, 1,
                 "is 256, but the layer's hidden size is 128");
  expect_failure({"--replicas", "100"}, 2, "--replicas is 100");
  model.write("model.safetensors", model.read("model.safetensors").substr(0, 100'000));
  expect_failure({}, 1, "model.safetensors: has 100000 bytes");
}

TEST(Tool, RefusesBadUsage) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "name a command"},
      {"bench", "name a benchmark"},
      {"walk", "walk"},
      {"run --ranks 0", "--ranks"},
      {"run --ranks 2.5", "--ranks"},
      {"run --backend tpu", "--backend"},
      {"run --layer 1", "MODEL_DIR"},
      {"run folder --model mixtral", "excludes"},
      {"run --activation-limit nan", "--activation-limit"},
      {"run --experts 2 --top-k 3", "only 2 experts"},
      {"bench moe --model gpt2", "qwen3-30b"},
      {"bench moe --tokens 1 -4", "-4"},
      {"bench gemm --shape 4x4", "3 extents"},
      {"bench reduce-scatter --topology ring", "does not take --topology"},
      {"bench all-gather --shape 4x", "--shape"},
      {"bench all-gather --shape 4x4 --dim 2", "from -2 to 1"},
      {"bench all-gather --mesh 2x2 --ranks 3", "--ranks is 3"},
      {"bench reduce-scatter --shape 99999999x99999999x99999999", "--shape"},
  };
  for (const auto& [line, cause] : cases) EXPECT_TRUE(failed(run_tool(words(line)), 2, cause)) << line;
  EXPECT_TRUE(succeeded(run_tool({"run", "--help"}), "--token-mode"));
}

TEST(Tool, SaysWhatTheMachineCanRun) {
  EXPECT_TRUE(succeeded(run_tool({"info"}), hopper_sm_count() > 0 ? "the cuda backend" : "the cpu backend"));
  const Words no_gpu = {"CUDA_VISIBLE_DEVICES="};
  EXPECT_TRUE(succeeded(run_tool({"info"}, no_gpu), "cuda     not available: "));
  EXPECT_TRUE(succeeded(run_tool({"run"}, no_gpu), "no Hopper GPU was found"));
  EXPECT_TRUE(failed(run_tool(words("run --backend cuda"), no_gpu), 1, "CUDA"));
}

TEST(Tool, DoesNotTakeAFullGpuForAMissingOne) {
  if (!std::filesystem::exists(full_gpu_library())) GTEST_SKIP() << "the suite has been moved from its build folder";
  const Words full = {"LD_PRELOAD=" + full_gpu_library(), "ASAN_OPTIONS=verify_asan_link_order=0"};
  for (const char* line : {"run", "run --backend cuda", "run --ranks 2", "bench moe"}) {
    EXPECT_TRUE(failed(run_tool(words(line), full), 1, "GPU 0 cannot be used: the GPU is full")) << line;
  }
  EXPECT_TRUE(succeeded(run_tool(words("run --backend cpu"), full)));
  EXPECT_TRUE(succeeded(run_tool({"info"}, full), "default  none"));
}

// The driver reserves several gigabytes of addresses as it starts.
CUDA_TEST(Tool, SaysWhenCudaCannotStart) {
  const Words cramped = {"/bin/sh", "-c", R"(ulimit -v 1500000 && exec "$@")", "sh"};
  EXPECT_TRUE(failed(ToolProcess({"run"}, {}, cramped).wait(), 1, "starting CUDA failed: out of memory"));
}

}  // namespace
}  // namespace shunt::test
