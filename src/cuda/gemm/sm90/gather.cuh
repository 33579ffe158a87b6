// TMA cannot gather rows on Hopper, so two warps copy them with cp.async, into the layout that TMA would give.
#pragma once

#include "cuda/gemm/sm90/scales.cuh"
#include "cuda/ptx/wgmma.cuh"

namespace shunt::cuda::sm90 {

constexpr int kGatheringThreads = 2 * kWarpSize;
static_assert(kTokenWarp % 2 == 0 && kSenderWarp == kTokenWarp + 1);

// One thread's share of a job's rows. The warps have few registers, and wgmma leaves them little of shared memory's
// time. So all that a stage needs is looked up once, and a copy reads its address from registers that no other copy
// uses.
template <shunt_format kFormat>
class GatheredRows {
 public:
  // The rows past the tile's last repeat it. They only reach accumulators that are never stored.
  SHUNT_DEVICE GatheredRows(const GemmOperands& operands, const Job& job, int thread) : rows_(uniform(job.rows)) {
    const auto in_row = [&](const std::byte* first, int64_t stride, int row) {
      const uint32_t source = operands.a_source(job.first_row + smaller(row, rows_ - 1));
      return first + uint64_t{source} * static_cast<uint32_t>(stride);
    };
    const EncodedRows& a = operands.a;
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      codes_[pass] =
          in_row(a.data + thread % kRowLanes * kVectorBytes, a.stride_bytes, pass * kPassRows + thread / kRowLanes);
    }
#pragma unroll
    for (int i = 0; i < kScales; ++i) scales_[i] = in_row(a.scales, a.scale_row_bytes, i * kGatheringThreads + thread);
    bytes_left_ = static_cast<int>(Format{kRowFormat.id}.code_bytes(job.k)) - thread % kRowLanes * kVectorBytes;
  }

  SHUNT_DEVICE void copy_next(const Pipeline<kFormat>& pipeline, int thread) {
    const int row = thread / kRowLanes;
    const int offset = row * kSwizzleBytes + (thread % kRowLanes ^ row % 8) * kVectorBytes;
    SharedAddress places[kCopies + 1];
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      places[i] = pipeline.a_span(i * kCopyBytes / kSwizzleBytes) + (offset ^ i * kCopyBytes % kSwizzleBytes);
    }
    places[kCopies] = pipeline.scales() + Fp8TokenScales::offset(thread);
    wgmma::pin<kCopies + 1>(places);  // or each copy would get a register for its own
#pragma unroll
    for (int i = 0; i < kScales; ++i) {
      constexpr int kStep = kGatheringThreads * sizeof(float);
      if (i * kGatheringThreads + thread < rows_) copy_word(places[kCopies] + i * kStep, scales_[i]);
    }
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      if (pass * kPassRows % kRowQuantum == 0 && pass * kPassRows >= rows_) break;
#pragma unroll
      for (int i = 0; i < kCopies; ++i) {
        copy_vector_or_zeros(places[i] + pass * kPassRows * kSwizzleBytes, codes_[pass] + i * kCopyBytes,
                             i * kCopyBytes >= bytes_left_);
      }
    }
    pipeline.full().arrive_after_copies();
#pragma unroll
    for (const std::byte*& codes : codes_) codes += kStageBytes;
#pragma unroll
    for (int i = 0; i < kScales; ++i) scales_[i] += kRowFormat.scale_bytes();
    bytes_left_ -= kStageBytes;
  }

 private:
  static constexpr Format kRowFormat = Format{kFormat}.activations();
  static constexpr int kStageBytes = Pipeline<kFormat>::kRing.a_spans() * kSwizzleBytes;  // of a row
  // Eight lanes cover a cache line, but then a thread has twice the rows. FP8's mainloop leaves no registers for those.
  static constexpr int kRowLanes = kHasFp8Rows<kFormat> ? 4 : 8;
  static constexpr int kCopyBytes = kRowLanes * kVectorBytes;
  static constexpr int kCopies = kStageBytes / kCopyBytes;  // of a thread, in each of its rows
  static constexpr int kPassRows = kGatheringThreads / kRowLanes;
  static constexpr int kPasses = kMaxTileM / kPassRows;
  static constexpr int kScales = kRowFormat.has_scales() ? kMaxTileM / kGatheringThreads : 0;

  const std::byte* codes_[kPasses];
  const std::byte* scales_[larger(kScales, 1)];
  int rows_;
  int bytes_left_;
};

// `thread` counts among the gathering ones. K is not split, a row's scales are dense, and strides fit 32 bits.
template <shunt_format kFormat>
SHUNT_DEVICE void gather_tokens(const Parameters& parameters, int thread) {
  Pipeline<kFormat> pipeline(parameters);
  for_each_job([&](const Job& job) {
    GatheredRows<kFormat> rows(job.operands(parameters), job, thread);
#pragma unroll 1
    for (int left = uniform(job.k_tiles.count); left > 0; --left, pipeline.advance()) {
      pipeline.wait_until_empty();
      rows.copy_next(pipeline, thread);
    }
  });
}

}  // namespace shunt::cuda::sm90
