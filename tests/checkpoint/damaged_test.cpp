// Damaged and unsuitable checkpoints. Each gets a message that names the file and the cause.
#include <sys/stat.h>

#include <functional>

#include "checkpoint/loading.h"

namespace shunt::test {
namespace {

constexpr shunt_status kFile = SHUNT_ERROR_FILE;
constexpr shunt_status kUnsupported = SHUNT_ERROR_UNSUPPORTED;
const std::string kModel = "model.safetensors";
const std::string kIndex = "model.safetensors.index.json";
const std::string kConfig = "config.json";
const std::string kLastUp = "model.layers.0.mlp.experts.7.up_proj.weight";

void expect_refusal(const Folder& folder, shunt_status status, const std::string& file, const std::string& cause) {
  EXPECT_STATUS(try_loading(folder.path()), status, cause);
  EXPECT_TRUE(std::string(shunt_last_error()).starts_with(folder.path(file) + ": ")) << shunt_last_error();
}

void expect_file_refused(const std::string& file, const std::string& content, const std::string& cause) {
  const Folder folder("qwen3_moe");
  folder.write(file, content);
  expect_refusal(folder, kFile, file, cause);
}

void expect_key_refused(const std::string& sample, const std::string& key, const std::string& value,
                        shunt_status status, const std::string& cause, const std::string& file = kConfig) {
  SCOPED_TRACE(key + ": " + value);
  const Folder folder(sample);
  folder.configure(key, value);
  expect_refusal(folder, status, file, cause);
}

void expect_tensors_refused(const std::string& sample, const std::function<void(SavedTensors&)>& change,
                            shunt_status status, const std::string& cause) {
  const Folder folder(sample);
  folder.change_tensors(change);
  expect_refusal(folder, status, kModel, cause);
}

TEST(DamagedCheckpoint, CutDownload) {
  const std::string whole = read_file(sample_folder("qwen3_moe") + "/" + kModel);
  for (const size_t size : {size_t{0}, size_t{5}, size_t{8}, size_t{100}, whole.size() / 2, whole.size() - 1}) {
    expect_file_refused(kModel, whole.substr(0, size), "cut short");
  }
  expect_file_refused(kModel, whole + "more", "resumed badly");
  expect_file_refused(kModel, std::string(4096, '\0'), "starts with zeros");
  expect_file_refused(kConfig, "{\n\"model_type\": \"olm", "not valid JSON: parse error at line 2");
}

TEST(DamagedCheckpoint, SomethingElseInTheFilesPlace) {
  for (const std::string& file : {kModel, kConfig}) {
    expect_file_refused(file, "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n",
                        "Git LFS pointer");
    expect_file_refused(file, "<!doctype html><title>Not found</title>", "web page");

    const Folder folder("qwen3_moe");
    folder.remove(file);
    folder.link(file, "../blobs/gone");
    expect_refusal(folder, kFile, file, "symbolic link whose target is missing");
    folder.remove(file);
    ASSERT_EQ(::mkfifo(folder.path(file).c_str(), 0600), 0);
    expect_refusal(folder, kFile, file, "not a regular file");
  }
  expect_file_refused(kModel, "PK\x03\x04 a zip archive of pickles", "not a safetensors file");
}

TEST(DamagedCheckpoint, MissingFiles) {
  const Folder folder("qwen3_moe");
  EXPECT_STATUS(try_loading(folder.path("nowhere")), kFile, "nowhere: cannot be opened: No such file");
  EXPECT_STATUS(try_loading(folder.path(kModel)), kFile, "model.safetensors: is not a folder");
  folder.move(kModel, "pytorch_model.bin");
  EXPECT_STATUS(try_loading(folder.path()), kUnsupported, "pytorch_model.bin");
  folder.remove("pytorch_model.bin");
  EXPECT_STATUS(try_loading(folder.path()), kFile, "neither model.safetensors nor");
  folder.remove(kConfig);
  expect_refusal(folder, kFile, kConfig, "is missing");
}

TEST(DamagedCheckpoint, MissingOrWrongShard) {
  const Folder folder("qwen3_moe");
  folder.shard(4);
  folder.remove("shard-1.safetensors");
  expect_refusal(folder, kFile, "shard-1.safetensors", "is missing; this shard holds model.layers.0.mlp.experts.");
  folder.write("shard-1.safetensors", folder.read("shard-0.safetensors"));
  expect_refusal(folder, kFile, "shard-1.safetensors", "has no tensor named model.layers.0.mlp.experts.");
  folder.write(kIndex, R"({"metadata": {}})");
  expect_refusal(folder, kFile, kIndex, "weight_map is missing");
}

TEST(DamagedCheckpoint, ShardNameLeavesTheFolder) {
  for (const std::string name : {"../shard-0", "a/../../shard-0", "/shard-0", "a\\u0000"}) {
    const Folder folder("qwen3_moe");
    folder.shard(2);
    folder.replace(kIndex, "shard-0", name);
    expect_refusal(folder, kFile, kIndex, "leaves the folder");
  }
}

TEST(DamagedCheckpoint, HeaderContradictsItself) {
  const auto one = [](const std::string& shape, const std::string& offsets) {
    return with_header(R"({"t":{"dtype":"F32","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}}", "12345678");
  };
  expect_file_refused(kModel, one("[3]", "[0,8]"), "does not match its 8 bytes");
  expect_file_refused(kModel, one("[4294967296,4294967296,2]", "[0,8]"), "does not match its 8 bytes");
  expect_file_refused(kModel, one("[-2]", "[0,8]"), "an entry of t.shape is -2");
  expect_file_refused(kModel, one("[2]", "[8,0]"), "data_offsets [8, 0]");
  expect_file_refused(kModel, one("[2]", "[8]"), "data_offsets [8]");
  expect_file_refused(kModel, one("[1]", "[4,8]"), "starts at byte 4");
  expect_file_refused(kModel, one("[2]", "[0,18446744073709551615]"), "an entry of t.data_offsets");
  expect_file_refused(kModel, with_header(R"({"t":3})"), "t is 3; it must be an object");
  expect_file_refused(kModel, with_header("{} {}"), "more follows");
  expect_file_refused(kModel, with_header(std::string("{}\0{}", 5)), "more follows");
  expect_file_refused(kModel, with_header("{\"\xE8\": 1}"), "Invalid encoding");
  expect_file_refused(kModel, with_header("[]"), "it must be an object");
}

TEST(DamagedCheckpoint, BeyondTheLimits) {
  expect_file_refused(kConfig, std::string(1'000'000, '['), "deeper than 64");
  expect_file_refused(kModel, with_header(std::string(65, '[')), "deeper than 64");
  expect_file_refused(kModel, std::string("\x01\xE1\xF5\x05\0\0\0\0{}", 10),
                      "100000001 bytes, and the limit is 100000000");
  expect_key_refused("olmoe", "num_experts", "4097", kFile, "num_experts is 4097");
  expect_key_refused("olmoe", "num_experts_per_tok", "33", kFile, "from 1 to 32");
  expect_key_refused("olmoe", "hidden_size", "1e300", kFile, "hidden_size is 1e+300");
  expect_key_refused("olmoe", "num_hidden_layers", "2000000000", kFile, "num_hidden_layers");
}

TEST(DamagedCheckpoint, ConfigMakesNoSense) {
  expect_key_refused("olmoe", "model_type", "", kFile, "model_type is missing");
  expect_key_refused("olmoe", "hidden_size", "\"128\"", kFile, "hidden_size is \"128\"; it must be a whole number");
  expect_key_refused("olmoe", "hidden_size", "127.5", kFile, "hidden_size is 127.5");
  expect_key_refused("olmoe", "norm_topk_prob", "\"false\"", kFile, "must be true or false");
  expect_key_refused("olmoe", "num_experts_per_tok", "9", kFile, "only 8 experts");
  expect_key_refused("olmoe", "num_local_experts", "4", kFile, "num_experts is 8, but num_local_experts is 4");
  expect_key_refused("qwen3_moe", "decoder_sparse_step", "0", kFile, "decoder_sparse_step is 0");
  expect_key_refused("deepseek_v3", "routed_scaling_factor", "Infinity", kFile, "must be a finite number");
  expect_key_refused("deepseek_v3", "routed_scaling_factor", "0", kFile, "routed_scaling_factor is 0");
  expect_key_refused("deepseek_v3", "n_group", "3", kFile, "n_group is 3");
  expect_key_refused("deepseek_v3", "topk_group", "5", kFile, "topk_group 5");
}

TEST(DamagedCheckpoint, ShapesContradictTheConfig) {
  expect_key_refused("qwen3_moe", "hidden_size", "256", kFile, "[8, 128], but config.json implies [8, 256]", kModel);
  expect_key_refused("qwen3_moe", "moe_intermediate_size", "32", kFile, "implies [32, 128]", kModel);
  expect_key_refused("mixtral", "num_local_experts", "4", kFile, "implies [4, 128]", kModel);
  expect_key_refused("granitemoe", "intermediate_size", "32", kFile, "implies [8, 64, 128]", kModel);
  expect_key_refused("gpt_oss_mxfp4", "intermediate_size", "64", kFile, "implies [8, 128]", kModel);
  expect_key_refused("deepseek_v3", "n_shared_experts", "2", kFile, "implies [128, 128]", kModel);
  expect_key_refused("deepseek_v3", "n_shared_experts", "0", kFile, "shared_experts.up_proj.weight has shape", kModel);
  expect_tensors_refused(
      "qwen3_moe", [](SavedTensors& all) { all[kLastUp].shape = {128, 64}; }, kFile, kLastUp + " has shape");
  expect_tensors_refused(
      "qwen3_moe", [](SavedTensors& all) { all.erase(kLastUp); }, kFile, "no tensor named " + kLastUp);
  expect_tensors_refused(
      "qwen3_moe_fp8", [](SavedTensors& all) { all[kLastUp + "_scale_inv"].shape = {4, 1}; }, kFile, "implies [2, 2]");
}

TEST(DamagedCheckpoint, DenseModelOrLayer) {
  const Folder folder("qwen3_moe");
  folder.write(kConfig, R"({"model_type": "llama", "hidden_size": 128})");
  expect_refusal(folder, kUnsupported, kConfig, "\"llama\", a dense model");
  expect_key_refused("qwen3_moe", "num_local_experts", "0", kUnsupported, "dense model");
  expect_key_refused("qwen3_moe", "mlp_only_layers", "[0]", kUnsupported, "every layer dense");
  expect_key_refused("qwen3_moe", "decoder_sparse_step", "2", kUnsupported, "every layer dense");
  const auto dense = [](SavedTensors& all) { all = {{"model.layers.0.mlp.down_proj.weight", all[kLastUp]}}; };
  expect_tensors_refused("qwen3_moe", dense, kFile, "has a dense MLP for layer 0");
}

TEST(DamagedCheckpoint, UnsupportedModel) {
  expect_key_refused("qwen3_moe", "model_type", "\"phimoe\"", kUnsupported,
                     "\"phimoe\", which is not supported; the supported types are qwen3_moe, ");
  expect_key_refused("mixtral", "hidden_act", "\"relu\"", kUnsupported, "hidden_act is \"relu\"");
  expect_key_refused("deepseek_v3", "scoring_func", "\"softmax\"", kUnsupported, "scoring_func is \"softmax\"");
  expect_key_refused("gpt_oss", "swiglu_alpha", "1.0", kUnsupported, "swiglu_alpha is 1");
}

TEST(DamagedCheckpoint, UnsupportedQuantisation) {
  const auto refused = [](const std::string& quantization, const std::string& cause) {
    expect_key_refused("qwen3_moe_fp8", "quantization_config", quantization, kUnsupported, cause);
  };
  refused(R"({"quant_method": "gptq", "bits": 8})", "bits is 8");
  refused(R"({"quant_method": "gptq", "bits": 4, "group_size": 16})", "group_size is 16");
  refused(R"({"quant_method": "gptq", "bits": 4, "checkpoint_format": "marlin"})", "checkpoint_format is \"marlin\"");
  refused(R"({"quant_method": "awq", "bits": 4, "version": "gemv"})", "version is \"gemv\"");
  refused(R"({"load_in_4bit": true})", "quant_method is missing");
  refused(R"({"quant_method": "fp8", "weight_block_size": [64, 64]})", "weight_block_size is [64, 64]");
  refused(R"({"quant_method": "bitsandbytes"})", "quant_method is bitsandbytes");
  refused(R"({"quant_method": "fp8", "scale_fmt": "ue4m3"})", "scale_fmt is \"ue4m3\"");
  refused(R"({"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"})", "quant_algo is \"W4A8_AWQ\"");
  refused(R"({"quant_method": "compressed-tensors", "transform_config": {"config_groups": {}}})", "transform_config");
  refused(
      R"({"quant_method": "compressed-tensors", "config_groups": {"a": {"weights": {"block_structure": [96, 96]}}}})",
      "block_structure is [96, 96]");
  expect_tensors_refused(
      "qwen3_moe_fp8", [](SavedTensors& all) { all[kLastUp].type = "F8_E5M2"; }, kUnsupported, "is F8_E5M2");
  expect_tensors_refused(
      "qwen3_moe_fp8", [](SavedTensors& all) { all.erase(kLastUp + "_scale_inv"); }, kUnsupported, "no block scales");
  expect_tensors_refused(
      "qwen3_moe_fp8", [](SavedTensors& all) { all[kLastUp + "_scale_inv"].type = "I32"; }, kUnsupported, "is I32");
}

}  // namespace
}  // namespace shunt::test
