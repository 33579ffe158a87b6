// shunt run and the command line, end to end.
#include <algorithm>
#include <cmath>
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

// These need a second input, a format of the shared experts' own, or more rows in the router than there are experts.
std::vector<Sample> unusual_samples() {
  return {{"gemma4"}, {"deepseek_v4_hash_fp4"}, {"kimi_k3_ct_mxfp4"}, {"longcat_flash"}};
}

BACKEND_CASES(Tool, RunsAndChecksTheUnusualSample, unusual_samples()) {
  const Folder folder;
  const Words arguments = run_sample(param.name, folder.path("y"), "--check --ranks 3 --token-mode replicated-scatter");
  ASSERT_TRUE(succeeded(run_tool(on(backend, arguments)), "against one rank of the CPU backend, on 37 tokens"));
  expect_sample_result(folder.path("y"), param.name);
}

TEST(Tool, RefusesAnInputThatLacksWhatTheRouterReads) {
  const auto expect_refused = [](const std::string& sample, const std::function<void(SavedTensors&)>& change,
                                 const std::string& cause) {
    const Folder folder;
    SavedTensors input = read_tensors(sample_folder(sample) + "/input.safetensors");
    change(input);
    folder.write("x", serialize(input));
    EXPECT_TRUE(failed(run_tool({"run", sample_folder(sample), "--input", folder.path("x")}), 1, cause));
  };
  const std::string hashed = "deepseek_v4_hash_fp4";
  expect_refused("gemma4", [](SavedTensors& all) { all.erase("router_states"); }, "no tensor named router_states");
  expect_refused(
      "gemma4", [](SavedTensors& all) { all["router_states"] = saved(Table(2, 96), SHUNT_DTYPE_F32); },
      "router_states has 2 tokens");
  expect_refused(hashed, [](SavedTensors& all) { all.erase("input_ids"); }, "no tensor named input_ids");
  expect_refused(hashed, [](SavedTensors& all) { all["input_ids"] = {"I32", {2}, Bytes(8)}; }, "input_ids has");
  expect_refused(hashed, [](SavedTensors& all) { all["input_ids"].bytes[0] = 32; }, "vocabulary has 32 tokens");
}

TEST(Tool, ConvertsTheSharedExpertsOnlyIfAsked) {
  for (const auto& [options, shown] : {std::pair{"", "int4_g32 weights (shared bf16)"},
                                       {"--shared-format fp8", "int4_g32 weights (shared fp8)"},
                                       {"--format mxfp8", "mxfp8 weights, "},
                                       {"--format fp8 --shared-format bf16", "fp8 weights (shared bf16)"}}) {
    const Folder folder;
    ASSERT_TRUE(succeeded(run_tool(run_sample("kimi_k25_ct_int4", folder.path("y"), options)), shown));
    expect_sample_result(folder.path("y"), "kimi_k25_ct_int4", kFp8Tolerance);
  }
  EXPECT_TRUE(failed(run_tool(words("run --shared-format fp8", {sample_folder("olmoe")})), 2, "no shared experts"));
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

TEST(Tool, OpensACheckpointOnceForAllRanks) {
  SKIP_WITHOUT_PRELOADS();
  const Outcome outcome =
      run_tool(words("run --ranks 8 --replicas 2", {sample_folder("olmoe")}), preloading("open_log"));
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_EQ(numbers_after(outcome.errors, "checkpoints opened:"), std::vector<double>{1});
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

EXEMPT_TEST(Tool, MakesARandomLayerFromItsSeed, kThreadSanitizer);  // slow, and more of the same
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

EXEMPT_TEST(Tool, ChecksLayersThatMagnifyRounding, kThreadSanitizer);  // slow, and more of the same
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
  const Outcome outcome = run_tool({"run", sample_folder("olmoe"), "--input", folder.path("x"), "--check"});
  EXPECT_TRUE(succeeded(outcome, "2 choices went to no expert"));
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
      {"info --ranks 2", "MODEL_DIR"},
      {"info folder --tokens 1,2", "--tokens"},
      {"bench moe folder --hidden 64", "excludes"},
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
  EXPECT_TRUE(failed(run_tool({"bench", "moe", "--json", ""}), 2, "the path is empty"));
  EXPECT_TRUE(succeeded(run_tool({"run", "--help"}), "--token-mode"));
}

TEST(Tool, SuggestsWhatWasMeant) {
  for (const auto& [line, meant] : {std::pair{"rnu", "run"},
                                    {"benhc moe", "bench"},
                                    {"bench allgather", "all-gather"},
                                    {"help bnech", "bench"},
                                    {"run --rank=2", "--ranks"},
                                    {"bench gemm --shpae 8x8x16", "--shape"}}) {
    EXPECT_TRUE(failed(run_tool(words(line)), 2, std::string("did you mean ") + meant + "?")) << line;
  }
  EXPECT_TRUE(failed(run_tool({"walk"}), 2, "does not take walk\n"));
}

TEST(Tool, HasHelpAndVersionCommands) {
  for (const auto& [command, flag] :
       {std::pair{"help", "--help"}, {"help bench gemm", "bench gemm --help"}, {"version", "--version"}}) {
    const Outcome expected = run_tool(words(flag));
    ASSERT_TRUE(succeeded(expected, "shunt"));
    EXPECT_TRUE(succeeded(run_tool(words(command)), expected.output)) << command;
  }
}

BACKEND_TEST(Tool, RunWritesJson) {
  const Folder folder;
  Words arguments = on(backend, run_sample("olmoe", folder.path("y"), "--ranks 3 --replicas 1"));
  arguments.emplace_back("--json");
  const Outcome outcome = run_tool(arguments);
  ASSERT_TRUE(succeeded(outcome, R"("model": "olmoe, layer 0 of 1")"));
  EXPECT_TRUE(is_json(outcome.output));
  EXPECT_EQ(numbers_after(outcome.output, "\"tokens\":"), (std::vector<double>{37, 13, 12, 12}));
  EXPECT_EQ(numbers_after(outcome.output, "\"us\":").size(), 1U);

  arguments.push_back(folder.path("out.json"));
  EXPECT_TRUE(succeeded(run_tool(arguments), "rank 2   12 tokens"));
  EXPECT_TRUE(is_json(folder.read("out.json")));
}

BACKEND_CASES(Tool, ChecksTheSampleAgainstTheCpu, samples()) {
  const Folder folder;
  const Words arguments = run_sample(param.name, folder.path("y"), "--check --ranks 3 --combine reduce");
  const Outcome outcome = run_tool(on(backend, arguments));
  ASSERT_TRUE(succeeded(outcome, "against one rank of the CPU backend, on 37 tokens"));
  EXPECT_LT(numbers_after(outcome.output, "check").at(0), param.tolerance);
}

// A router of zeros ties all experts, for every token.
TEST(Tool, ExcusesOnlyAFewTiedTokens) {
  SKIP_WITHOUT_PRELOADS();
  const Folder model("olmoe");
  SavedTensors tensors = model.tensors();
  std::ranges::fill(tensors.at("model.layers.0.mlp.gate.weight").bytes, 0);
  model.save(tensors);
  const Words wrong = preloading("swapped_weights");
  EXPECT_TRUE(succeeded(run_tool(words("run --check --tokens 1", {model.path()}), wrong), "on 0 tokens"));
  EXPECT_TRUE(failed(run_tool(words("run --check --tokens 2", {model.path()}), wrong), 1, "wrong result: token 1"));
}

EXEMPT_TEST(Tool, NoticesAFiniteButWrongLayer, kAddressSanitizer | kThreadSanitizer);  // slow, and more of the same
TEST(Tool, NoticesAFiniteButWrongLayer) {
  SKIP_WITHOUT_PRELOADS();
  const Folder folder;
  const std::string sample = sample_folder("deepseek_v3");
  for (const Words& arguments :
       {words("run"), words("run --format fp8"), words("bench moe --tokens 1 --format mxfp4"),
        words("run --check", {sample, "--output", folder.path("y")}), words("bench moe", {sample, "--tokens", "4"})}) {
    EXPECT_TRUE(failed(run_tool(arguments, preloading("swapped_weights")), 1, "wrong result: token 0"));
  }
  EXPECT_EQ(folder.list(), Words{});
}

}  // namespace
}  // namespace shunt::test
