#include "cuda/collectives/block_team.cuh"
#include "cuda/collectives/launchers.h"
#include "cuda/ptx/numbers.cuh"

namespace shunt::cuda {
namespace {

constexpr int kTermsInFlight = 8;
constexpr int kVectorsInFlight = 2;  // of each term: with eight terms, 128 KiB for a block

// The F32 sums of the elements in four bytes.
template <shunt_dtype kDtype>
struct WordSum {
  float2 totals = {-0.0F, -0.0F};  // the identity: 0 would turn a sum of -0 into +0

  SHUNT_DEVICE void add(uint32_t word) {
    if constexpr (kDtype == SHUNT_DTYPE_F32) {
      totals.x += __uint_as_float(word);
    } else {
      const float2 pair = unpack_pair<kDtype>(word);
      totals = {totals.x + pair.x, totals.y + pair.y};
    }
  }

  SHUNT_DEVICE uint32_t rounded() const {
    if constexpr (kDtype == SHUNT_DTYPE_F32) {
      return __float_as_uint(totals.x);
    } else {
      return pack_pair<kDtype>(totals.x, totals.y);
    }
  }
};

template <shunt_dtype kDtype>
struct VectorSum {
  WordSum<kDtype> x, y, z, w;

  SHUNT_DEVICE void add(const uint4& vector) {
    x.add(vector.x);
    y.add(vector.y);
    z.add(vector.z);
    w.add(vector.w);
  }

  SHUNT_DEVICE uint4 rounded() const { return {x.rounded(), y.rounded(), z.rounded(), w.rounded()}; }
};

template <shunt_dtype kDtype>
struct SummingTeam : BlockTeam {
  SHUNT_DEVICE WordSum<kDtype> word_sum() const { return {}; }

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
    constexpr Partition kThreads = team_partition(kDtype);
    constexpr int kWidth = bytes_of(kDtype);
    constexpr int kSpan = kThreads.stride() * kWidth;
#pragma unroll 1
    for (int64_t byte = kThreads.thr_local_start(thread_index()) * kWidth; byte < end;
         byte += kVectorsInFlight * kSpan) {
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
        if (byte + v * kSpan < end) *reinterpret_cast<uint4*>(sum.to + byte + v * kSpan) = sums[v].rounded();
      }
    }
  }

  // Terms past the last read as -0, so that no branch separates the loads and all are issued before the first returns.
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
    for (const auto& term : loaded) {
#pragma unroll
      for (int v = 0; v < kVectorsInFlight; ++v) sums[v].add(term[v]);
    }
  }

  // Adds what fills no aligned vector, from byte `first` on, an element for each thread at a time.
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

using Path = ReduceScatterParams::Path;

template <Path kPath, shunt_dtype kDtype>
constexpr auto kKernel = run_channels<ReduceScatterParams, kPath, SummingTeam<kDtype>>;

template <Path kPath>
struct ByDtype {
  KernelEntry kernels[3] = {KernelEntry(kKernel<kPath, SHUNT_DTYPE_BF16>), KernelEntry(kKernel<kPath, SHUNT_DTYPE_F16>),
                            KernelEntry(kKernel<kPath, SHUNT_DTYPE_F32>)};
};

const ByDtype<Path::kStaged> kStaged;
const ByDtype<Path::kPull> kPull;
const ByDtype<Path::kSumReceived> kSumReceived;
const ByDtype<Path::kLowLatency> kLowLatency;
const KernelEntry kPack(kKernel<Path::kPack, SHUNT_DTYPE_BF16>);  // it only copies

const KernelEntry& kernel_for(Path path, shunt_dtype dtype) {
  if (path == Path::kPack) return kPack;
  if (path == Path::kSumReceived) return kSumReceived.kernels[dtype];
  if (path == Path::kLowLatency) return kLowLatency.kernels[dtype];
  return path == Path::kPull ? kPull.kernels[dtype] : kStaged.kernels[dtype];
}

}  // namespace

void launch(Device& device, Stream stream, const ReduceScatterParams& params) {
  launch_channels(device, stream, kernel_for(params.path, params.parts.dtype), params);
}

}  // namespace shunt::cuda
