// The mainloop for BF16, which is multiplied as it is. So ldmatrix can bring both operands in the mma's own order.
#pragma once

#include "cuda/gemm/sm80/block.cuh"

namespace shunt::cuda::sm80 {

class Bf16Mainloop {
 public:
  static constexpr shunt_format kFormat = SHUNT_FORMAT_BF16;

  SHUNT_DEVICE explicit Bf16Mainloop(const Parameters& parameters) : parameters_(parameters), stage_(parameters) {}

  SHUNT_DEVICE void open(const Job& /*job*/) {}

  template <int kRows>
  SHUNT_DEVICE void run(const Job& job, const Share<kFormat>& share, Accumulators& sums) {
    // For ldmatrix, a lane names a row of one of four matrices.
    const int lane = lane_index();
    const int codes =
        opaque(stage_.codes_offset(share.first_strip, {lane % 8, lane / 8 % 2}, lane / 16, parameters_.gemm.has_up()));
    const int items = opaque(stage_.item_offset(share.rows.first + lane / 16 * 8 + lane % 8, lane / 8 % 2));
#pragma unroll 1
    for (int left = uniform(job.k_tiles.count); left > 0; --left, stage_.advance()) {
      stage_.wait_until_full();
#pragma unroll
      for (int step = 0; step < stage_.kTileK / 16; ++step) {
        multiply_step<kRows / 8>(stage_.further(stage_.at(codes), 2 * step), stage_.further(stage_.at(items), 2 * step),
                                 sums);
      }
      stage_.release();
    }
  }

 private:
  static constexpr int kWarpMmas = Share<kFormat>::kStrips * kMmas;

  // The weights of 16 of K stay in registers while the rows of A pass, two octets at a time and from the last.
  template <int kOctets>
  SHUNT_DEVICE static void multiply_step(SharedAddress codes, SharedAddress items, Accumulators& sums) {
    constexpr int kLast = (kOctets - 1) / 2 * 2;
    uint4 weights[kWarpMmas];
#pragma unroll
    for (int octet = kLast; octet >= 0; octet -= 2) {
      const bool has_two = octet + 1 < kOctets;
      const SharedAddress first = items + octet * Stage<kFormat>::kOctetBytes;
      const uint4 tokens = has_two ? load_matrices(first) : load_two_matrices(first);
#pragma unroll
      for (int mma = 0; mma < kWarpMmas; ++mma) {
        if (octet == kLast) weights[mma] = load_matrices(codes + 2 * mma * Stage<kFormat>::kPlaneBytes);
        OctetSums* octets = sums + mma / kMmas * Share<kFormat>::kOctets + octet;
        multiply_fragments(octets[0][mma % kMmas], weights[mma], {tokens.x, tokens.y});
        if (has_two) multiply_fragments(octets[1][mma % kMmas], weights[mma], {tokens.z, tokens.w});
      }
    }
  }

  const Parameters& parameters_;
  Stage<kFormat> stage_;
};

}  // namespace shunt::cuda::sm80
