// A math warp's product of one slice of weights, from the ring, with up to 8 rows, from global memory. The four lanes
// of quad q have row q of each half of the tile, and row q of the group, which is null if the group has none.
//
// A constructor loads all but the codes, which are yet to arrive. What lies past the end of K reads as zero.
#pragma once

#include "cuda/gemm/code_vector.cuh"
#include "cuda/moe/decode/block.cuh"
#include "cuda/ptx/global.cuh"
#include "cuda/ptx/shared.cuh"

namespace shunt::cuda::SHUNT_ARCHITECTURE::decode {

template <shunt_format kFormat>
SHUNT_DEVICE float load_f32_scale(const std::byte* scales, int element, int k) {
  return element < k ? reinterpret_cast<const float*>(scales)[element / Format{kFormat}.block()] : 0.0F;
}

// Where one row's scales lie in global memory.
struct RowScales {
  const std::byte* scales = nullptr;
  const uint8_t* zero_points = nullptr;
  bool is_f16 = false;
  int group_shift = 0;  // one instantiation serves all of INT4's group sizes

  // Those of the vector at element `first` + `further`, a constant number of whole blocks.
  template <shunt_format kFormat>
  SHUNT_DEVICE CodeScales<kFormat> load(int first, int further, int k) const {
    CodeScales<kFormat> loaded{.is_f16 = is_f16};
    if (first + further >= k) return loaded;
    if constexpr (loaded.kIsInt4) {
      const int group = (first + further) >> group_shift;
      loaded.bits[0] = reinterpret_cast<const uint16_t*>(scales)[group];
      if (zero_points != nullptr) loaded.zero_point = zero_points[group];
    } else if constexpr (loaded.kCount > 0) {
      const auto* bytes = reinterpret_cast<const uint8_t*>(scales) + first / loaded.kTraits.block;
#pragma unroll
      for (int i = 0; i < loaded.kCount; ++i) loaded.bits[i] = bytes[further / loaded.kTraits.block + i];
    }
    return loaded;
  }
};

// Weights in any format, by rows in BF16.
template <shunt_format kFormat>
class Slice {
 public:
  SHUNT_DEVICE Slice(const RowScales (&rows)[2], const std::byte* activations, int k, int slice) {
    const int own = slice * kElements + lane_index() % 4 * Codes::kElements;
#pragma unroll
    for (int v = 0; v < kVectors; ++v) {
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        if constexpr (kScalesSums) {
          if (v % kVectorsPerBlock != 0) continue;
          block_scales_[v / kVectorsPerBlock][row] =
              load_f32_scale<kFormat>(rows[row].scales, slice * kElements + v * kQuadElements, k);
        } else {
          scales_[2 * v + row] = rows[row].load<kFormat>(own, v * kQuadElements, k);
        }
      }
#pragma unroll
      for (int i = 0; i < kEights; ++i) {
        const std::byte* source = activations + own * 2 + (v * kQuadElements + i * kItemElements) * 2;
        activations_[v][i] = activations != nullptr && own + v * kQuadElements < k ? load_vector(source) : uint4{};
      }
    }
  }

  SHUNT_DEVICE void accumulate(const SharedAddress (&codes)[2], float (&sums)[4]) const {
    with_form<kFormat>(any_needs_long_form(scales_), [&]<bool kIsLong> { multiply<kIsLong>(codes, sums); });
  }

 private:
  using Codes = CodeVector<kFormat>;
  static constexpr FormatTraits kTraits = kFormatTable[kFormat];
  static constexpr int kElements = slice_elements({kFormat});
  static constexpr int kQuadElements = 4 * Codes::kElements;
  static constexpr int kQuadStep = 4 * kVectorBytes * Format{kFormat}.band_rows();
  static constexpr int kVectors = kElements / kQuadElements;        // of a thread, in each of its rows
  static constexpr int kEights = Codes::kElements / kItemElements;  // vectors of activations for each of those
  static constexpr bool kScalesSums = kTraits.scale == ScaleType::kF32;
  static constexpr int kBlocks = 2;  // independent chains of mmas; with F32 scales, each lies within one block
  static constexpr int kVectorsPerBlock = kVectors / kBlocks;
  static_assert(!kScalesSums || kTraits.block % (kElements / kBlocks) == 0);

  template <bool kIsLong>
  SHUNT_DEVICE void multiply(const SharedAddress (&codes)[2], float (&sums)[4]) const {
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      // This keeps ptxas from interleaving the blocks, for which INT4's long form has too few registers.
      if constexpr (kIsLong && kTraits.code == CodeType::kInt4) asm volatile("bar.warp.sync 0xFFFFFFFF;" ::: "memory");
      float partial[4] = {};
#pragma unroll
      for (int v = block * kVectorsPerBlock; v < (block + 1) * kVectorsPerBlock; ++v) {
        const Codes rows[2] = {Codes(load_shared_vector(codes[0] + v * kQuadStep)),
                               Codes(load_shared_vector(codes[1] + v * kQuadStep))};
#pragma unroll
        for (int step = 0; step < Codes::kSteps; ++step) {
          multiply_fragments(partial, Codes::template fragments<kIsLong>(rows, scales_ + 2 * v, step),
                             Codes::partners(activations_[v][step / 2], step));
        }
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        sums[i] = fmaf(partial[i], kScalesSums ? block_scales_[block][i / 2] : kSumFactor<kFormat>, sums[i]);
      }
    }
  }

  CodeScales<kFormat> scales_[2 * kVectors];
  uint4 activations_[kVectors][kEights];
  float block_scales_[kBlocks][2];
};

// FP8 weights by FP8 tokens, whose scales follow their codes. Both widen to F16.
template <shunt_format kFormat>
class Fp8Slice {
 public:
  SHUNT_DEVICE Fp8Slice(const RowScales (&rows)[2], const std::byte* token, int k, int slice) {
    const int first = slice * kBlocks * kFp8Block;
    const int end = token != nullptr ? k : 0;
#pragma unroll
    for (int v = 0; v < kBlocks * kBlockVectors; ++v) {
      const int element = first + (4 * v + lane_index() % 4) * kVectorBytes;
      tokens_[v] = element < end ? load_vector(token + element) : uint4{};
    }
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const int element = first + block * kFp8Block;
      token_scales_[block] = load_f32_scale<SHUNT_FORMAT_FP8>(token + k, element, end);
#pragma unroll
      for (int row = 0; row < 2; ++row) scales_[block][row] = load_f32_scale<kFormat>(rows[row].scales, element, k);
    }
  }

  SHUNT_DEVICE void accumulate(const SharedAddress (&codes)[2], float (&sums)[4]) const {
    float partials[kBlocks][4] = {};
#pragma unroll
    for (int v = 0; v < kBlocks * kBlockVectors; ++v) {
      const uint4 upper = load_shared_vector(codes[0] + v * 4 * kVectorBytes);
      const uint4 lower = load_shared_vector(codes[1] + v * 4 * kVectorBytes);
      float* partial = partials[v / kBlockVectors];
      add_words(partial, upper.x, lower.x, tokens_[v].x);
      add_words(partial, upper.y, lower.y, tokens_[v].y);
      add_words(partial, upper.z, lower.z, tokens_[v].z);
      add_words(partial, upper.w, lower.w, tokens_[v].w);
    }
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float token_scale = __shfl_sync(kAllLanes, token_scales_[block], (lane_index() % 4 * 2 + i % 2) * 4);
        sums[i] = fmaf(partials[block][i], scales_[block][i / 2] * token_scale, sums[i]);
      }
    }
  }

 private:
  static constexpr int kBlocks = slice_elements({kFormat}) / kFp8Block;
  static constexpr int kBlockVectors = kFp8Block / (4 * kVectorBytes);  // of a thread

  SHUNT_DEVICE static void add_words(float* partial, uint32_t upper, uint32_t lower, uint32_t token) {
    multiply_f16_fragments(partial,
                           {e4m3_pair_to_f16(upper, 0), e4m3_pair_to_f16(lower, 0), e4m3_pair_to_f16(upper, 1),
                            e4m3_pair_to_f16(lower, 1)},
                           {e4m3_pair_to_f16(token, 0), e4m3_pair_to_f16(token, 1)});
  }

  uint4 tokens_[kBlocks * kBlockVectors];
  float token_scales_[kBlocks];
  float scales_[kBlocks][2];
};

}  // namespace shunt::cuda::SHUNT_ARCHITECTURE::decode
