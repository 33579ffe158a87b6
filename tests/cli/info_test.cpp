// shunt info, and what every command says about the machine's GPUs.
#include "checkpoint/loading.h"
#include "cli/tool.h"
#include "support/backend.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

const std::string kQuickRun = "run --tokens 2 --hidden 32 --intermediate 32";
const std::string kQuickBench = "bench all-gather --shape 8 --ranks 2";

bool has_cuda_backend() { return run_tool({"info"}).output.find("built without") == std::string::npos; }

Words fake_driver(int version, int error) {
  return preloading("fake_driver",
                    {"FAKE_DRIVER_VERSION=" + std::to_string(version), "FAKE_DRIVER_ERROR=" + std::to_string(error)});
}

void expect_fallback_to_cpu(const Words& environment, const std::string& reason) {
  const Outcome info = run_tool({"info"}, environment);
  EXPECT_TRUE(succeeded(info, "cuda     not available: " + reason));
  EXPECT_TRUE(succeeded(info, "the cpu backend"));
  const Outcome run = run_tool(words(kQuickRun), environment);
  EXPECT_TRUE(succeeded(run, "no usable GPU was found"));
  EXPECT_TRUE(succeeded(run, "fallback " + reason));
  EXPECT_TRUE(succeeded(run_tool(words(kQuickBench + " --json"), environment), R"("why_cpu": ")" + reason));
  EXPECT_TRUE(failed(run_tool(words("run --backend cuda"), environment), 1, "backend is CUDA, but " + reason));
}

EXEMPT_TEST(Tool, SaysWhatTheMachineCanRun, kThreadSanitizer);  // slow, and more of the same
TEST(Tool, SaysWhatTheMachineCanRun) {
  EXPECT_TRUE(succeeded(run_tool({"info"}), gpu_sm_count() > 0 ? "the cuda backend" : "the cpu backend"));
  const Outcome json = run_tool({"info", "--json"});
  EXPECT_TRUE(succeeded(json, gpu_sm_count() > 0 ? R"("default_backend": "cuda")" : R"("default_backend": "cpu")"));
  EXPECT_TRUE(is_json(json.output));
  EXPECT_EQ(json.output.find(R"("code_path": ")") != std::string::npos, gpu_sm_count() > 0);
  expect_fallback_to_cpu({"CUDA_VISIBLE_DEVICES="},
                         has_cuda_backend() ? "no NVIDIA" : "this library was built without");
  EXPECT_EQ(run_tool(on(SHUNT_BACKEND_CPU, words(kQuickRun))).output.find("fallback"), std::string::npos);
}

TEST(Tool, SaysWhyItTookTheCpu) {
  SKIP_WITHOUT_PRELOADS();
  if (!has_cuda_backend()) GTEST_SKIP() << "the library was built without CUDA";
  expect_fallback_to_cpu(fake_driver(12080, 999), "the NVIDIA driver is for CUDA 12.8");
  expect_fallback_to_cpu(fake_driver(13000, 34), "libcuda is the CUDA toolkit's stub");
  expect_fallback_to_cpu(fake_driver(13000, 100), "no NVIDIA GPU is visible");
  expect_fallback_to_cpu(fake_driver(13000, 804), "the NVIDIA driver is older than release 580");
}

TEST(Tool, DoesNotTakeABrokenGpuForAMissingOne) {
  SKIP_WITHOUT_PRELOADS();
  if (!has_cuda_backend()) GTEST_SKIP() << "the library was built without CUDA";
  for (const auto& [error, name] : {std::pair{802, "cudaErrorSystemNotReady"},
                                    {803, "cudaErrorSystemDriverMismatch"},
                                    {46, "cudaErrorDevicesUnavailable"},
                                    {999, "cudaErrorUnknown"}}) {
    const Words broken = fake_driver(13000, error);
    EXPECT_TRUE(failed(run_tool(words(kQuickRun), broken), 1, name));
    EXPECT_TRUE(failed(run_tool(words(kQuickBench), broken), 1, name));
    EXPECT_TRUE(succeeded(run_tool(on(SHUNT_BACKEND_CPU, words(kQuickRun)), broken)));
    const Outcome info = run_tool({"info"}, broken);
    EXPECT_TRUE(succeeded(info, name));
    EXPECT_TRUE(succeeded(info, "default  none"));
  }
}

EXEMPT_TEST(Tool, DoesNotTakeAFullGpuForAMissingOne, kThreadSanitizer);  // slow, and more of the same
TEST(Tool, DoesNotTakeAFullGpuForAMissingOne) {
  SKIP_WITHOUT_PRELOADS();
  const Words full = preloading("full_gpu");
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

EXEMPT_TEST(Tool, SaysWhyItTookNccl, kThreadSanitizer);  // slow, and more of the same
TEST(Tool, SaysWhyItTookNccl) {
  SKIP_WITHOUT_PRELOADS();
  const std::string reason = "the GPUs have no peer access";
  for (const std::string& line : {std::string("info"), kQuickRun + " --ranks 2", kQuickBench}) {
    EXPECT_TRUE(succeeded(run_tool(words(line), preloading("distant_gpus")), reason)) << line;
  }
}

TEST(Tool, DescribesAModel) {
  const Words arguments = words("info --ranks 3 --tokens 100", {sample_folder("deepseek_v3")});
  EXPECT_TRUE(succeeded(run_tool(arguments), "deepseek_v3, 1 layer: supported"));
  const Outcome outcome = run_tool(words("info --json --ranks 3 --tokens 100", {sample_folder("deepseek_v3")}));
  ASSERT_TRUE(succeeded(outcome, R"("supported": true)"));
  EXPECT_TRUE(is_json(outcome.output));
  const auto number = [&](const std::string& name) { return numbers_after(outcome.output, '"' + name + "\":").at(0); };

  shunt_moe_desc desc = describe(sample_folder("deepseek_v3"));
  ASSERT_GT(desc.shared_intermediate, 0);
  const int experts = (desc.num_experts + 2) / 3;
  EXPECT_EQ(number("experts_per_rank"), experts);
  EXPECT_EQ(number("weight_bytes"), 3 * desc.hidden * (experts * desc.intermediate + desc.shared_intermediate) * 2);
  desc.max_tokens = 34;
  const auto mesh = sized<shunt_mesh_desc>({.num_ranks = 3});
  auto sizes = sized<shunt_sizes>();
  REQUIRE_OK(shunt_moe_query_sizes(&desc, &mesh, &sizes));
  EXPECT_EQ(number("workspace_bytes"), sizes.workspace_bytes);
  EXPECT_EQ(number("peer_bytes"), sizes.peer_bytes);
  EXPECT_EQ(number("total_bytes"), number("weight_bytes") + sizes.workspace_bytes + sizes.peer_bytes);
}

TEST(Tool, CountsOnlyAModelsLayersWithExperts) {
  const Folder model("qwen3_moe");
  const auto weight_bytes = [&] {
    return numbers_after(run_tool({"info", model.path(), "--json"}).output, "\"weight_bytes\":").at(0);
  };
  const double one_layer = weight_bytes();
  SavedTensors tensors;
  for (const auto& [name, tensor] : model.tensors()) {
    for (const char* layer : {"layers.0.", "layers.1.", "layers.3."})
      tensors[replace_all(name, "layers.0.", layer)] = tensor;
  }
  model.save(tensors);
  model.configure("num_hidden_layers", "4");
  model.configure("mlp_only_layers", "[2]");
  EXPECT_TRUE(succeeded(run_tool({"info", model.path()}), "layers   0-1, 3: hidden 128"));
  EXPECT_EQ(weight_bytes(), 3 * one_layer);
}

TEST(Tool, CountsEachMatrixInItsOwnFormat) {
  const Outcome outcome = run_tool({"info", sample_folder("kimi_k3_ct_mxfp4"), "--json"});
  ASSERT_TRUE(succeeded(outcome, R"("format": "mxfp4", "shared_format": "bf16")"));
  constexpr int kRouted = 6 * 3 * (64 * 64 / 2 + 64 * 64 / 32);
  constexpr int kSharedAndLatent = (3 * 128 * 128 + 2 * 64 * 128) * 2;
  EXPECT_EQ(numbers_after(outcome.output, "\"weight_bytes\":").at(0), kRouted + kSharedAndLatent);
}

TEST(Tool, ListsAModelsPredictionLayers) {
  const Folder model("glm4_moe");
  model.change_tensors([](SavedTensors& all) {
    const SavedTensors first = all;
    for (const char* layer : {"layers.1.", "layers.2."}) all.merge(renamed(first, "layers.0.", layer));
    all.erase("model.layers.2.mlp.experts.0.up_proj.weight");
  });
  const Outcome outcome = run_tool({"info", model.path()});
  EXPECT_TRUE(succeeded(outcome, "1, not counted below: hidden 96"));
  EXPECT_TRUE(succeeded(outcome, "2 cannot be loaded: "));
}

TEST(Tool, SaysWhyAModelIsNotSupported) {
  const Folder model("qwen3_moe");
  model.configure("model_type", "\"novel_moe\"");
  const Outcome outcome = run_tool({"info", model.path(), "--json"});
  EXPECT_TRUE(failed(outcome, 1, "novel_moe"));
  EXPECT_TRUE(is_json(outcome.output));
  EXPECT_TRUE(outcome.output.starts_with(R"({"supported": false, "reason": )")) << outcome.output;
  EXPECT_TRUE(failed(run_tool({"info", model.path("nowhere")}), 1, "nowhere"));
}

}  // namespace
}  // namespace shunt::test
