// The mainloop of the portable GEMM. Every format with scales is widened to BF16 in registers, by CodeVector.
#pragma once

#include "cuda/gemm/sm80/scales.cuh"

namespace shunt::cuda::sm80 {

// Where a lane's first reads lie in a stage.
template <shunt_format kFormat>
struct OwnOffsets {
  int codes[kOwnRows];
  int items;

  // BF16 is read by ldmatrix, for which a lane names a row of one of four matrices.
  SHUNT_DEVICE explicit OwnOffsets(bool has_up) {
    using Layout = Stage<kFormat>;
    const int warp = thread_index() / kWarpSize;
    const int lane = lane_index();
    if constexpr (kFormat == SHUNT_FORMAT_BF16) {
      codes[0] = opaque(Layout::codes_offset(warp, {lane % 8, lane / 8 % 2}, lane / 16, has_up));
      items = opaque(Layout::item_offset(lane / 16 * 8 + lane % 8, lane / 8 % 2));
    } else {
#pragma unroll
      for (int own = 0; own < kOwnRows; ++own) {
        codes[own] = own == 0 || Format{kFormat}.is_packed()
                         ? opaque(Layout::codes_offset(warp, {lane / 4, own}, lane % 4, has_up))
                         : codes[0] + own * Layout::kPlaneBytes;
      }
      items = opaque(Layout::item_offset(lane / 4, lane % 4 * Layout::kItems));
    }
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

// A branch would keep loads from overlapping the mmas, so each height has its own code. Every height takes K in
// one order, so a row's bits do not depend on its tile.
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

// BF16 is multiplied as it is, so ldmatrix can bring both operands in the mma's own order.
template <int kRows>
SHUNT_DEVICE void multiply_stage(const Stage<SHUNT_FORMAT_BF16>& stage, SharedAddress items, SharedAddress codes,
                                 Accumulators& sums) {
#pragma unroll
  for (int step = 0; step < stage.kTileK / 16; ++step) {
    uint4 weights[kMmas];
#pragma unroll
    for (int mma = 0; mma < kMmas; ++mma) {
      weights[mma] = load_matrices(stage.further(codes, 2 * step) + 2 * mma * stage.kPlaneBytes);
    }
#pragma unroll
    for (int octet = 0; octet < kRows / 8; octet += 2) {
      const uint4 tokens = load_matrices(stage.further(items, 2 * step) + octet * stage.kOctetBytes);
#pragma unroll
      for (int mma = 0; mma < kMmas; ++mma) {
        multiply_fragments(sums[octet][mma], weights[mma], {tokens.x, tokens.y});
        if (kRows > 8) multiply_fragments(sums[octet + 1][mma], weights[mma], {tokens.z, tokens.w});
      }
    }
  }
}

// It is volatile, or the sums that a short tile never touches would be cleared early, and hold registers in its loop.
template <int kFirstRow, int kEndRow>
SHUNT_DEVICE void clear(Accumulators& sums) {
#pragma unroll
  for (int i = kFirstRow; i < kEndRow; ++i) asm volatile("mov.b32 %0, 0;" : "=f"(sums[i / 8][i / 4 % 2][i % 4]));
}

// Runs the mainloop of the least height that holds the job's rows. `stage` is the job's first, and is left after its
// last.
template <int kRows = 8, shunt_format kFormat>
SHUNT_DEVICE void multiply(const Parameters& parameters, const Job& job, int rows, PanelReader<kFormat>& panels,
                           Stage<kFormat>& stage, Accumulators& sums) {
  if constexpr (kRows < tallest_tile({kFormat})) {
    if (rows > kRows) return multiply<round_up(kRows + 1, kRowQuantum)>(parameters, job, rows, panels, stage, sums);
  }
  clear<0, kRows>(sums);
  const OwnOffsets<kFormat> offsets(parameters.gemm.has_up());
  int element = uniform(job.k_tiles.first) * stage.kTileK;
#pragma unroll 1
  for (int left = uniform(job.k_tiles.count); left > 0; --left, stage.advance()) {
    const SharedAddress items = stage.at(offsets.items);
    stage.wait_until_full();
    if constexpr (kFormat == SHUNT_FORMAT_BF16) {
      multiply_stage<kRows>(stage, items, stage.at(offsets.codes[0]), sums);
    } else {
      const OwnRows<kFormat> own(stage, offsets, panels, element);
      with_form<kFormat>(any_needs_long_form(own.scales),
                         [&]<bool kIsLong> { multiply_stage<kRows, kIsLong>(stage, items, own, sums); });
      element += stage.kTileK;
      if (panels.starts_panel(element) || left == 1) panels.advance();
    }
    stage.release();
  }
  clear<kRows, tallest_tile({kFormat})>(sums);
}

}  // namespace shunt::cuda::sm80
