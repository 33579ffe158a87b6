// From accumulators to the output, 16 rows in each round. A warp turns its sums through its own part of the stage that
// it has just multiplied, after which each lane has two items of one row.
#pragma once

#include "core/formats/block_scale.h"
#include "core/formats/elements.h"
#include "cuda/gemm/activations.cuh"
#include "cuda/gemm/sm80/block.cuh"
#include "cuda/ptx/reduce.cuh"

namespace shunt::cuda::sm80 {

template <shunt_format kFormat>
class Epilogue {
 public:
  SHUNT_DEVICE Epilogue(const Parameters& parameters, const Job& job, const Stage<kFormat>& stage)
      : parameters_(parameters), job_(job), operands_(job.operands(parameters)), stage_(stage) {}

  SHUNT_DEVICE void run(const Accumulators& sums) const {
    const int rows = uniform(job_.rows);
#pragma unroll 1
    for (int first = 0; first < rows; first += kRowQuantum) {
      __syncwarp();  // the part has been read
                     // The index must be a constant, or the accumulators would leave their registers.
#pragma unroll
      for (int octet = 0; octet < kOctets; octet += 2) {
        if (8 * octet != first) continue;
        write(sums[octet], 0);
        write(sums[octet + 1], 8);
      }
      __syncwarp();
      const int row = first + lane_index() / 2;
      if (parameters_.gemm.is_activated()) {
        activate(row, row < rows);
      } else if (row < rows) {
        store_linear(row);
      }
    }
  }

 private:
  static constexpr int kItemBytes = StoredItem<SHUNT_DTYPE_F32>::kBytes;
  static_assert(kRowQuantum * kItemBytes == Stage<kFormat>::kPlaneBytes);

  // The xor spreads a store's four rows over the banks.
  SHUNT_DEVICE SharedAddress at(int row, int band) const {
    return stage_.warp_part(thread_index() / kWarpSize) + (row * kOwnBands + (band ^ row / 2 % 4)) * kItemBytes;
  }

  SHUNT_DEVICE void write(const float (&sums)[kOwnBands / 2][4], int first_row) const {
#pragma unroll
    for (int i = 0; i < 2 * kOwnBands; ++i) {
      store_shared(at(first_row + lane_index() % 4 * 2 + i % 2, i / 2) + lane_index() / 4 * 4, sums[i / 4][i % 4]);
    }
  }

  // A lane has a gate and its up, or else items that fill whole sectors with its neighbour's.
  SHUNT_DEVICE int own_band(int index) const {
    return parameters_.gemm.has_up() ? lane_index() % 2 * 2 + index : 2 * index + lane_index() % 2;
  }

  // factor * A B^T + bias, for a band before N.
  SHUNT_DEVICE Item products(int band, float factor) const {
    const SharedAddress staged = at(lane_index() / 2, band);
    Item item = StoredItem<SHUNT_DTYPE_F32>{{load_shared_vector(staged), load_shared_vector(staged + 16)}}.widen();
    const Weights& weights = job_.weights(parameters_, band);
    if (weights.tensor_scales != nullptr) factor *= weights.tensor_scales[job_.expert];
    const bool adds_bias = weights.bias != nullptr && job_.part == 0;
    const int64_t first_bias = job_.expert * weights.bias_expert_stride + job_.column(parameters_, band);
#pragma unroll
    for (float& value : item.values) value *= factor;
    if (adds_bias) [[unlikely]] {
#pragma unroll
      for (int i = 0; i < kItemElements; ++i)
        item.values[i] += load_real(weights.bias, weights.bias_dtype, first_bias + i);
    }
    return item;
  }

  SHUNT_DEVICE std::byte* linear_row(int row) const {
    const LinearOutput& output = operands_.linear;
    if (output.row_addresses != nullptr) return output.row_addresses[job_.first_row + row];
    if (output.part_addresses != nullptr) {
      return output.part_addresses[parameters_.gemm.groups.part(job_.group)] +
             (job_.row_in_group + row) * output.c.stride_bytes;
    }
    const Matrix& c = parameters_.prepared() != nullptr ? parameters_.prepared()[job_.group].c : output.c;
    return c.row(job_.first_row + row + int64_t{job_.part} * output.part_rows);
  }

  SHUNT_DEVICE void store_linear(int row) const {
    const LinearOutput& output = operands_.linear;
    std::byte* destination = linear_row(row);
    const float weight = output.row_weights != nullptr ? output.row_weights[job_.first_row + row] : 1.0F;
#pragma unroll 1
    for (int index = 0; index < 2 && job_.column(parameters_, own_band(index)) < job_.n; ++index) {
      const int place = job_.column(parameters_, own_band(index)) / kItemElements;
      Item item = products(own_band(index), 1.0F);
#pragma unroll
      for (float& value : item.values) value *= weight;
      if (output.reduce) {
        add_item(destination, place, output.c.dtype, item);
      } else {
        store_item(destination, place, output.c.dtype, item);
      }
    }
  }

  // With a gate the lane has one item of the result, and with none two. Each is all zeros unless it is to be stored.
  SHUNT_DEVICE void activate(int row, bool exists) const {
    const ActivatedOutput& output = operands_.activated;
    const bool has_gate = parameters_.gemm.has_up();
    const float factor = exists && output.row_weights != nullptr ? output.row_weights[job_.first_row + row] : 1.0F;
    const auto is_stored = [&](int index) { return exists && job_.column(parameters_, own_band(index)) < job_.n; };
    Item items[2] = {};
#pragma unroll
    for (int index = 0; index < 2; ++index) {
      if (is_stored(index))
        items[index] = StoredItem<SHUNT_DTYPE_BF16>::round(products(own_band(index), factor)).widen();
    }
    if (has_gate) [[likely]] {
      with_gated_activation(output.activation, [&](const auto& activation) {
#pragma unroll
        for (int i = 0; i < kItemElements; ++i) items[0].values[i] = activation(items[0].values[i], items[1].values[i]);
      });
      items[1] = {};
    } else {
#pragma unroll
      for (Item& item : items) {
#pragma unroll
        for (float& value : item.values) value = activate_ungated(output.activation, value);
      }
    }

    float multiplier = 1.0F;
    if constexpr (Stage<kFormat>::kHasFp8Rows) {
      multiplier = store_scale(row, fmaxf(items[0].largest_magnitude(), items[1].largest_magnitude()), is_stored(0));
    }
#pragma unroll
    for (int index = 0; index < 2; ++index) {
      if (!is_stored(index) || (index == 1 && has_gate)) break;
      std::byte* codes = output.rows.row(job_.first_row + row);
      const int place = job_.column(parameters_, own_band(index)) / kItemElements;
      if constexpr (Stage<kFormat>::kHasFp8Rows) {
        reinterpret_cast<uint2*>(codes)[place] = to_e4m3(items[index], multiplier);
      } else {
        StoredItem<SHUNT_DTYPE_BF16>::round(items[index]).store(codes, place);
      }
    }
  }

  // A scale block spans all warps, or with no gate half of them. It gives what the row's values are multiplied by.
  SHUNT_DEVICE float store_scale(int row, float largest, bool is_stored) const {
    const int warp = thread_index() / kWarpSize;
    const int block_warps = parameters_.gemm.has_up() ? kWarps : kWarps / 2;
    __syncwarp();  // the sums have been read
    store_shared(stage_.warp_part(warp) + lane_index() * 4, largest);
    __syncthreads();
#pragma unroll 4
    for (int other = 0; other < block_warps; ++other) {
      const float2 pair = load_shared_pair(stage_.warp_part((warp & -block_warps) + other) + lane_index() / 2 * 8);
      largest = fmaxf(largest, fmaxf(pair.x, pair.y));
    }
    __syncthreads();
    const BlockScale scale = block_scale({SHUNT_FORMAT_FP8}, largest);
    const int column = job_.column(parameters_, own_band(0));
    if (is_stored && column % kFp8Block == 0) {
      *reinterpret_cast<uint32_t*>(operands_.activated.rows.scale(job_.first_row + row, column / kFp8Block)) =
          scale.stored;
    }
    return scale.multiplier;
  }

  const Parameters& parameters_;
  const Job& job_;
  const GemmOperands& operands_;
  Stage<kFormat> stage_;
};

}  // namespace shunt::cuda::sm80
