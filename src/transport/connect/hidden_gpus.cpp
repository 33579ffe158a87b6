#include "transport/connect/hidden_gpus.h"

#include <dlfcn.h>

#include <algorithm>
#include <charconv>
#include <optional>
#include <string_view>

namespace shunt {
namespace {

// The part of NVML's ABI that is needed here. A call gives 0 on success.
class Nvml {
 public:
  using Gpu = void*;

  // The library is never closed, since its threads may outlive a shutdown.
  explicit Nvml(const std::string& name) : library_(dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    has_started_ = library_ != nullptr && call("nvmlInit_v2");
  }
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;
  ~Nvml() {
    if (has_started_) call("nvmlShutdown");
  }

  // Leaves out those that the process may not open.
  std::vector<Gpu> gpus() const {
    unsigned count = 0;
    if (!has_started_ || !call("nvmlDeviceGetCount_v2", &count)) return {};
    std::vector<Gpu> found;
    for (unsigned index = 0; index < count; ++index) {
      if (Gpu gpu = nullptr; call("nvmlDeviceGetHandleByIndex_v2", index, &gpu)) found.push_back(gpu);
    }
    return found;
  }

  // NVML spells it "GPU-", and then 32 hexadecimal digits with dashes among them.
  std::optional<GpuUuid> uuid(Gpu gpu) const {
    constexpr std::string_view kPrefix = "GPU-";
    std::array<char, 96> spelt{};
    if (!call("nvmlDeviceGetUUID", gpu, spelt.data(), static_cast<unsigned>(spelt.size() - 1))) return std::nullopt;
    std::string digits = spelt.data();
    if (!digits.starts_with(kPrefix)) return std::nullopt;
    std::erase(digits.erase(0, kPrefix.size()), '-');
    GpuUuid bytes{};
    if (digits.size() != 2 * bytes.size()) return std::nullopt;
    for (size_t at = 0; at < bytes.size(); ++at) {
      const char* pair = &digits[2 * at];
      if (std::from_chars(pair, pair + 2, bytes[at], 16).ptr != pair + 2) return std::nullopt;
    }
    return bytes;
  }

  bool reaches(Gpu from, Gpu to) const {
    constexpr std::array kReadWriteAndAtomics = {0, 1, 3};  // of nvmlGpuP2PCapsIndex_t
    return std::ranges::all_of(kReadWriteAndAtomics, [&](int capability) {
      int status = -1;
      return call("nvmlDeviceGetP2PStatus", from, to, capability, &status) && status == 0;
    });
  }

 private:
  template <class... Arguments>
  bool call(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, name));
    return function != nullptr && function(arguments...) == 0;
  }

  void* library_;
  bool has_started_ = false;
};

}  // namespace

std::vector<HiddenGpu> find_hidden_gpus(const GpuUuid& own, const std::vector<GpuUuid>& visible,
                                        const std::string& library) {
  const Nvml nvml(library);
  const std::vector<Nvml::Gpu> gpus = nvml.gpus();
  const auto self = std::ranges::find_if(gpus, [&](Nvml::Gpu gpu) { return nvml.uuid(gpu) == own; });
  if (self == gpus.end()) return {};
  std::vector<HiddenGpu> hidden;
  for (Nvml::Gpu gpu : gpus) {
    const std::optional<GpuUuid> uuid = nvml.uuid(gpu);
    if (uuid && std::ranges::find(visible, *uuid) == visible.end()) hidden.push_back({*uuid, nvml.reaches(*self, gpu)});
  }
  return hidden;
}

}  // namespace shunt
