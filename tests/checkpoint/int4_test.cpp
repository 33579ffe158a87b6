// INT4 storages: each is packed here from the same nibbles, one at a time, and must load as the same bytes.
#include <array>

#include "checkpoint/loading.h"
#include "support/backend.h"
#include "support/compare.h"
#include "support/exemptions.h"
#include "support/random.h"

namespace shunt::test {
namespace {

const std::string kMlp = "model.layers.0.mlp.";

using Order = std::array<int, 8>;  // the nibble of a word that each of its eight elements takes
constexpr Order kInOrder = {0, 1, 2, 3, 4, 5, 6, 7};
constexpr Order kAwqOrder = {0, 4, 1, 5, 2, 6, 3, 7};

Table random_nibbles(Random& random, int64_t rows, int64_t columns) {
  Table nibbles(rows, columns);
  for (double& nibble : nibbles.values) nibble = static_cast<double>(random.next() % 16);
  return nibbles;
}

Table turned(const Table& table) {
  Table result(table.columns, table.rows);
  for (int64_t row = 0; row < table.rows; ++row) {
    for (int64_t column = 0; column < table.columns; ++column) result[column][row] = table[row][column];
  }
  return result;
}

// Packs eight neighbours of a row into each word, or with `is_downward` eight of a column.
SavedTensor packed(const Table& nibbles, bool is_downward, int addend = 0, const Order& order = kInOrder) {
  const int64_t columns = is_downward ? nibbles.columns : nibbles.columns / 8;
  SavedTensor words{"I32", {is_downward ? nibbles.rows / 8 : nibbles.rows, columns}, Bytes(nibbles.values.size() / 2)};
  for (int64_t row = 0; row < nibbles.rows; ++row) {
    for (int64_t column = 0; column < nibbles.columns; ++column) {
      const int64_t word = is_downward ? row / 8 * columns + column : row * columns + column / 8;
      const int position = order[(is_downward ? row : column) % 8];
      const int value = (static_cast<int>(nibbles[row][column]) + addend) & 0xF;
      words.bytes[word * 4 + position / 2] |= value << (position % 2 * 4);
    }
  }
  return words;
}

struct Int4Matrix {
  Table codes;
  Table scales;
  Table zero_points;
};

struct Int4Storage {
  std::string name;
  std::string config;
  SavedTensors (*store)(const Int4Matrix& matrix);  // each name starts with "@"
  shunt_dtype scale_dtype = SHUNT_DTYPE_F16;
  bool has_zero_points = true;
};

template <int kZeroPointAddend>
SavedTensors as_gptq(const Int4Matrix& matrix) {
  return {{"@qweight", packed(turned(matrix.codes), true)},
          {"@qzeros", packed(turned(matrix.zero_points), false, kZeroPointAddend)},
          {"@scales", saved(turned(matrix.scales), SHUNT_DTYPE_F16)}};
}

SavedTensors as_awq(const Int4Matrix& matrix) {
  return {{"@qweight", packed(turned(matrix.codes), false, 0, kAwqOrder)},
          {"@qzeros", packed(turned(matrix.zero_points), false, 0, kAwqOrder)},
          {"@scales", saved(turned(matrix.scales), SHUNT_DTYPE_F16)}};
}

SavedTensors as_compressed_tensors(const Int4Matrix& matrix) {
  return {{"@weight_packed", packed(matrix.codes, false)},
          {"@weight_zero_point", packed(matrix.zero_points, true)},
          {"@weight_scale", saved(matrix.scales, SHUNT_DTYPE_BF16)}};
}

SavedTensors as_w4afp8(const Int4Matrix& matrix) {
  return {{"@weight", {"I8", {matrix.codes.rows, matrix.codes.columns / 2}, packed(matrix.codes, false, -8).bytes}},
          {"@weight_scale_inv", saved(matrix.scales, SHUNT_DTYPE_F32)}};
}

std::vector<Int4Storage> int4_storages() {
  return {{"compressed_tensors", R"("compressed-tensors")", as_compressed_tensors, SHUNT_DTYPE_BF16},
          {"gptq", R"("gptq")", as_gptq<-1>},
          {"gptq_v2", R"("gptq", "checkpoint_format": "gptq_v2")", as_gptq<0>},
          {"awq", R"("awq")", as_awq},
          {"w4afp8", R"("w4afp8")", as_w4afp8, SHUNT_DTYPE_F16, false}};
}

// The expert's three matrices are square and alike.
void expect_kept(shunt_backend backend, const Int4Storage& storage, int64_t width, int64_t group, shunt_format format) {
  SCOPED_TRACE(testing::Message() << "width " << width << ", group " << group);
  Random random;
  const int64_t groups = (width + group - 1) / group;
  Int4Matrix matrix{random_nibbles(random, width, width), random_nibbles(random, width, groups),
                    random_nibbles(random, width, groups)};
  for (double& scale : matrix.scales.values) scale = (scale + 1) / 64;

  const Folder folder;
  folder.write("config.json", R"({"model_type": "olmoe", "num_experts": 1, "num_experts_per_tok": 1})");
  for (const char* key : {"hidden_size", "intermediate_size"}) folder.configure(key, std::to_string(width));
  folder.configure("quantization_config", R"({"quant_method": )" + storage.config + "}");
  SavedTensors tensors = {{kMlp + "gate.weight", saved(Table(1, width), SHUNT_DTYPE_BF16)}};
  const SavedTensors stored = storage.store(matrix);
  for (const char* name : {"gate", "up", "down"}) {
    tensors.merge(renamed(stored, "@", kMlp + "experts.0." + name + "_proj."));
  }
  folder.write("model.safetensors", serialize(tensors, 1));

  const Rank rank(backend);
  const LoadedLayer layer = load_layer(rank, open_checkpoint(folder.path()));
  const shunt_weights& down = *weights_of(layer).down;
  const auto holds = [&](const void* loaded, const Bytes& expected) {
    return is_equal(download(rank, loaded, 0, expected.size()), expected);
  };
  ASSERT_EQ(down.format, format);
  ASSERT_EQ(down.scale_dtype, storage.scale_dtype);
  ASSERT_EQ(down.zero_points != nullptr, storage.has_zero_points);
  EXPECT_TRUE(holds(down.data, packed(matrix.codes, false).bytes));
  EXPECT_TRUE(holds(down.scales, to_bytes(matrix.scales, storage.scale_dtype)));
  if (storage.has_zero_points) {
    EXPECT_TRUE(holds(down.zero_points, Bytes(matrix.zero_points.values.begin(), matrix.zero_points.values.end())));
  }
}

EXEMPT_TEST(Int4Checkpoint, KeepsItsValues, kThreadSanitizer);  // one rank, and more of the same
BACKEND_CASES(Int4Checkpoint, KeepsItsValues, int4_storages()) {
  expect_kept(backend, param, 96, 32, SHUNT_FORMAT_INT4_G32);
  expect_kept(backend, param, 192, 64, SHUNT_FORMAT_INT4_G64);
  // This is more than one piece of the loader's, and ends in a partial group.
  expect_kept(backend, param, 2208, 128, SHUNT_FORMAT_INT4_G128);
}

TEST(Int4Checkpoint, DropsZeroPointsThatAreAllTheDefault) {
  const Rank rank(SHUNT_BACKEND_CPU);
  EXPECT_EQ(weights_of(load_layer(rank, open_checkpoint(sample_folder("qwen3_moe_gptq")))).up->zero_points, nullptr);
}

TEST(Int4Checkpoint, MayHaveOneScaleForEachRow) {
  const Folder folder("qwen3_moe_ct_int4_g128");
  const auto result_with = [&, original = folder.tensors()](bool is_repeated) {
    SavedTensors tensors = original;
    for (auto& [name, tensor] : tensors) {
      if (!name.ends_with("weight_scale")) continue;
      const Table first = turned(tensor.table()).slice(0, 1);
      Table scales = first;
      while (is_repeated && scales.rows < tensor.shape[1]) scales.append(first);
      tensor = saved(turned(scales), SHUNT_DTYPE_BF16);
    }
    folder.save(tensors);
    return result_of("qwen3_moe_ct_int4_g128", folder.path());
  };
  EXPECT_TRUE(is_equal(result_with(false), result_with(true)));
}

TEST(Int4Checkpoint, IsRefusedIfItsGroupsAreScattered) {
  const Folder gptq("qwen3_moe_gptq_act_order");
  EXPECT_STATUS(try_loading(gptq.path()), SHUNT_ERROR_UNSUPPORTED, "desc_act is true");
  gptq.replace("config.json", "desc_act", "unsaid");
  EXPECT_STATUS(try_load_alone(gptq.path()), SHUNT_ERROR_UNSUPPORTED, "as desc_act or actorder does");

  const Folder compressed("qwen3_moe_ct_int4_g128");
  compressed.replace("config.json", "\"strategy\"", R"("actorder": "weight", "strategy")");
  EXPECT_OK(try_loading(compressed.path()));
  compressed.replace("config.json", "\"weight\"", "\"group\"");
  EXPECT_STATUS(try_loading(compressed.path()), SHUNT_ERROR_UNSUPPORTED, "actorder is \"group\"");
}

TEST(Int4Checkpoint, IsRefusedWithoutTheZeroPointsThatItDeclares) {
  const Folder folder("qwen3_moe_ct_int4_asym");
  const std::string name = kMlp + "experts.1.up_proj.weight_zero_point";
  folder.change_tensors([&](SavedTensors& all) { all.erase(name); });
  EXPECT_STATUS(try_loading(folder.path()), SHUNT_ERROR_FILE, "no tensor named " + name);
}

}  // namespace
}  // namespace shunt::test
