// Checkpoints as people have them. Each must give the very bits that the sample it was made from gives.
#include <cmath>
#include <functional>

#include "checkpoint/loading.h"
#include "support/compare.h"

namespace shunt::test {
namespace {

TEST(CleanCheckpoint, MayBeSharded) {
  for (const Sample& sample : samples()) expect_same(sample.name, [](const Folder& folder) { folder.shard(7); });
}

TEST(CleanCheckpoint, MayHaveAHeaderOfAnyLength) {
  for (const Sample& sample : samples()) {
    expect_same(sample.name,
                [](const Folder& folder) { folder.write("model.safetensors", serialize(folder.tensors(), 1)); });
  }
}

TEST(CleanCheckpoint, MayLieInAHubCache) {
  const auto cache = [](const Folder& folder) {
    folder.shard(2);
    for (const std::string& name : folder.list()) {
      folder.move(name, "models--a--b/blobs/" + name + ".blob");
      folder.link("models--a--b/snapshots/0da7/" + name, "../../blobs/" + name + ".blob");
    }
    folder.write("models--a--b/refs/main", "0da7\n");
  };
  expect_same("olmoe", cache, "models--a--b/snapshots/0da7");
  expect_same("olmoe", cache, "models--a--b");
}

TEST(CleanCheckpoint, MayHaveSpacesAndAccentsInItsPath) {
  const std::string inside = "mes modèles/{été} 100%/";
  expect_same(
      "mixtral",
      [&](const Folder& folder) {
        for (const std::string& name : folder.list()) folder.move(name, inside + name);
      },
      inside);
}

TEST(CleanCheckpoint, MayComeFromAWindowsEditor) {
  expect_same("qwen3_moe", [](const Folder& folder) {
    folder.shard(2);
    for (const char* name : {"config.json", "model.safetensors.index.json"}) {
      folder.write(name, "\xEF\xBB\xBF" + replace_all(folder.read(name), "\n", "\r\n"));
    }
  });
}

TEST(CleanCheckpoint, MayEndInAnyWhiteSpace) {
  expect_same("olmoe", [](const Folder& folder) { folder.write("config.json", folder.read("config.json") + "\f \v"); });
}

TEST(CleanCheckpoint, MayBeInUtf16) {
  for (const auto& [is_big_endian, stray_byte] : {std::pair(false, ""), {true, ""}, {false, "\n"}, {true, "\n"}}) {
    expect_same("qwen3_moe", [&](const Folder& folder) {
      std::u16string units = u"\uFEFF{\"_name_or_path\": \"mod\u00E8le \U0001F600\",";
      for (const char c : folder.read("config.json").substr(1)) units += static_cast<char16_t>(c);
      std::string bytes;
      for (const char16_t unit : units) {
        bytes += static_cast<char>(is_big_endian ? unit >> 8 : unit);
        bytes += static_cast<char>(is_big_endian ? unit : unit >> 8);
      }
      folder.write("config.json", bytes + stray_byte);
    });
  }
}

TEST(CleanCheckpoint, TakesTheLastOfARepeatedKey) {
  expect_same("olmoe", [](const Folder& folder) {
    folder.shard(2);
    folder.write("config.json", R"({"num_experts_per_tok": 1,)" + folder.read("config.json").substr(1));
    folder.replace("model.safetensors.index.json", R"("weight_map": {)",
                   R"("weight_map": {"model.layers.0.mlp.gate.weight": "gone",)");
  });
}

TEST(CleanCheckpoint, MayNestUpToTheLimit) {
  expect_same("olmoe", [](const Folder& folder) {
    const std::string lists = std::string(SHUNT_MAX_JSON_DEPTH - 2, '[') + std::string(SHUNT_MAX_JSON_DEPTH - 2, ']');
    folder.configure("note", "[" + lists + "," + lists + "]");
  });
}

TEST(CleanCheckpoint, MayHoldPythonsConstants) {
  expect_same("granitemoe", [](const Folder& folder) {
    folder.configure("note", R"("a \" NaN [[[ \\")");
    folder.configure("time_step_limit", "[0.0, Infinity, -Infinity, NaN]");
  });
}

TEST(CleanCheckpoint, MayComeFromTransformers4) {
  expect_same("qwen3_moe", [](const Folder& folder) {
    folder.replace("config.json", "num_local_experts", "num_experts");
    folder.replace("config.json", "\"dtype\"", "\"torch_dtype\"");
    folder.configure("mlp_only_layers", "null");
    folder.configure("quantization_config", "null");
    folder.configure("hidden_size", "128.0");
  });
}

TEST(CleanCheckpoint, MayBeKimiK2) {
  expect_same("deepseek_v3", [](const Folder& folder) {
    folder.configure("model_type", "\"kimi_k2\"");
    folder.configure("scoring_func", "\"sigmoid\"");
    folder.configure("topk_method", "\"noaux_tc\"");
    folder.configure("moe_layer_freq", "1");
  });
}

TEST(CleanCheckpoint, TakesTransformersDefaults) {
  const auto without = [](const std::vector<std::string>& keys) {
    return [keys](const Folder& folder) {
      for (const std::string& key : keys) folder.configure(key, "");
    };
  };
  expect_same("deepseek_v3", without({"norm_topk_prob", "routed_scaling_factor", "n_shared_experts", "hidden_act"}));
  expect_same("olmoe", without({"norm_topk_prob", "num_hidden_layers"}));
  expect_same("mixtral", without({"num_local_experts", "num_experts_per_tok"}));

  const Folder qwen("qwen3_moe");
  without({"norm_topk_prob", "num_experts_per_tok"})(qwen);
  EXPECT_EQ(describe(qwen.path()).renormalize, 0);
  EXPECT_EQ(describe(qwen.path()).top_k, 8);
  EXPECT_EQ(describe(sample_folder("gpt_oss")).activation_limit, 7.0F);
}

TEST(CleanCheckpoint, MayNameAnotherActivation) {
  const Folder folder("mixtral");
  folder.configure("hidden_act", "\"gelu\"");
  EXPECT_EQ(describe(folder.path()).activation, SHUNT_ACTIVATION_GEGLU);
  folder.configure("hidden_act", "\"gelu_pytorch_tanh\"");
  EXPECT_EQ(describe(folder.path()).activation, SHUNT_ACTIVATION_GEGLU_TANH);
  const Folder gpt_oss("gpt_oss");
  gpt_oss.configure("swiglu_limit", "2.5");
  EXPECT_EQ(describe(gpt_oss.path()).activation_limit, 2.5F);
}

TEST(CleanCheckpoint, MayStartWithDenseLayers) {
  const Folder folder("deepseek_v3");
  folder.configure("first_k_dense_replace", "");
  folder.configure("num_hidden_layers", "5");
  folder.save(renamed(folder.tensors(), "layers.0.", "layers.3."));
  auto info = sized<shunt_checkpoint_info>();
  const Checkpoint checkpoint = open_checkpoint(folder.path());
  EXPECT_OK(shunt_checkpoint_get_info(checkpoint.get(), &info));
  EXPECT_STREQ(info.model_type, "deepseek_v3");
  EXPECT_EQ(info.num_layers, 5);
  EXPECT_EQ(info.first_moe_layer, 3);
  EXPECT_OK(try_loading(folder.path(), 3));
  EXPECT_INVALID(try_loading(folder.path(), 2), "config.json makes a dense layer; the first with experts is 3");
  EXPECT_INVALID(try_loading(folder.path(), 5), "has layers 0 to 4");
}

TEST(CleanCheckpoint, MayLackTheModelPrefix) {
  expect_same("olmoe", [](const Folder& folder) { folder.save(renamed(folder.tensors(), "model.", "")); });
}

TEST(CleanCheckpoint, MayHaveFusedExperts) {
  expect_same("deepseek_v3", [](const Folder& folder) {
    SavedTensors tensors = folder.tensors();
    stack_experts(tensors, "gate_up_proj", {"gate_proj.weight", "up_proj.weight"});
    stack_experts(tensors, "down_proj", {"down_proj.weight"});
    folder.save(tensors);
  });
  expect_same("mixtral", [](const Folder& folder) {
    SavedTensors tensors = renamed(folder.tensors(), "block_sparse_moe", "mlp");
    stack_experts(tensors, "gate_up_proj", {"w1.weight", "w3.weight"});
    stack_experts(tensors, "down_proj", {"w2.weight"});
    folder.save(tensors);
  });
  expect_same("granitemoe", [](const Folder& folder) {
    SavedTensors tensors = renamed(folder.tensors(), "router.layer", "router");
    tensors = renamed(tensors, "input_linear.weight", "experts.gate_up_proj");
    folder.save(renamed(tensors, "output_linear.weight", "experts.down_proj"));
  });
}

TEST(CleanCheckpoint, MayHaveFusedFp8Experts) {
  const Folder folder("qwen3_moe_fp8");
  folder.configure("moe_intermediate_size", "128");  // whole blocks: the sample's 192 are refused
  SavedTensors tensors = folder.tensors();
  for (auto& [name, tensor] : tensors) {
    if (name.find("experts") == std::string::npos) continue;
    int64_t& width = tensor.shape[name.find("down") == std::string::npos ? 0 : 1];
    const int64_t narrower = name.ends_with("scale_inv") ? 1 : 128;
    tensor.bytes.resize(tensor.bytes.size() / width * narrower);
    width = narrower;
  }
  folder.save(tensors);
  const Table apart = result_of("qwen3_moe_fp8", folder.path());
  for (const std::string suffix : {"", "_scale_inv"}) {
    stack_experts(tensors, "gate_up_proj" + suffix, {"gate_proj.weight" + suffix, "up_proj.weight" + suffix});
    stack_experts(tensors, "down_proj" + suffix, {"down_proj.weight" + suffix});
  }
  folder.save(tensors);
  EXPECT_TRUE(is_equal(result_of("qwen3_moe_fp8", folder.path()), apart));
}

TEST(CleanCheckpoint, MayBeInF16OrF32) {
  for (const char* sample : {"deepseek_v3", "granitemoe", "gpt_oss"}) {
    const Folder folder(sample);
    SavedTensors tensors = folder.tensors();
    const auto result_in = [&](shunt_dtype dtype) {
      for (auto& [name, tensor] : tensors) tensor = tensor.as(dtype);
      folder.save(tensors);
      return result_of(sample, folder.path());
    };
    const Table in_f16 = result_in(SHUNT_DTYPE_F16);  // first, so that all three hold the same values
    EXPECT_TRUE(is_equal(result_in(SHUNT_DTYPE_F32), in_f16)) << sample;
    EXPECT_TRUE(is_equal(result_in(SHUNT_DTYPE_BF16), in_f16)) << sample;
  }
}

TEST(CleanCheckpoint, MayHaveScalesOfAnyListedType) {
  const Folder folder("qwen3_moe_fp8");
  const auto result_with = [&, original = folder.tensors()](const std::function<SavedTensor(const Table&)>& store) {
    SavedTensors tensors = original;
    int exponent = 0;
    for (auto& [name, tensor] : tensors) {
      if (!name.ends_with("scale_inv")) continue;
      Table scales = tensor.table();
      for (double& scale : scales.values) scale = std::ldexp(1, -9 - exponent++ % 5);
      tensor = store(scales);
    }
    folder.save(tensors);
    return result_of("qwen3_moe_fp8", folder.path());
  };
  const Table expected = result_with([](const Table& scales) { return saved(scales, SHUNT_DTYPE_F32); });
  for (const shunt_dtype dtype : {SHUNT_DTYPE_BF16, SHUNT_DTYPE_F16}) {
    EXPECT_TRUE(is_equal(result_with([&](const Table& scales) { return saved(scales, dtype); }), expected));
  }
  for (const char* type : {"F8_E8M0", "U8"}) {
    const auto exponents = [&](const Table& scales) {
      SavedTensor tensor{type, {scales.rows, scales.columns}};
      for (const double scale : scales.values) tensor.bytes.push_back(127 + std::ilogb(scale));
      return tensor;
    };
    EXPECT_TRUE(is_equal(result_with(exponents), expected)) << type;
  }
}

}  // namespace
}  // namespace shunt::test
