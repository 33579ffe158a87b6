// The mainloop for every format with scales, which CodeVector widens to BF16 in registers.
#pragma once

#include "cuda/gemm/sm80/scales.cuh"

namespace shunt::cuda::sm80 {

// Where a lane's first reads lie in a stage.
template <shunt_format kFormat>
struct OwnOffsets {
  int codes[kOwnRows];
  int items;

  SHUNT_DEVICE OwnOffsets(int strip, bool has_up) {
    using Layout = Stage<kFormat>;
    const int lane = lane_index();
#pragma unroll
    for (int own = 0; own < kOwnRows; ++own) {
      codes[own] = own == 0 || Format{kFormat}.is_packed()
                       ? opaque(Layout::codes_offset(strip, {lane / 4, own}, lane % 4, has_up))
                       : codes[0] + own * Layout::kPlaneBytes;
    }
    items = opaque(Layout::item_offset(lane / 4, lane % 4 * Layout::kItems));
  }
};

// A thread's four rows of B for one stage.
template <shunt_format kFormat>
struct OwnRows {
  CodeScales<kFormat> scales[kOwnRows];
  CodeVector<kFormat> vectors[kOwnRows];
  float sum_scales[kOwnRows];

  SHUNT_DEVICE OwnRows(const Stage<kFormat>& stage, const OwnOffsets<kFormat>& offsets,
                       const PanelReader<kFormat>& panels, int element) {
#pragma unroll
    for (int own = 0; own < kOwnRows; ++own) {
      scales[own] = panels.of_codes(element, own);
      sum_scales[own] = panels.of_sums(own);
    }
#pragma unroll
    for (int own = 0; own < kOwnRows; ++own) {
      vectors[own] = CodeVector<kFormat>(load_shared_vector(stage.at(offsets.codes[own])));
    }
  }
};

// The mma operands of one or two items of each lane's rows of B. They stay in registers while all rows of A pass.
template <shunt_format kFormat, bool kIsLong>
class Fragments {
 public:
  static constexpr int kItems = Stage<kFormat>::kHasFp8Rows ? 2 : 1;

  // A lane's items of one octet of A.
  struct Tokens {
    uint4 items[kItems];
  };

  SHUNT_DEVICE static Tokens load_tokens(const Stage<kFormat>& stage, SharedAddress first, int first_item, int octet) {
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
        weights_[step][mma] = CodeVector<kFormat>::template fragments<kIsLong>(
            rows.vectors + 2 * mma, rows.scales + 2 * mma, 2 * first_item + step);
      }
    }
  }

  // With FP8 rows the products are summed on their own, and then scaled.
  SHUNT_DEVICE void multiply(const Stage<kFormat>& stage, const OwnRows<kFormat>& rows, int octet, const Tokens& tokens,
                             OctetSums& sums) const {
    if constexpr (Stage<kFormat>::kHasFp8Rows) {
      OctetSums partial = {};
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
  SHUNT_DEVICE void add_products(const Tokens& tokens, OctetSums& sums) const {
#pragma unroll
    for (int step = 0; step < 2 * kItems; ++step) {
      const uint2 partners = CodeVector<kFormat>::partners(tokens.items[step / 2], step);
#pragma unroll
      for (int mma = 0; mma < kMmas; ++mma) multiply_fragments(sums[mma], weights_[step][mma], partners);
    }
  }

  uint4 weights_[2 * kItems][kMmas];
};

template <int kRows, bool kIsLong, shunt_format kFormat>
SHUNT_DEVICE void multiply_stage(const Stage<kFormat>& stage, SharedAddress items, const OwnRows<kFormat>& own,
                                 Accumulators& sums) {
  using Weights = Fragments<kFormat, kIsLong>;
  constexpr int kPasses = Stage<kFormat>::kItems / Weights::kItems;
  constexpr int kOwnOctets = kRows / 8;
  constexpr int kTurns = kPasses * kOwnOctets;
  constexpr int kAhead = smaller((kRows > 64 ? 2 : 4) / Weights::kItems, kTurns);
  typename Weights::Tokens tokens[kTurns];
  const auto load = [&](int turn) {
    if (turn >= kTurns) return;
    tokens[turn] = Weights::load_tokens(stage, items, turn / kOwnOctets * Weights::kItems, turn % kOwnOctets);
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
    }
  }
}

template <shunt_format kFormat>
class WideningMainloop {
 public:
  SHUNT_DEVICE explicit WideningMainloop(const Parameters& parameters)
      : parameters_(parameters), stage_(parameters), panels_(parameters) {}

  SHUNT_DEVICE void open(const Job& job) { panels_.open(job); }

  template <int kRows>
  SHUNT_DEVICE void run(const Job& job, const Share<kFormat>& share, Accumulators& sums) {
    const OwnOffsets<kFormat> offsets(share.first_strip, parameters_.gemm.has_up());
    int element = uniform(job.k_tiles.first) * stage_.kTileK;
#pragma unroll 1
    for (int left = uniform(job.k_tiles.count); left > 0; --left, stage_.advance()) {
      const SharedAddress items = stage_.at(offsets.items);
      stage_.wait_until_full();
      const OwnRows<kFormat> own(stage_, offsets, panels_, element);
      with_form<kFormat>(any_needs_long_form(own.scales),
                         [&]<bool kIsLong> { multiply_stage<kRows, kIsLong>(stage_, items, own, sums); });
      element += stage_.kTileK;
      if (panels_.starts_panel(element) || left == 1) panels_.advance();
      stage_.release();
    }
  }

 private:
  const Parameters& parameters_;
  Stage<kFormat> stage_;
  PanelReader<kFormat> panels_;
};

}  // namespace shunt::cuda::sm80
