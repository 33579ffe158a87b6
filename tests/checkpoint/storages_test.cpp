// Quantised storages: loading keeps their values, whatever their tensors are called and however they are laid out.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "checkpoint/loading.h"
#include "support/backend.h"
#include "support/compare.h"

namespace shunt::test {
namespace {

const std::string kMlp = "model.layers.0.mlp.";
const std::string kUp = kMlp + "experts.3.up_proj.";

Bytes bytes_of_floats(const std::vector<float>& values) {
  Bytes bytes(values.size() * sizeof(float));
  std::memcpy(bytes.data(), values.data(), bytes.size());
  return bytes;
}

float number_in(const SavedTensor& tensor) {
  return static_cast<float>(SavedTensor{tensor.type, {1}, tensor.bytes}.table()[0][0]);
}

Bytes pattern(int64_t count) {
  Bytes bytes(count);
  for (int64_t at = 0; at < count; ++at) bytes[at] = static_cast<uint8_t>(at * 7 % 113);
  return bytes;
}

// Expert 3's up matrix must be loaded as these very bytes.
void expect_up(shunt_backend backend, const std::string& folder, shunt_format format, const Bytes& codes,
               const Bytes& scales, const std::vector<float>& tensor_scale = {}, int slot = 3) {
  SCOPED_TRACE(folder);
  const Rank rank(backend);
  const LoadedLayer layer = load_layer(rank, open_checkpoint(folder));
  const shunt_weights& up = *weights_of(layer).up;
  ASSERT_EQ(up.format, format);
  const auto in_slot = [&](const void* stack, const Bytes& expected) {
    return is_equal(download(rank, stack, slot * expected.size(), expected.size()), expected);
  };
  EXPECT_TRUE(in_slot(up.data, codes));
  EXPECT_TRUE(in_slot(up.scales, scales));
  EXPECT_TRUE(in_slot(up.tensor_scales, bytes_of_floats(tensor_scale)));
}

BACKEND_TEST(Storage, KeepsItsCodesAndScales) {
  const Folder modelopt("qwen3_moe_modelopt_nvfp4");
  SavedTensors tensors = modelopt.tensors();
  expect_up(backend, modelopt.path(), SHUNT_FORMAT_NVFP4, tensors.at(kUp + "weight").bytes,
            tensors.at(kUp + "weight_scale").bytes, {number_in(tensors.at(kUp + "weight_scale_2"))});

  const Folder nvfp4("qwen3_moe_ct_nvfp4");
  tensors = nvfp4.tensors();
  expect_up(backend, nvfp4.path(), SHUNT_FORMAT_NVFP4, tensors.at(kUp + "weight_packed").bytes,
            tensors.at(kUp + "weight_scale").bytes, {1 / number_in(tensors.at(kUp + "weight_global_scale"))});

  const Folder mxfp4("qwen3_moe_ct_mxfp4");
  tensors = mxfp4.tensors();
  expect_up(backend, mxfp4.path(), SHUNT_FORMAT_MXFP4, tensors.at(kUp + "weight_packed").bytes,
            tensors.at(kUp + "weight_scale").bytes);

  const Folder mxfp8("minimax_m3_vl_mxfp8");
  tensors = mxfp8.tensors();
  const std::string up = "language_model.model.layers.0.block_sparse_moe.experts.3.w3.";
  expect_up(backend, mxfp8.path(), SHUNT_FORMAT_MXFP8, tensors.at(up + "weight").bytes,
            tensors.at(up + "weight_scale_inv").bytes);

  const Folder int4("qwen3_moe_ct_int4_g128");
  tensors = int4.tensors();
  expect_up(backend, int4.path(), SHUNT_FORMAT_INT4_G128, tensors.at(kUp + "weight_packed").bytes,
            tensors.at(kUp + "weight_scale").bytes);

  const Folder rows("qwen3_moe_ct_fp8_channel");
  tensors = rows.tensors();
  expect_up(backend, rows.path(), SHUNT_FORMAT_FP8_ROW, tensors.at(kUp + "weight").bytes,
            tensors.at(kUp + "weight_scale").as(SHUNT_DTYPE_F32).bytes);
}

// Each matrix is more than one piece of the loader's, and ends in partial blocks.
TEST(Storage, KeepsItsBytesWhenLoadedInPieces) {
  constexpr int64_t kWidth = 2080;
  const Folder folder;
  folder.write("config.json", R"({"model_type": "olmoe", "hidden_size": 2080, "intermediate_size": 2080,
                                  "num_experts": 1, "num_experts_per_tok": 1})");
  const auto save = [&](const SavedTensors& matrix) {
    SavedTensors tensors = {{kMlp + "gate.weight", saved(Table(1, kWidth), SHUNT_DTYPE_BF16)}};
    for (const char* name : {"gate", "up", "down"})
      tensors.merge(renamed(matrix, "@", kMlp + "experts.0." + name + "_proj."));
    folder.save(tensors);
  };
  const SavedTensor half{"F32", {}, bytes_of_floats({0.5F})};
  const SavedTensor e4m3{"F8_E4M3", {kWidth, kWidth}, pattern(kWidth * kWidth)};
  const SavedTensor e2m1{"U8", {kWidth, kWidth / 2}, pattern(kWidth * kWidth / 2)};

  const SavedTensor scales{"F8_E4M3", {kWidth, kWidth / 16}, pattern(kWidth * kWidth / 16)};
  save({{"@weight", e2m1}, {"@weight_scale", scales}, {"@weight_scale_2", half}});
  expect_up(SHUNT_BACKEND_CPU, folder.path(), SHUNT_FORMAT_NVFP4, e2m1.bytes, scales.bytes, {0.5F}, 0);

  save({{"@weight", e4m3}, {"@weight_scale", half}});
  expect_up(SHUNT_BACKEND_CPU, folder.path(), SHUNT_FORMAT_FP8, e4m3.bytes, bytes_of_floats(std::vector(17 * 17, 0.5F)),
            {}, 0);

  constexpr int64_t kBlocks = kWidth / 32;
  const SavedTensor squares{"F8_E8M0", {kBlocks, kBlocks}, pattern(kBlocks * kBlocks)};
  Bytes repeated(kWidth * kBlocks);
  for (int64_t at = 0; at < kWidth * kBlocks; ++at)
    repeated[at] = squares.bytes[at / kBlocks / 32 * kBlocks + at % kBlocks];
  save({{"@weight", e4m3}, {"@scale", squares}});
  expect_up(SHUNT_BACKEND_CPU, folder.path(), SHUNT_FORMAT_MXFP8, e4m3.bytes, repeated, {}, 0);
}

TEST(Storage, MayBeSpelledAsDeepSeeksFp4) {
  expect_same_tensors("qwen3_moe_ct_mxfp4", [](SavedTensors& tensors) {
    tensors = renamed(renamed(tensors, "weight_packed", "weight"), "weight_scale", "scale");
    for (auto& [name, tensor] : tensors) {
      if (tensor.type == "U8") tensor.type = name.ends_with("scale") ? "F8_E8M0" : "I8";
    }
  });
}

TEST(Storage, MayBeFusedAndTransposed) {
  const auto fuse = [](SavedTensors& tensors, const std::string& suffix) {
    stack_experts(tensors, "gate_up_proj" + suffix, {"gate_proj.weight" + suffix, "up_proj.weight" + suffix});
    stack_experts(tensors, "down_proj" + suffix, {"down_proj.weight" + suffix});
  };
  expect_same_tensors("qwen3_moe_ct_mxfp4", [&](SavedTensors& tensors) {
    for (const char* suffix : {"_packed", "_scale"}) fuse(tensors, suffix);
  });
  expect_same_tensors("glm_moe_dsa_fp8", [&](SavedTensors& tensors) {
    for (const char* suffix : {"", "_scale_inv"}) fuse(tensors, suffix);
    for (auto& [name, tensor] : tensors) {
      if (tensor.shape.size() == 3) tensor = tensor.transposed();
    }
  });

  // Gate and up share one scale here, so the 64 gate rows need not fill a block.
  const Folder folder("qwen3_moe_ct_fp8_tensor");
  folder.configure("quantization_config", R"({"quant_method": "fp8", "weight_block_size": null})");
  SavedTensors tensors;
  for (auto [name, tensor] : folder.tensors()) {
    if (name.ends_with("weight_scale")) tensor.shape = {1, 1};
    if (!name.ends_with("input_scale")) tensors[replace_all(name, "_scale", "_scale_inv")] = tensor;
  }
  for (auto& [name, tensor] : tensors) {
    if (name.ends_with("up_proj.weight_scale_inv")) tensor = tensors.at(replace_all(name, "up_proj", "gate_proj"));
  }
  folder.save(tensors);
  const Table apart = result_of("qwen3_moe_ct_fp8_tensor", folder.path());
  fuse(tensors, "");
  stack_experts(tensors, "gate_up_proj_scale_inv", {"gate_proj.weight_scale_inv"});
  stack_experts(tensors, "down_proj_scale_inv", {"down_proj.weight_scale_inv"});
  folder.save(tensors);
  EXPECT_TRUE(is_equal(result_of("qwen3_moe_ct_fp8_tensor", folder.path()), apart));
}

TEST(Storage, MayDifferFromLayerToLayer) {
  const Folder folder("qwen3_moe_modelopt_nvfp4");
  SavedTensors tensors = folder.tensors();
  tensors.merge(renamed(Folder("qwen3_moe_modelopt_fp8").tensors(), "layers.0.", "layers.1."));
  folder.save(tensors);
  folder.configure("num_hidden_layers", "2");
  folder.replace("hf_quant_config.json", "NVFP4", "MIXED_PRECISION");
  int layer = 0;
  for (const char* sample : {"qwen3_moe_modelopt_nvfp4", "qwen3_moe_modelopt_fp8"}) {
    EXPECT_TRUE(is_equal(result_of(sample, folder.path(), layer++), result_of(sample, sample_folder(sample))))
        << sample;
  }
}

TEST(Storage, MayDeclareItsScalesFormat) {
  for (const std::string format : {"\"ue8m0\"", "\"float\"", "null"}) {
    expect_same("glm_moe_dsa_fp8", [&](const Folder& folder) {
      folder.configure("quantization_config", R"({"quant_method": "fp8", "scale_fmt": )" + format + "}");
    });
  }
}

// Beside four-bit experts, which take BF16 activations, block FP8 with such scales is held exactly as MXFP8.
TEST(Storage, IsHeldToItsScalesFormat) {
  const Folder folder("deepseek_v4_fp4");
  const auto save_shared_scales = [&](double factor) {
    SavedTensors tensors = Folder("deepseek_v4_fp4").tensors();
    for (auto& [name, tensor] : tensors) {
      if (name.find("shared") == std::string::npos || !name.ends_with("scale")) continue;
      Table scales(tensor.shape[0], tensor.shape[1]);
      std::ranges::transform(tensor.bytes, scales.values.begin(),
                             [&](int byte) { return std::ldexp(factor, byte - 127); });
      tensor = saved(scales, SHUNT_DTYPE_F32);
    }
    folder.save(tensors);
  };
  const Table expected = result_of("deepseek_v4_fp4", folder.path());
  save_shared_scales(1);
  EXPECT_EQ(describe(folder.path()).shared_format, SHUNT_FORMAT_MXFP8);
  EXPECT_TRUE(is_equal(result_of("deepseek_v4_fp4", folder.path()), expected));

  save_shared_scales(1.5);
  EXPECT_STATUS(try_load_alone(folder.path()), SHUNT_ERROR_FILE, "scale_fmt says that all are powers of two");
  folder.replace("config.json", "ue8m0", "float");
  EXPECT_EQ(describe(folder.path()).shared_format, SHUNT_FORMAT_FP8);
  EXPECT_OK(try_loading(folder.path()));
}

TEST(Storage, IsRefusedByItsTensorsIfNoFormatHoldsIt) {
  const auto expect_refused = [](const SavedTensors& matrix, shunt_status status, const std::string& cause) {
    const Folder folder("qwen3_moe_modelopt_nvfp4");
    SavedTensors tensors = folder.tensors();
    std::erase_if(tensors, [](const auto& each) { return each.first.starts_with(kUp); });
    tensors.merge(renamed(matrix, "@", kUp));
    folder.save(tensors);
    EXPECT_STATUS(try_loading(folder.path()), status, cause);
  };
  const SavedTensor packed{"U8", {64, 64}, Bytes(4096)};
  const SavedTensor row_scales = saved(Table(64, 1), SHUNT_DTYPE_F32);
  const SavedTensor block_scales{"F8_E4M3", {64, 8}, Bytes(512)};
  expect_refused({{"@qweight", {"I32", {16, 64}, Bytes(4096)}}}, SHUNT_ERROR_UNSUPPORTED, "qweight is I32");
  expect_refused({{"@weight_packed", {"I32", {64, 16}, Bytes(4096)}}}, SHUNT_ERROR_FILE,
                 "no tensor named " + kUp + "weight_scale");
  expect_refused({{"@weight", {"I8", {64, 64}, Bytes(4096)}}, {"@weight_scale_inv", row_scales}},
                 SHUNT_ERROR_UNSUPPORTED, "is I8 with F32 scales");
  expect_refused({{"@weight", packed}, {"@weight_scale", block_scales}}, SHUNT_ERROR_FILE,
                 "no tensor named " + kUp + "weight_scale_2");
  expect_refused({{"@weight", packed}, {"@weight_scale", block_scales}, {"@weight_scale_2", row_scales}},
                 SHUNT_ERROR_FILE, "it must hold one number");
  expect_refused({{"@weight", packed}, {"@weight_scale", {"F8_E4M3", {64, 4}, Bytes(256)}}}, SHUNT_ERROR_FILE,
                 "implies [64, 8]");

  const Folder folder("qwen3_moe_modelopt_nvfp4");
  folder.replace("hf_quant_config.json", "NVFP4", "NVFP4_AWQ");
  EXPECT_STATUS(try_loading(folder.path()), SHUNT_ERROR_UNSUPPORTED, "hf_quant_config.json: unsupported quantisation");
}

}  // namespace
}  // namespace shunt::test
