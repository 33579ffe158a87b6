// The one mainloop of the portable GEMM. Every format is widened to BF16 in registers, by CodeVector.
#pragma once

#include "cuda/gemm/sm80/loader.cuh"

namespace shunt::cuda::sm80 {

// A thread's four rows of B for one stage.
template <shunt_format kFormat>
struct OwnRows {
  static constexpr bool kScalesSums = Format{kFormat}.scale_type() == ScaleType::kF32;

  CodeVector<kFormat> vectors[kOwnBands];
  float sum_scales[kOwnBands];

  SHUNT_DEVICE void load_scales(const RowScales (&rows)[kOwnBands], int element, int k) {
#pragma unroll
    for (int band = 0; band < kOwnBands; ++band) {
      vectors[band].load_scales(rows[band], element + lane_index() % 4 * CodeVector<kFormat>::kElements, 0, k);
      sum_scales[band] = 1.0F;
      if constexpr (kScalesSums) sum_scales[band] = load_f32_scale<kFormat>(rows[band].scales, element, k);
    }
  }

  SHUNT_DEVICE bool need_two_factors() const {
    bool needed = false;
#pragma unroll
    for (const auto& vector : vectors) needed |= vector.needs_two_factors();
    return !CodeVector<kFormat>::kMayFoldFactors || __any_sync(kAllLanes, needed);
  }
};

// The mma operands of one or two items of each lane's rows of B. They stay in registers while all rows of A pass.
template <shunt_format kFormat>
class Fragments {
 public:
  static constexpr int kItems = Stage<kFormat>::kHasFp8Rows ? 2 : 1;
  static constexpr int kMmas = kOwnBands / 2;

  SHUNT_DEVICE explicit Fragments(int first_item) : first_item_(first_item) {}

  template <bool kTwoFactors>
  SHUNT_DEVICE void widen(const OwnRows<kFormat>& rows) {
#pragma unroll
    for (int step = 0; step < 2 * kItems; ++step) {
#pragma unroll
      for (int mma = 0; mma < kMmas; ++mma) {
        const auto pair = [&](int half, int index) {
          const uint32_t values =
              rows.vectors[2 * mma + half].template pair<kTwoFactors>(2 * first_item_ + step, index);
          // An mma's registers are neighbours. ptxas would move BF16 weights there anew for each, but not a product.
          return kFormat == SHUNT_FORMAT_BF16 ? multiply_pairs(values, 0x3F803F80) : values;
        };
        weights_[step][mma] = {pair(0, 0), pair(1, 0), pair(0, 1), pair(1, 1)};
      }
    }
  }

  // With FP8 rows the products are summed on their own, and then scaled.
  SHUNT_DEVICE void multiply(const Stage<kFormat>& stage, const OwnRows<kFormat>& rows, int octet,
                             float (&sums)[kMmas][4]) const {
    if constexpr (Stage<kFormat>::kHasFp8Rows) {
      float partial[kMmas][4] = {};
      add_products(stage, octet, partial);
      const float2 of_rows = load_shared_pair(stage.row_scale(8 * octet + lane_index() % 4 * 2));
#pragma unroll
      for (int i = 0; i < 4 * kMmas; ++i) {
        const float scale = (i % 2 == 0 ? of_rows.x : of_rows.y) * rows.sum_scales[i / 2];
        sums[i / 4][i % 4] = fmaf(partial[i / 4][i % 4], scale, sums[i / 4][i % 4]);
      }
    } else {
      add_products(stage, octet, sums);
    }
  }

 private:
  SHUNT_DEVICE void add_products(const Stage<kFormat>& stage, int octet, float (&sums)[kMmas][4]) const {
    const SharedAddress first = stage.item(lane_index() / 4, lane_index() % 4 * stage.kItems);
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      const uint4 values = load_shared_vector(stage.further(first, first_item_ + item) + octet * stage.kOctetBytes);
#pragma unroll
      for (int step = 2 * item; step < 2 * item + 2; ++step) {
#pragma unroll
        for (int mma = 0; mma < kMmas; ++mma) {
          multiply_fragments(sums[mma], weights_[step][mma], CodeVector<kFormat>::partners(values, step));
        }
      }
    }
  }

  int first_item_;
  uint4 weights_[2 * kItems][kMmas];
};

// Every height takes K in one order, so a row's bits do not depend on its tile.
template <shunt_format kFormat>
SHUNT_DEVICE void multiply_stage(const Stage<kFormat>& stage, OwnRows<kFormat>& own, int rows, Accumulators& sums) {
#pragma unroll
  for (int band = 0; band < kOwnBands; ++band) own.vectors[band].set_codes(load_shared_vector(stage.own_codes(band)));
  const bool two_factors = own.need_two_factors();
#pragma unroll
  for (int first_item = 0; first_item < stage.kItems; first_item += Fragments<kFormat>::kItems) {
    Fragments<kFormat> fragments(first_item);
    if (two_factors) {
      fragments.template widen<true>(own);
    } else {
      fragments.template widen<false>(own);
    }
    // A branch keeps the loads after it from overlapping the mmas before it, so a full tile has none.
    const auto pass = [&]<bool kIsFull> {
#pragma unroll
      for (int octet = 0; octet < kOctets; ++octet) {
        if (!kIsFull && (octet == 1 || octet % 2 == 0) && 8 * octet >= rows) break;
        fragments.multiply(stage, own, octet, sums[octet]);
      }
    };
    if (rows > kMaxTileM - kRowQuantum) {
      pass.template operator()<true>();
    } else {
      pass.template operator()<false>();
    }
  }
}

// `stage` is the job's first, and is left after its last.
template <shunt_format kFormat>
SHUNT_DEVICE void multiply(const Parameters& parameters, const Job& job, Loader<kFormat>& loader, Stage<kFormat>& stage,
                           Accumulators& sums) {
  RowScales scales[kOwnBands];
#pragma unroll
  for (int band = 0; band < kOwnBands; ++band) {
    const Weights& weights = job.weights(parameters, band);
    const int row = smaller(job.column(parameters, band) + lane_index() / 4, job.n - 1);
    scales[band] = RowScales::of(weights, scales_of_row<kFormat>(weights, job.expert, row), parameters.group_shift);
  }
  const int rows = uniform(job.rows);
  const int k = job.k;
  const bool has_columns = uniform(job.column(parameters, 0) < job.n);
  int element = job.k_tiles.first * stage.kTileK;
  OwnRows<kFormat> next;
  next.load_scales(scales, element, k);
#pragma unroll 1
  for (int left = uniform(job.k_tiles.count); left > 0; --left, stage.advance()) {
    wait_for_copies(parameters.gemm.config.pipeline_stages - 2);
    if constexpr (Stage<kFormat>::kHasFp8Rows) widen_own_rows(stage, rows);
    __syncthreads();  // this stage is whole, and the previous one is free
    loader.load_next();
    OwnRows<kFormat> own = next;
    element += stage.kTileK;
    next.load_scales(scales, element, k);
    if (has_columns) multiply_stage(stage, own, rows, sums);
  }
}

}  // namespace shunt::cuda::sm80
