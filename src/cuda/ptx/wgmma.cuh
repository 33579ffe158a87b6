// Warpgroup matrix products D[64, kN] += A[64, 32 bytes] * B[kN, 32 bytes]^T, over CUTLASS's instruction wrappers.
//
// Of D, a thread holds rows 16 * warp + lane / 4 and 8 further; in d[4 j] to d[4 j + 3], the first row's columns
// 8 j + 2 * (lane % 4) and the next, then the second row's.
#pragma once

#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED
#include <cstdint>
#include <cute/arch/mma_sm90_gmma.hpp>
#include <utility>

#include "cuda/ptx/shared.cuh"

namespace shunt::cuda::wgmma {

namespace gmma = cute::SM90::GMMA;

constexpr int kM = 64;
constexpr int kStepBytes = 32;  // of K, in one instruction

template <int kN>
struct Instructions;

#define SHUNT_WGMMA_SHAPE(N)                                                                        \
  template <>                                                                                       \
  struct Instructions<N> {                                                                          \
    using Fp8 = gmma::MMA_64x##N##x32_F32E4M3E4M3_SS_TN<>;                                          \
    using Fp8FromRegisters = gmma::MMA_64x##N##x32_F32E4M3E4M3_RS_TN<>;                             \
    using Bf16 = gmma::MMA_64x##N##x16_F32BF16BF16_SS<gmma::Major::K, gmma::Major::K>;              \
    using Bf16FromRegisters = gmma::MMA_64x##N##x16_F32BF16BF16_RS<gmma::Major::K, gmma::Major::K>; \
  }
SHUNT_WGMMA_SHAPE(16);
SHUNT_WGMMA_SHAPE(32);
SHUNT_WGMMA_SHAPE(48);
SHUNT_WGMMA_SHAPE(64);
SHUNT_WGMMA_SHAPE(80);
SHUNT_WGMMA_SHAPE(96);
SHUNT_WGMMA_SHAPE(112);
SHUNT_WGMMA_SHAPE(128);
SHUNT_WGMMA_SHAPE(256);
#undef SHUNT_WGMMA_SHAPE

// An operand in shared memory: rows of 128 bytes of K, swizzled as TMA wrote them, from a 1,024-byte boundary.
class Operand {
 public:
  SHUNT_DEVICE explicit Operand(SharedAddress address) : start_((address & 0x3FFFF) >> 4) {}

  SHUNT_DEVICE uint64_t descriptor(int offset_bytes) const {
    constexpr uint64_t kEightRowStride = uint64_t{1024 >> 4} << 32;
    constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
    return kSwizzle128 | kEightRowStride | (start_ + offset_bytes / 16);
  }

  // Has the start worked out here, and not where it is first used.
  SHUNT_DEVICE void pin() { asm volatile("" : "+r"(start_)); }

 private:
  uint32_t start_;
};

// `operands` are A's descriptor or four registers, then B's descriptor. It uses the first kN / 2 of `d`.
template <class Instruction, class... Operands>
SHUNT_DEVICE void issue(float* d, bool accumulate, Operands... operands) {
  [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    Instruction::fma(operands..., d[kIndex]..., accumulate ? gmma::ScaleOut::One : gmma::ScaleOut::Zero);
  }(std::make_index_sequence<sizeof(typename Instruction::CRegisters) / sizeof(float)>{});
}

// Keeps the compiler from moving accesses to these registers across this point: it cannot see that a wgmma is in
// flight.
template <int kCount, class T, int kSize>
SHUNT_DEVICE void pin(T (&registers)[kSize]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) cute::warpgroup_fence_operand(registers[i]);
}

SHUNT_DEVICE void begin() { cute::warpgroup_arrive(); }
SHUNT_DEVICE void commit() { cute::warpgroup_commit_batch(); }

template <int kPending>
SHUNT_DEVICE void wait() {
  cute::warpgroup_wait<kPending>();
}

}  // namespace shunt::cuda::wgmma
