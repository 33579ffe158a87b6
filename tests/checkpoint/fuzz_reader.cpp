#include "checkpoint/fuzz_reader.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include "capi.h"

namespace shunt::test {
namespace {

constexpr uint64_t kMostData = 1 << 20;

struct Scratch {
  std::filesystem::path folder = std::filesystem::temp_directory_path() / ("shunt-fuzz-" + std::to_string(::getpid()));

  Scratch() { std::filesystem::create_directory(folder); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { std::filesystem::remove_all(folder); }

  void write(const char* name, std::string_view content) const {
    std::ofstream(folder / name, std::ios::binary) << content;
  }
};

std::string_view take_part(std::string_view& input) {
  const std::string_view part = input.substr(0, input.find('\0'));
  input.remove_prefix(std::min(input.size(), part.size() + 1));
  return part;
}

std::string safetensors_file(std::string_view input) {
  if (!input.starts_with('{')) return std::string(input);
  const std::string header(take_part(input));
  uint64_t end = 0;
  for (size_t at = header.find("data_offsets"); at != std::string::npos; at = header.find("data_offsets", at + 1)) {
    const size_t comma = header.find(',', at);
    if (comma != std::string::npos) end = std::max<uint64_t>(end, std::strtoull(&header[comma + 1], nullptr, 10));
  }
  std::string data(input);
  data.resize(std::min(end, kMostData), '\x3C');
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

// A file is read or refused: no other status has a cause that a file could be blamed for.
bool is_ok(shunt_status status) {
  if (status != SHUNT_OK && status != SHUNT_ERROR_FILE && status != SHUNT_ERROR_UNSUPPORTED) std::abort();
  return status == SHUNT_OK;
}

bool load(const shunt_checkpoint* checkpoint, shunt_format format) {
  const shunt_context_desc cpu{.struct_size = sizeof cpu, .backend = SHUNT_BACKEND_CPU, .cpu_threads = 1};
  shunt_context* context = nullptr;
  is_ok(shunt_context_create(&cpu, &context));
  shunt_checkpoint_info info{.struct_size = sizeof info};
  shunt_moe_desc moe{.struct_size = sizeof moe};
  is_ok(shunt_checkpoint_get_info(checkpoint, &info));
  const bool is_described = is_ok(shunt_checkpoint_describe(checkpoint, info.first_moe_layer, &moe));
  const auto loads = [&](shunt_layer_desc desc) {
    desc.struct_size = sizeof desc;
    desc.layer = info.first_moe_layer;
    shunt_layer* layer = nullptr;
    const bool succeeded = is_ok(shunt_layer_load(context, checkpoint, &desc, &layer));
    shunt_layer_destroy(layer);
    return succeeded;
  };
  // Describing and loading agree, except that loading may refuse to convert a matrix unasked, and that only
  // loading reads the tensors' values.
  const bool is_loaded = loads({});
  const std::string_view error = is_loaded ? "" : shunt_last_error();
  const bool is_excused = std::ranges::any_of(std::array{"has_format", "g_idx", "scale_fmt", "tid2eid"},
                                              [&](const char* word) { return error.find(word) != error.npos; });
  if (is_loaded != is_described && !is_excused) std::abort();
  loads({.rank = 1, .num_ranks = 2, .has_format = 1, .format = format});
  shunt_context_destroy(context);
  return is_described;
}

}  // namespace

bool try_reader(std::string_view input) {
  const Scratch scratch;
  const auto format = static_cast<shunt_format>(input.size() % (SHUNT_FORMAT_INT4_G128_W4A8 + 1));
  scratch.write("config.json", take_part(input));
  const std::string_view index = take_part(input);
  if (!index.empty()) scratch.write("model.safetensors.index.json", index);
  const char* weights = index.empty() ? "model.safetensors" : "s";
  scratch.write(weights, safetensors_file(input));

  shunt_tensor* tensor = nullptr;
  is_ok(shunt_tensor_read((scratch.folder / weights).c_str(), "t", &tensor));
  shunt_tensor_destroy(tensor);

  shunt_checkpoint* checkpoint = nullptr;
  const bool loads = is_ok(shunt_checkpoint_open(scratch.folder.c_str(), &checkpoint)) && load(checkpoint, format);
  shunt_checkpoint_destroy(checkpoint);
  return loads;
}

}  // namespace shunt::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {  // NOLINT(readability-identifier-naming)
  shunt::test::try_reader({reinterpret_cast<const char*>(data), size});
  return 0;
}
