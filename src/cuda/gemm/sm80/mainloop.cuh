// The one mainloop of the portable GEMM. Every format is widened to BF16 in registers, by CodeVector.
#pragma once

#include "cuda/gemm/sm80/loader.cuh"

namespace shunt::cuda::sm80 {

// A thread's four rows of B for one stage.
template <shunt_format kFormat>
struct OwnRows {
  CodeScales<kFormat> scales[kOwnBands];
  CodeVector<kFormat> vectors[kOwnBands];
  float sum_scales[kOwnBands];

  SHUNT_DEVICE OwnRows(const Stage<kFormat>& stage, const PanelReader<kFormat>& panels, int element) {
#pragma unroll
    for (int band = 0; band < kOwnBands; ++band) {
      scales[band] = panels.of_codes(element, band);
      sum_scales[band] = panels.of_sums(band);
    }
#pragma unroll
    for (int band = 0; band < kOwnBands; ++band) {
      vectors[band] = CodeVector<kFormat>(load_shared_vector(stage.own_codes(band)));
    }
  }
};

// The mma operands of one or two items of each lane's rows of B. They stay in registers while all rows of A pass.
template <shunt_format kFormat, bool kIsLong>
class Fragments {
 public:
  static constexpr int kItems = Stage<kFormat>::kHasFp8Rows ? 2 : 1;
  static constexpr int kMmas = kOwnBands / 2;

  // A lane's items of one octet of A.
  struct Tokens {
    uint4 items[kItems];
  };

  SHUNT_DEVICE static Tokens load_tokens(const Stage<kFormat>& stage, int first_item, int octet) {
    const SharedAddress first = stage.item(lane_index() / 4, lane_index() % 4 * stage.kItems);
    Tokens tokens;
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      tokens.items[item] = load_shared_vector(stage.further(first, first_item + item) + octet * stage.kOctetBytes);
    }
    return tokens;
  }

  SHUNT_DEVICE Fragments(const OwnRows<kFormat>& rows, int first_item) {
#pragma unroll
    for (int step = 0; step < 2 * kItems; ++step) {
#pragma unroll
      for (int mma = 0; mma < kMmas; ++mma) {
        uint4& weights = weights_[step][mma];
        weights = CodeVector<kFormat>::template fragments<kIsLong>(rows.vectors + 2 * mma, rows.scales + 2 * mma,
                                                                   2 * first_item + step);
        // An mma's registers are neighbours. ptxas would move BF16 weights there anew for each, but not a product.
        const auto times_one = [](uint32_t pair) { return multiply_pairs(pair, 0x3F803F80); };
        if constexpr (kFormat == SHUNT_FORMAT_BF16) {
          weights = {times_one(weights.x), times_one(weights.y), times_one(weights.z), times_one(weights.w)};
        }
      }
    }
  }

  // With FP8 rows the products are summed on their own, and then scaled.
  SHUNT_DEVICE void multiply(const Stage<kFormat>& stage, const OwnRows<kFormat>& rows, int octet, const Tokens& tokens,
                             float (&sums)[kMmas][4]) const {
    if constexpr (Stage<kFormat>::kHasFp8Rows) {
      float partial[kMmas][4] = {};
      add_products(tokens, partial);
      const float2 of_rows = load_shared_pair(stage.row_scale(8 * octet + lane_index() % 4 * 2));
#pragma unroll
      for (int i = 0; i < 4 * kMmas; ++i) {
        const float scale = (i % 2 == 0 ? of_rows.x : of_rows.y) * rows.sum_scales[i / 2];
        sums[i / 4][i % 4] = fmaf(partial[i / 4][i % 4], scale, sums[i / 4][i % 4]);
      }
    } else {
      add_products(tokens, sums);
    }
  }

 private:
  SHUNT_DEVICE void add_products(const Tokens& tokens, float (&sums)[kMmas][4]) const {
#pragma unroll
    for (int step = 0; step < 2 * kItems; ++step) {
      const uint2 partners = CodeVector<kFormat>::partners(tokens.items[step / 2], step);
#pragma unroll
      for (int mma = 0; mma < kMmas; ++mma) multiply_fragments(sums[mma], weights_[step][mma], partners);
    }
  }

  uint4 weights_[2 * kItems][kMmas];
};

// A branch would keep loads from overlapping the mmas, so each height has its own code. Every height takes K in
// one order, so a row's bits do not depend on its tile.
template <int kRows, bool kIsLong, shunt_format kFormat>
SHUNT_DEVICE void multiply_stage(const Stage<kFormat>& stage, const OwnRows<kFormat>& own, Loader<kFormat>& loader,
                                 Accumulators& sums) {
  using Weights = Fragments<kFormat, kIsLong>;
  constexpr int kPasses = Stage<kFormat>::kItems / Weights::kItems;
  constexpr int kOwnOctets = kRows / 8;
  constexpr int kTurns = kPasses * kOwnOctets;
  constexpr int kAhead = smaller(4 / Weights::kItems, kTurns);
  typename Weights::Tokens tokens[kTurns];
  const auto load = [&](int turn) {
    if (turn >= kTurns) return;
    tokens[turn] = Weights::load_tokens(stage, turn / kOwnOctets * Weights::kItems, turn % kOwnOctets);
  };
#pragma unroll
  for (int turn = 0; turn < kAhead; ++turn) load(turn);
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    const Weights weights(own, pass * Weights::kItems);
#pragma unroll
    for (int octet = 0; octet < kOwnOctets; ++octet) {
      const int turn = pass * kOwnOctets + octet;
      load(turn + kAhead);
      weights.multiply(stage, own, octet, tokens[turn], sums[octet]);
#pragma unroll
      for (int part = 0; part < loader.kParts; ++part) {
        if ((part + 1) * kTurns / (loader.kParts + 3) == turn) loader.copy(part);
      }
      // ptxas would put all loads first, and in a tall tile the tensor cores would wait for them to be issued.
      if (kRows >= 48 && octet % 2 == 1) __syncwarp();
    }
  }
}

template <shunt_format kFormat>
SHUNT_DEVICE constexpr int next_height(int rows) {
  const int next = round_up(rows + 1, kRowQuantum);
  return has_mainloop({kFormat}, next) ? next : next + kRowQuantum;
}

// Runs the mainloop of the least height that holds the job's rows. `stage` is the job's first, and is left after its
// last.
template <int kRows = 8, shunt_format kFormat>
SHUNT_DEVICE void multiply(const Parameters& parameters, const Job& job, int rows, PanelReader<kFormat>& panels,
                           Loader<kFormat>& loader, Stage<kFormat>& stage, Accumulators& sums) {
  if constexpr (kRows < tallest_tile({kFormat})) {
    if (rows > kRows) return multiply<next_height<kFormat>(kRows)>(parameters, job, rows, panels, loader, stage, sums);
  }
  int element = job.k_tiles.first * stage.kTileK;
  const int pending = uniform(parameters.gemm.config.pipeline_stages - 2);  // or each stage would load it
#pragma unroll 1
  for (int left = uniform(job.k_tiles.count); left > 0; --left, stage.advance()) {
    wait_for_copies(pending);
    if constexpr (Stage<kFormat>::kHasFp8Rows) widen_own_rows(stage, rows);
    __syncwarp();  // a warp copies its own rows of B
    const OwnRows<kFormat> own(stage, panels, element);
    __syncthreads();  // this stage is whole, and the previous one is free
    with_form<kFormat>(any_needs_long_form(own.scales),
                       [&]<bool kIsLong> { multiply_stage<kRows, kIsLong>(stage, own, loader, sums); });
    element += stage.kTileK;
    if (panels.starts_panel(element) || left == 1) panels.advance();
    loader.end_stage();
  }
}

}  // namespace shunt::cuda::sm80
