#include "cuda/collectives/block_team.cuh"
#include "cuda/collectives/stages.h"
#include "cuda/kernels/hardware/numbers.cuh"

namespace shunt::cuda {
namespace {

constexpr int kTermsInFlight = 8;
constexpr int kVectorsInFlight = 2;  // of each term: with eight terms, 128 KiB for a block

// The F32 sums of one vector's elements.
template <shunt_dtype kDtype>
struct VectorSum {
  static constexpr int kCount = kVectorBytes / bytes_of(kDtype);

  float totals[kCount];

  // -0 is the identity: 0 would turn a sum of -0 into +0.
  SHUNT_DEVICE VectorSum() {
#pragma unroll
    for (float& total : totals) total = -0.0F;
  }

  SHUNT_DEVICE void add(const uint4& vector) {
    const uint32_t words[] = {vector.x, vector.y, vector.z, vector.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (kDtype == SHUNT_DTYPE_F32) {
        totals[i] += __uint_as_float(words[i]);
      } else {
        const float2 pair = unpack_pair<kDtype>(words[i]);
        totals[2 * i] += pair.x;
        totals[2 * i + 1] += pair.y;
      }
    }
  }

  SHUNT_DEVICE uint32_t word(int i) const {
    if constexpr (kDtype == SHUNT_DTYPE_F32) {
      return __float_as_uint(totals[i]);
    } else {
      return pack_pair<kDtype>(totals[2 * i], totals[2 * i + 1]);
    }
  }
};

template <shunt_dtype kDtype>
struct SummingTeam : BlockTeam {
  template <class BaseOf>
  SHUNT_DEVICE void add(const Sum& sum, const BaseOf& base_of) const {
    const bool is_aligned = (sum.from.alignment() | reinterpret_cast<uintptr_t>(sum.to)) % kVectorBytes == 0;
    const int64_t whole = is_aligned ? sum.bytes / kVectorBytes * kVectorBytes : 0;
    add_vectors(sum, whole, base_of);
    add_elements(sum, whole, base_of);
  }

 private:
  template <class BaseOf>
  SHUNT_DEVICE static void add_vectors(const Sum& sum, int64_t end, const BaseOf& base_of) {
    constexpr int kSpan = kTeamThreads * kVectorBytes;
#pragma unroll 1
    for (int64_t byte = thread_index() * kVectorBytes; byte < end; byte += kVectorsInFlight * kSpan) {
      int64_t offsets[kVectorsInFlight];  // past the end, a thread repeats its first vector and stores nothing
#pragma unroll
      for (int v = 0; v < kVectorsInFlight; ++v)
        offsets[v] = sum.from.offset(byte + v * kSpan < end ? byte + v * kSpan : byte);
      VectorSum<kDtype> sums[kVectorsInFlight];
#pragma unroll 1
      for (int first = 0; first < sum.count; first += kTermsInFlight)
        add_terms(sums, offsets, first, sum.count, base_of);
#pragma unroll
      for (int v = 0; v < kVectorsInFlight; ++v) {
        const uint4 rounded = {sums[v].word(0), sums[v].word(1), sums[v].word(2), sums[v].word(3)};
        if (byte + v * kSpan < end) *reinterpret_cast<uint4*>(sum.to + byte + v * kSpan) = rounded;
      }
    }
  }

  // Terms past the last read as -0, so that no branch parts the loads and they all leave before the first returns.
  template <class BaseOf>
  SHUNT_DEVICE static void add_terms(VectorSum<kDtype> (&sums)[kVectorsInFlight],
                                     const int64_t (&offsets)[kVectorsInFlight], int first, int count,
                                     const BaseOf& base_of) {
    constexpr uint32_t kZeros = kDtype == SHUNT_DTYPE_F32 ? 0x80000000 : 0x80008000;
    uint4 loaded[kTermsInFlight][kVectorsInFlight];
#pragma unroll
    for (int t = 0; t < kTermsInFlight; ++t) {
      const std::byte* base = base_of(smaller(first + t, count - 1));
      __builtin_assume(__isGlobal(base));
#pragma unroll
      for (int v = 0; v < kVectorsInFlight; ++v) {
        loaded[t][v] = {kZeros, kZeros, kZeros, kZeros};
        if (first + t < count) loaded[t][v] = *reinterpret_cast<const uint4*>(base + offsets[v]);
      }
    }
#pragma unroll
    for (int t = 0; t < kTermsInFlight; ++t) {
#pragma unroll
      for (int v = 0; v < kVectorsInFlight; ++v) sums[v].add(loaded[t][v]);
    }
  }

  template <class BaseOf>
  SHUNT_DEVICE static void add_elements(const Sum& sum, int64_t first, const BaseOf& base_of) {
    constexpr int kWidth = bytes_of(kDtype);
#pragma unroll 1
    for (int64_t byte = first + thread_index() * kWidth; byte < sum.bytes; byte += kTeamThreads * kWidth) {
      const int64_t offset = sum.from.offset(byte);
      float total = -0.0F;
#pragma unroll 1
      for (int term = 0; term < sum.count; ++term) total += load_element(base_of(term) + offset, 0, kDtype);
      if constexpr (kDtype == SHUNT_DTYPE_F32) {
        *reinterpret_cast<float*>(sum.to + byte) = total;
      } else {
        *reinterpret_cast<uint16_t*>(sum.to + byte) = pack_pair<kDtype>(total, 0.0F);
      }
    }
  }
};

using Path = ReduceScatterStage::Path;

template <Path kPath, shunt_dtype kDtype>
constexpr auto kKernel = run_lanes<ReduceScatterStage, kPath, SummingTeam<kDtype>>;

template <Path kPath>
struct ByDtype {
  KernelEntry kernels[3] = {KernelEntry(kKernel<kPath, SHUNT_DTYPE_BF16>), KernelEntry(kKernel<kPath, SHUNT_DTYPE_F16>),
                            KernelEntry(kKernel<kPath, SHUNT_DTYPE_F32>)};
};

const ByDtype<Path::kStaged> kStaged;
const ByDtype<Path::kPull> kPull;
const ByDtype<Path::kSum> kSum;
const KernelEntry kPack(kKernel<Path::kPack, SHUNT_DTYPE_BF16>);  // it only copies

const KernelEntry& kernel_for(Path path, shunt_dtype dtype) {
  if (path == Path::kPack) return kPack;
  if (path == Path::kSum) return kSum.kernels[dtype];
  return path == Path::kPull ? kPull.kernels[dtype] : kStaged.kernels[dtype];
}

}  // namespace

void launch(Device& device, Stream stream, const ReduceScatterStage& stage) {
  launch_lanes(device, stream, kernel_for(stage.path, stage.parts.dtype), stage);
}

}  // namespace shunt::cuda
