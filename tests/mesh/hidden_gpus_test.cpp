// What a process that CUDA shows one GPU learns of the others. A made-up NVML stands for the node.
#include "transport/connect/hidden_gpus.h"

#include <gtest/gtest.h>

#include <cstdlib>

namespace shunt::test {
namespace {

GpuUuid gpu(int index) {
  GpuUuid uuid{};
  uuid.front() = static_cast<uint8_t>(0xA0 + index);
  uuid.back() = 0xFF;
  return uuid;
}

TEST(HiddenGpus, AreReachableOnlyWithAtomics) {
  const char* nvml = std::getenv("SHUNT_TEST_NVML");
  if (nvml == nullptr) GTEST_SKIP() << "SHUNT_TEST_NVML, which Meson sets, names no library";
  using Found = std::vector<HiddenGpu>;
  EXPECT_EQ(find_hidden_gpus(gpu(0), {gpu(0)}, nvml), (Found{{gpu(1), true}, {gpu(2), false}, {gpu(4), false}}));
  EXPECT_EQ(find_hidden_gpus(gpu(1), {gpu(4), gpu(1), gpu(2)}, nvml), (Found{{gpu(0), true}}));
  EXPECT_EQ(find_hidden_gpus(gpu(9), {gpu(9)}, nvml), Found{});
}

TEST(HiddenGpus, StayUnknownWithoutNvml) {
  EXPECT_TRUE(find_hidden_gpus(gpu(0), {gpu(0)}, "libshunt-no-such-nvml.so").empty());
}

}  // namespace
}  // namespace shunt::test
