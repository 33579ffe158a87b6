// What a loaded layer holds: which experts, in which bytes.
#include <algorithm>
#include <cstring>
#include <thread>

#include "arguments/probe.h"
#include "checkpoint/loading.h"
#include "support/allocations.h"
#include "support/backend.h"
#include "support/compare.h"
#include "support/device_array.h"
#include "support/numbers.h"
#include "support/random.h"

namespace shunt::test {
namespace {

const std::string kExperts = "model.layers.0.mlp.experts.";

// Slot `slot` of `loaded` must be what shunt_weights_convert makes of `stored`.
void expect_converted(const Rank& rank, const shunt_weights& loaded, int slot, const SavedTensor& stored) {
  const int64_t n = stored.shape[0];
  const int64_t k = stored.shape[1];
  size_t code_bytes = 0;
  size_t scale_bytes = 0;
  REQUIRE_OK(shunt_weights_query_bytes(loaded.format, n, k, &code_bytes, &scale_bytes));
  Bytes codes(code_bytes);
  Bytes scales(scale_bytes);
  Bytes tensor_scale(stored_format(loaded.format) == SHUNT_FORMAT_NVFP4 ? sizeof(float) : 0);
  REQUIRE_OK(shunt_weights_convert(stored.bytes.data(), SHUNT_DTYPE_BF16, n, k, loaded.format, codes.data(),
                                   scales.data(), reinterpret_cast<float*>(tensor_scale.data())));
  EXPECT_TRUE(is_equal(download(rank, loaded.data, slot * code_bytes, code_bytes), codes));
  EXPECT_TRUE(is_equal(download(rank, loaded.scales, slot * scale_bytes, scale_bytes), scales));
  EXPECT_TRUE(is_equal(download(rank, loaded.tensor_scales, slot * sizeof(float), tensor_scale.size()), tensor_scale));
}

BACKEND_TEST(Layer, HoldsTheExpertsOfItsSlots) {
  const Rank rank(backend);
  const SavedTensors tensors = read_tensors(sample_folder("olmoe") + "/model.safetensors");
  const std::vector<int32_t> slots = {0, 1, 2, 3, 7, 7, 4, 5, 6, 0};
  const LoadedLayer layer = load_layer(rank, open_checkpoint(sample_folder("olmoe")),
                                       {.slot_experts = slots.data(), .rank = 1, .num_ranks = 3, .num_slots = 10});
  for (int slot = 0; slot < 3; ++slot) {
    const std::string expert = kExperts + std::to_string(slots[4 + slot]);
    expect_converted(rank, *weights_of(layer).gate, slot, tensors.at(expert + ".gate_proj.weight"));
    expect_converted(rank, *weights_of(layer).up, slot, tensors.at(expert + ".up_proj.weight"));
    expect_converted(rank, *weights_of(layer).down, slot, tensors.at(expert + ".down_proj.weight"));
  }
}

TEST(Layer, NeedsNoShardOfOtherRanksExperts) {
  const Folder folder("qwen3_moe");
  const SavedTensors tensors = folder.tensors();
  folder.shard(static_cast<int>(tensors.size()));
  const auto position = std::distance(tensors.begin(), tensors.find(kExperts + "7.up_proj.weight"));
  folder.remove("shard-" + std::to_string(position) + ".safetensors");
  const Rank rank(SHUNT_BACKEND_CPU);
  const LoadedLayer layer = load_layer(rank, open_checkpoint(folder.path()), {.rank = 1, .num_ranks = 3});
  expect_converted(rank, *weights_of(layer).up, 2, tensors.at(kExperts + "5.up_proj.weight"));
}

BACKEND_TEST(Layer, KeepsMxfp4AsStored) {
  const Rank rank(backend);
  const SavedTensors tensors = read_tensors(sample_folder("gpt_oss_mxfp4") + "/model.safetensors");
  const LoadedLayer layer = load_layer(rank, open_checkpoint(sample_folder("gpt_oss_mxfp4")));
  const shunt_weights& gate = *weights_of(layer).gate;
  const Bytes& codes = tensors.at(kExperts + "gate_up_proj_blocks").bytes;
  const Bytes& scales = tensors.at(kExperts + "gate_up_proj_scales").bytes;
  EXPECT_TRUE(is_equal(download(rank, gate.data, 0, codes.size()), codes));
  EXPECT_TRUE(is_equal(download(rank, gate.scales, 0, scales.size()), scales));
  EXPECT_EQ(weights_of(layer).up->data, static_cast<const uint8_t*>(gate.data) + 128 / 2);
  EXPECT_EQ(gate.row_stride, 2 * 128);
}

// The stored layer, once its gate and up are apart and packed on the device, has the same bytes.
BACKEND_TEST(Layer, LoadsStraightIntoAPackedForm) {
  const Rank rank(backend);
  for (const shunt_format format : {SHUNT_FORMAT_MXFP4_PACKED, SHUNT_FORMAT_MXFP4_W4A8}) {
    const auto checkpoint = open_checkpoint(sample_folder("gpt_oss_mxfp4"));
    auto desc = sized<shunt_moe_desc>();
    REQUIRE_OK(shunt_checkpoint_describe(checkpoint.get(), 0, &desc));
    const LoadedLayer stored = load_layer(rank, checkpoint);
    const LoadedLayer packed = load_layer(rank, checkpoint, {.has_format = 1, .format = format});
    const size_t bytes = desc.num_experts * desc.hidden * desc.intermediate / 2;
    const DeviceArray expected(rank, bytes);
    for (const auto matrix : {&shunt_moe_weights::gate, &shunt_moe_weights::up, &shunt_moe_weights::down}) {
      const shunt_weights& source = *(weights_of(stored).*matrix);
      const int64_t k = matrix == &shunt_moe_weights::down ? desc.intermediate : desc.hidden;
      const auto args = sized<shunt_pack_args>({.input = source.data,
                                                .row_stride = source.row_stride,
                                                .expert_stride = source.expert_stride,
                                                .output = expected.data(),
                                                .n = desc.hidden * desc.intermediate / k,
                                                .k = k,
                                                .num_experts = desc.num_experts,
                                                .format = format});
      REQUIRE_OK(shunt_weights_pack(rank.context(), &args, rank.stream()));
      EXPECT_EQ((weights_of(packed).*matrix)->format, format);
      EXPECT_TRUE(is_equal(download(rank, (weights_of(packed).*matrix)->data, 0, bytes), expected.read()));
    }
  }
}

TEST(Layer, KeepsTheRoutersDtype) {
  const Folder folder("olmoe");
  SavedTensors tensors = folder.tensors();
  const SavedTensor router = tensors["model.layers.0.mlp.gate.weight"] =
      saved(Random().table(8, 128, SHUNT_DTYPE_F32), SHUNT_DTYPE_F32);
  folder.save(tensors);
  const Rank rank(SHUNT_BACKEND_CPU);
  const LoadedLayer layer = load_layer(rank, open_checkpoint(folder.path()));
  EXPECT_EQ(weights_of(layer).router->dtype, SHUNT_DTYPE_F32);
  EXPECT_TRUE(is_equal(download(rank, weights_of(layer).router->matrix, 0, router.bytes.size()), router.bytes));
}

// Each matrix is more than one piece of the loader's, and ends in partial blocks.
BACKEND_TEST(Layer, ConvertsInPiecesOnSeveralThreads) {
  constexpr int64_t kHidden = 2080;
  constexpr int64_t kWidth = 2336;
  const Bytes pool = to_bytes(Random().table(1, 10007, SHUNT_DTYPE_BF16), SHUNT_DTYPE_BF16);
  Bytes values;
  while (std::ssize(values) < 2 * kHidden * kWidth) values.insert(values.end(), pool.begin(), pool.end());
  values.resize(2 * kHidden * kWidth);
  const SavedTensor up{"BF16", {kWidth, kHidden}, values};
  const SavedTensor down{"BF16", {kHidden, kWidth}, values};
  const Folder folder;
  folder.write("config.json", R"({"model_type": "olmoe", "hidden_size": 2080, "intermediate_size": 2336,
                                  "num_experts": 1, "num_experts_per_tok": 1})");
  folder.save({{"model.layers.0.mlp.gate.weight", saved(Table(1, kHidden), SHUNT_DTYPE_BF16)},
               {kExperts + "0.gate_proj.weight", up},
               {kExperts + "0.up_proj.weight", up},
               {kExperts + "0.down_proj.weight", down}});

  const Rank rank(backend);
  std::vector<shunt_format> formats(std::begin(kFormats), std::end(kFormats));
  formats.push_back(SHUNT_FORMAT_NVFP4_PACKED);
  for (const shunt_format format : formats) {
    SCOPED_TRACE(format_name(format));
    struct Seen {
      std::thread::id thread = std::this_thread::get_id();
      std::vector<int64_t> done;
      int64_t total = 0;
    } seen;
    const auto record = [](void* user_data, int64_t done, int64_t total) {
      Seen& so_far = *static_cast<Seen*>(user_data);
      EXPECT_EQ(so_far.thread, std::this_thread::get_id());
      so_far.done.push_back(done);
      so_far.total = total;
    };
    const LoadedLayer layer = load_layer(rank, open_checkpoint(folder.path()),
                                         {.progress = record, .user_data = &seen, .has_format = 1, .format = format});
    expect_converted(rank, *weights_of(layer).up, 0, up);
    expect_converted(rank, *weights_of(layer).down, 0, down);
    ASSERT_FALSE(seen.done.empty());
    EXPECT_TRUE(std::is_sorted(seen.done.begin(), seen.done.end()));
    EXPECT_EQ(seen.done.back(), seen.total);
    EXPECT_GE(seen.total, 3 * kHidden * kWidth / 2);
  }
}

TEST(Layer, SeesAFileCutAfterOpening) {
  const Folder folder("olmoe");
  const Checkpoint checkpoint = open_checkpoint(folder.path());
  folder.write("model.safetensors", folder.read("model.safetensors").substr(0, 50'000));
  const Rank rank(SHUNT_BACKEND_CPU);
  const auto desc = sized<shunt_layer_desc>();
  shunt_layer* layer = nullptr;
  EXPECT_STATUS(shunt_layer_load(rank.context(), checkpoint.get(), &desc, &layer), SHUNT_ERROR_FILE, "cut short");
}

TEST(Layer, SeesAFileReplacedAfterOpening) {
  const Folder folder("olmoe");
  const Checkpoint checkpoint = open_checkpoint(folder.path());
  SavedTensors tensors = folder.tensors();
  tensors["a"] = {"U8", {24}, Bytes(24)};
  folder.save(tensors);
  const Rank rank(SHUNT_BACKEND_CPU);
  expect_converted(rank, *weights_of(load_layer(rank, checkpoint)).up, 5, tensors.at(kExperts + "5.up_proj.weight"));
}

// Parsing allocates for every tensor, so a thread that parses nothing allocates the same whatever the header lists.
TEST(Checkpoint, ParsesEachHeaderOnceForAllThreads) {
  const auto allocations_of_second_thread = [](int other_tensors, bool is_sharded) {
    const Folder folder("olmoe");
    SavedTensors tensors = folder.tensors();
    for (int index = 0; index < other_tensors; ++index) tensors["other." + std::to_string(index)] = {"U8", {0}, {}};
    folder.save(tensors);
    if (is_sharded) folder.shard(1);
    const Checkpoint checkpoint = open_checkpoint(folder.path());
    const Rank rank(SHUNT_BACKEND_CPU);
    std::thread([&] { load_layer(rank, checkpoint); }).join();
    auto desc = sized<shunt_moe_desc>();
    return count_allocations([&] { REQUIRE_OK(shunt_checkpoint_describe(checkpoint.get(), 0, &desc)); });
  };
  for (const bool is_sharded : {false, true}) {
    EXPECT_EQ(allocations_of_second_thread(1000, is_sharded), allocations_of_second_thread(0, is_sharded));
  }
}

TEST(Layer, RefusesBadArguments) {
  const Rank rank(SHUNT_BACKEND_CPU);
  const Checkpoint opened = open_checkpoint(sample_folder("gpt_oss"));
  std::vector<int32_t> slots = {3, 1};
  auto fields = sized<shunt_layer_desc>(
      {.slot_experts = slots.data(), .num_ranks = 2, .num_slots = 2, .has_format = 1, .has_shared_format = 1});
  shunt_context* context = rank.context();
  const shunt_checkpoint* checkpoint = opened.get();
  const shunt_layer_desc* desc = &fields;
  shunt_layer* loaded = nullptr;
  shunt_layer** layer = &loaded;
  const auto load = [&] {
    const shunt_status status = shunt_layer_load(context, checkpoint, desc, layer);
    shunt_layer_destroy(std::exchange(loaded, nullptr));
    return status;
  };
  const Probe probe(load);
  probe.refuses("context", context, {nullptr});
  probe.refuses("checkpoint", checkpoint, {nullptr});
  probe.refuses("layer", layer, {nullptr});
  probe.structure("desc", desc);
  probe.accepts_other_sizes(desc);
  probe.range("layer", fields.layer, 0, 0);
  probe.range("desc.rank", fields.rank, 0, 1);
  probe.range("desc.num_ranks", fields.num_ranks, 0, SHUNT_MAX_RANKS);
  probe.range("desc.num_slots", fields.num_slots, 1, SHUNT_MAX_EXPERTS);
  probe.range("desc.format", fields.format, 0, kLastFormat);
  probe.range("desc.shared_format", fields.shared_format, 0, kLastFormat);
  probe.range("desc.slot_experts", slots[1], 0, 7);
  probe.pointer("desc.slot_experts", fields.slot_experts, alignof(int32_t));
  expect_to_survive_failing_allocations(load);
  fields.format = SHUNT_FORMAT_FP8;
  probe.refuses("desc.has_format", fields.has_format, {0});
  fields.shared_format = SHUNT_FORMAT_FP8;
  probe.refuses("desc.has_shared_format", fields.has_shared_format, {0});

  const shunt_moe_weights* weights = nullptr;
  EXPECT_INVALID(shunt_layer_get_weights(nullptr, &weights), "layer");
  EXPECT_INVALID(shunt_layer_get_weights(load_layer(rank, opened).get(), nullptr), "weights");
}

TEST(Checkpoint, RefusesBadArguments) {
  const std::string folder = sample_folder("granitemoe");
  const Checkpoint opened = open_checkpoint(folder);
  shunt_checkpoint* checkpoint = opened.get();
  EXPECT_INVALID(shunt_checkpoint_open(nullptr, &checkpoint), "folder is null");
  EXPECT_EQ(checkpoint, nullptr);
  EXPECT_INVALID(shunt_checkpoint_open("", &checkpoint), "folder is empty");
  EXPECT_INVALID(shunt_checkpoint_open(folder.c_str(), nullptr), "checkpoint");

  auto info = sized<shunt_checkpoint_info>();
  auto desc = sized<shunt_moe_desc>();
  shunt_checkpoint_info* info_pointer = &info;
  shunt_moe_desc* desc_pointer = &desc;
  EXPECT_INVALID(shunt_checkpoint_get_info(nullptr, &info), "checkpoint");
  EXPECT_INVALID(shunt_checkpoint_describe(nullptr, 0, &desc), "checkpoint");
  Probe([&] { return shunt_checkpoint_get_info(opened.get(), info_pointer); }).structure("info", info_pointer);
  Probe([&] { return shunt_checkpoint_describe(opened.get(), 0, desc_pointer); }).structure("desc", desc_pointer);
  expect_to_survive_failing_allocations([&] {
    const shunt_status status = shunt_checkpoint_open(folder.c_str(), &checkpoint);
    shunt_checkpoint_destroy(checkpoint);
    return status;
  });
}

}  // namespace
}  // namespace shunt::test
