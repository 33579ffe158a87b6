// From accumulators to the output, 16 rows in each round, with no buffer. A thread finishes its sums where they are.
// The warp then transposes them, after which each quad has one row of an octet, and each lane a run of its columns.
#pragma once

#include "core/formats/block_scale.h"
#include "core/formats/elements.h"
#include "cuda/gemm/activations.cuh"
#include "cuda/gemm/sm80/block.cuh"
#include "cuda/ptx/global.cuh"
#include "cuda/ptx/reduce.cuh"

namespace shunt::cuda::sm80 {

constexpr int kRoundOctets = kRowQuantum / 8;

template <int kCount>
struct alignas(kCount* kWordBytes) Words {
  uint32_t words[kCount];
};

// Two of the lane's columns, from one own row's values for two rows of A.
template <shunt_dtype kDtype>
SHUNT_DEVICE uint32_t transposed_pair(const OctetSums& values, int own) {
  return transpose_matrix(pack_pair<kDtype>(values[own / 2][own % 2 * 2], values[own / 2][own % 2 * 2 + 1]));
}

template <shunt_dtype kDtype>
SHUNT_DEVICE StoredItem<kDtype> transposed_item(const OctetSums& values) {
  uint32_t words[StoredItem<kDtype>::kBytes / kWordBytes];
#pragma unroll
  for (int own = 0; own < kOwnRows; ++own) {
    if constexpr (kDtype == SHUNT_DTYPE_F32) {
      const uint32_t first = __float_as_uint(values[own / 2][own % 2 * 2]);
      const uint32_t second = __float_as_uint(values[own / 2][own % 2 * 2 + 1]);
      const uint32_t lows = transpose_matrix(__byte_perm(first, second, 0x5410));
      const uint32_t highs = transpose_matrix(__byte_perm(first, second, 0x7632));
      words[2 * own] = __byte_perm(lows, highs, 0x5410);
      words[2 * own + 1] = __byte_perm(lows, highs, 0x7632);
    } else {
      words[own] = transposed_pair<kDtype>(values, own);
    }
  }
  StoredItem<kDtype> item;
  memcpy(&item, words, sizeof item);
  return item;
}

// The maximum over the lanes that have one place in their quads.
SHUNT_DEVICE float max_over_quads(float value) {
#pragma unroll
  for (int distance = 4; distance < kWarpSize; distance *= 2) {
    value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

template <shunt_format kFormat>
class Epilogue {
 public:
  // `strip` is one of the share's.
  SHUNT_DEVICE Epilogue(const Parameters& parameters, const Job& job, const Share<kFormat>& share, int strip)
      : parameters_(parameters),
        job_(job),
        operands_(job.operands(parameters)),
        rows_(share.rows),
        strip_(share.first_strip + strip),
        first_round_(strip * share.kOctets / kRoundOctets) {
    const bool is_inside = job.column(parameters, strip_, {lane_index() / 4, 0}) < job.n;
#pragma unroll
    for (int own = 0; own < kOwnRows; ++own) {
      const Weights& weights = job.weights(parameters, own);
      const int64_t index =
          job.expert * weights.bias_expert_stride + job.column(parameters, strip_, {lane_index() / 4, own});
      const bool adds_bias = weights.bias != nullptr && job.part == 0 && is_inside;
      biases_[own] = adds_bias ? load_real(weights.bias, weights.bias_dtype, index) : 0.0F;
      const float scale = weights.tensor_scales != nullptr ? weights.tensor_scales[job.expert] : 1.0F;
      if (own < 2) scales_[own] = is_inside ? scale * kSumFactor<kFormat> : 0.0F;
    }
  }

  // `rounds` counts on through all jobs.
  SHUNT_DEVICE void run(Accumulators& sums, int& rounds) const {
    if (parameters_.gemm.is_activated()) {
      for_each_round(sums, [&](int first_row) { activate(sums, first_row, rounds++); });
    } else {
      const Destination destination = find_destination();
      for_each_round(sums, [&](int first_row) { store_linear(sums, first_row, destination); });
    }
  }

 private:
  // Of a linear output.
  struct Destination {
    std::byte* first_row;
    int64_t stride;
    std::byte* const* row_addresses;  // from the tile's first on; may be null
  };

  // The first of the lane's run, after the transposition.
  SHUNT_DEVICE int column() const { return job_.column(parameters_, strip_, {lane_index() % 4 * 2, 0}); }
  SHUNT_DEVICE bool is_stored(int row) const { return row < rows_.first + rows_.count && column() < job_.n; }

  // Each round's sums move to the first octets, since an index that is not a constant would take the accumulators out
  // of their registers.
  template <class Round>
  SHUNT_DEVICE void for_each_round(Accumulators& sums, const Round& round) const {
#pragma unroll 1
    for (int first = 0; first < rows_.count; first += kRowQuantum) {
      bring_forward<0, Share<kFormat>::kStrips * Share<kFormat>::kOctets / kRoundOctets>(
          sums, first_round_ + first / kRowQuantum);
      round(rows_.first + first);
    }
  }

  template <int kFirst, int kEnd>
  SHUNT_DEVICE static void bring_forward(Accumulators& sums, int round) {
    if constexpr (kEnd - kFirst > 1) {
      constexpr int kMiddle = (kFirst + kEnd) / 2;
      if (round < kMiddle) return bring_forward<kFirst, kMiddle>(sums, round);
      bring_forward<kMiddle, kEnd>(sums, round);
    } else {
#pragma unroll
      for (int i = 0; i < kRoundOctets * kMmas * 4; ++i) {
        // As a plain copy it would become a selection among all rounds.
        asm volatile("mov.b32 %0, %1;"
                     : "=f"(sums[i / 8][i / 4 % 2][i % 4])
                     : "f"(sums[kRoundOctets * kFirst + i / 8][i / 4 % 2][i % 4]));
      }
    }
  }

  SHUNT_DEVICE Destination find_destination() const {
    const LinearOutput& output = operands_.linear;
    const Matrix& c = parameters_.prepared() != nullptr ? parameters_.prepared()[job_.group].c : output.c;
    std::byte* const* addresses = output.row_addresses != nullptr ? output.row_addresses + job_.first_row : nullptr;
    if (addresses != nullptr) prefetch_to_l1(addresses + smaller(4 * lane_index(), job_.rows - 1));
    return {output.part_addresses != nullptr
                ? output.part_addresses[parameters_.gemm.groups.part(job_.group)] + job_.row_in_group * c.stride_bytes
                : c.row(job_.first_row + int64_t{job_.part} * output.part_rows),
            c.stride_bytes, addresses};
  }

  SHUNT_DEVICE void finish_products(Accumulators& sums) const {
#pragma unroll
    for (int i = 0; i < kRoundOctets * kMmas * 4; ++i) {
      float& sum = sums[i / 8][i / 4 % 2][i % 4];
      sum = fmaf(sum, scales_[i / 2 % 2], biases_[i / 2 % kOwnRows]);
    }
  }

  SHUNT_DEVICE void weigh_rows(Accumulators& sums, int first_row, const float* weights) const {
    if (weights == nullptr) [[likely]]
      return;
#pragma unroll
    for (int i = 0; i < 2 * kRoundOctets; ++i) {
      const int row = first_row + i / 2 * 8 + lane_index() % 4 * 2 + i % 2;
      const float weight = weights[job_.first_row + smaller(row, job_.rows - 1)];
#pragma unroll
      for (int own = 0; own < kOwnRows; ++own) sums[i / 2][own / 2][own % 2 * 2 + i % 2] *= weight;
    }
  }

  SHUNT_DEVICE void store_linear(Accumulators& sums, int first_row, const Destination& destination) const {
    finish_products(sums);
    weigh_rows(sums, first_row, operands_.linear.row_weights);
    with_dtype(parameters_.gemm.linear.c.dtype, [&]<shunt_dtype kDtype> {
      const StoredItem<kDtype> items[kRoundOctets] = {transposed_item<kDtype>(sums[0]),
                                                      transposed_item<kDtype>(sums[1])};
      const int place = not_negative(column()) / kItemElements;
#pragma unroll
      for (int octet = 0; octet < kRoundOctets; ++octet) {
        const int row = first_row + 8 * octet + lane_index() / 4;
        if (!is_stored(row)) continue;
        std::byte* address = destination.row_addresses != nullptr ? destination.row_addresses[row]
                                                                  : destination.first_row + row * destination.stride;
        if (operands_.linear.reduce) {
          add_item(address, place, kDtype, items[octet].widen());
        } else {
          items[octet].store(address, place);
        }
      }
    });
    __syncwarp();
  }

  // With a gate, the results take the place of the first mma's sums.
  SHUNT_DEVICE void activate(Accumulators& sums, int first_row, int round) const {
    const Activation& general = operands_.activated.activation;
    weigh_rows(sums, first_row, operands_.activated.row_weights);
    finish_products(sums);
    const auto rounded = [&](int i) {
      const float* products = sums[i / 4][i / 2 % 2] + i % 2;
      return unpack_pair<SHUNT_DTYPE_BF16>(pack_pair<SHUNT_DTYPE_BF16>(products[0], products[2]));
    };
    if (parameters_.gemm.has_up()) [[likely]] {
      with_gated_activation(general, [&](const auto& activation) {
#pragma unroll
        for (int i = 0; i < kRoundOctets * kMmas * 2; ++i) {
          const float2 pair = rounded(i);
          sums[i / 4][0][i % 4] = activation(pair.x, pair.y);
        }
      });
      return store_activated<1>(sums, first_row, round);
    }
#pragma unroll
    for (int i = 0; i < kRoundOctets * kMmas * 2; ++i) {
      const float2 pair = rounded(i);
      sums[i / 4][i / 2 % 2][i % 2] = activate_ungated(general, pair.x);
      sums[i / 4][i / 2 % 2][i % 2 + 2] = activate_ungated(general, pair.y);
    }
    store_activated<kMmas>(sums, first_row, round);
  }

  // The lane's run has four columns for each of kUsed mmas.
  template <int kUsed>
  SHUNT_DEVICE void store_activated(const Accumulators& values, int first_row, int round) const {
    constexpr Format kRowFormat = Stage<kFormat>::kRowFormat;
    using Run = Words<kRowFormat.code_bytes(4 * kUsed) / kWordBytes>;
    Run runs[kRoundOctets];
    if constexpr (Stage<kFormat>::kHasFp8Rows) {
      float multipliers[2 * kRoundOctets];
      store_scales<kUsed>(values, first_row, round, multipliers);
#pragma unroll
      for (int i = 0; i < kRoundOctets * kUsed; ++i) {
        const float* four = values[i / kUsed][i % kUsed];
        const uint32_t codes = to_e4m3(float2{four[0], four[2]}, multipliers[i / kUsed * 2]) |
                               to_e4m3(float2{four[1], four[3]}, multipliers[i / kUsed * 2 + 1]) << 16;
        runs[i / kUsed].words[i % kUsed] = __byte_perm(transpose_matrix(codes), 0, 0x3120);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kRoundOctets * 2 * kUsed; ++i) {
        const int own = i % (2 * kUsed);
        runs[i / (2 * kUsed)].words[own] = transposed_pair<SHUNT_DTYPE_BF16>(values[i / (2 * kUsed)], own);
      }
    }
#pragma unroll
    for (int octet = 0; octet < kRoundOctets; ++octet) {
      const int row = first_row + 8 * octet + lane_index() / 4;
      if (!is_stored(row)) continue;
      std::byte* codes =
          operands_.activated.rows.row(job_.first_row + row) + kRowFormat.code_bytes(not_negative(column()));
      *reinterpret_cast<Run*>(codes) = runs[octet];
    }
    __syncwarp();
  }

  // A scale block spans all math warps, or with no gate half of them. It gives what the thread's four rows of A are
  // multiplied by.
  template <int kUsed>
  SHUNT_DEVICE void store_scales(const Accumulators& values, int first_row, int round,
                                 float (&multipliers)[2 * kRoundOctets]) const {
    constexpr int kBlockWarps = kMathWarps / kUsed;
    auto& of_warps = control().largest[round % 2];
    const auto row_of = [](int i) { return i / 2 * 8 + lane_index() % 4 * 2 + i % 2; };
#pragma unroll
    for (int i = 0; i < 2 * kRoundOctets; ++i) {
      float largest = 0.0F;
#pragma unroll
      for (int own = 0; own < 2 * kUsed; ++own) {
        largest = fmaxf(largest, fabsf(values[i / 2][own / 2][own % 2 * 2 + i % 2]));
      }
      largest = max_over_quads(largest);
      if (lane_index() < 4) of_warps[strip_][row_of(i)] = largest;
    }
    sync_threads(kMathBarrier, kMathThreads);
    const int first_warp = strip_ & -kBlockWarps;
    const int first_column = job_.column(parameters_, first_warp, {});
    const bool records = thread_index() / 4 == 8 * first_warp && first_column < job_.n;
#pragma unroll
    for (int i = 0; i < 2 * kRoundOctets; ++i) {
      const float largest = max_over_quads(of_warps[first_warp + lane_index() / 4 % kBlockWarps][row_of(i)]);
      const BlockScale scale = block_scale({SHUNT_FORMAT_FP8}, largest);
      multipliers[i] = scale.multiplier;
      if (const int row = first_row + row_of(i); records && row < job_.rows) {
        *reinterpret_cast<uint32_t*>(operands_.activated.rows.scale(job_.first_row + row, first_column / kFp8Block)) =
            scale.stored;
      }
    }
  }

  const Parameters& parameters_;
  const Job& job_;
  const GemmOperands& operands_;
  Span rows_;
  int strip_;
  int first_round_;  // among the accumulators
  float scales_[2];  // of the upper and the lower rows; 0 past N
  float biases_[kOwnRows];
};

}  // namespace shunt::cuda::sm80
