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
      : parameters_(parameters), job_(job), operands_(job.operands(parameters)), stage_(stage) {
#pragma unroll
    for (int index = 0; index < 2; ++index) {
      const Weights& weights = job_.weights(parameters, own_band(index));
      const bool adds_bias = weights.bias != nullptr && job_.part == 0;
      const int column = job_.column(parameters, own_band(index));
      const auto* bias = reinterpret_cast<const std::byte*>(weights.bias) +
                         (job_.expert * weights.bias_expert_stride + column) * bytes_of(weights.bias_dtype);
      own_[index] = {.column = column,
                     .tensor_scale = weights.tensor_scales != nullptr ? weights.tensor_scales[job_.expert] : 1.0F,
                     .bias = adds_bias && column < job_.n ? bias : nullptr,
                     .bias_dtype = weights.bias_dtype};
    }
    row_weights_ = parameters.gemm.is_activated() ? operands_.activated.row_weights : operands_.linear.row_weights;
    if (parameters.gemm.is_activated()) return;
    const LinearOutput& output = operands_.linear;
    row_addresses_ = output.row_addresses;
    reduces_ = output.reduce;
    c_ = parameters.prepared() != nullptr ? parameters.prepared()[job_.group].c : output.c;
    c_.data = output.part_addresses != nullptr
                  ? output.part_addresses[parameters.gemm.groups.part(job_.group)] + job_.row_in_group * c_.stride_bytes
                  : c_.row(job_.first_row + int64_t{job_.part} * output.part_rows);
  }

  SHUNT_DEVICE void run(const Accumulators& sums) const {
    const int rows = uniform(job_.rows);
#pragma unroll 1
    for (int first = 0; first < rows; first += kRowQuantum) {
      __syncwarp();  // the part has been read

      // The index must be a constant, or the accumulators would leave their registers.
#pragma unroll
      for (int octet = 0; 8 * octet < tallest_tile({kFormat}); octet += 2) {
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

  // One of a lane's two items of each row.
  struct OwnItem {
    int column;
    float tensor_scale;
    const std::byte* bias;
    shunt_dtype bias_dtype;
  };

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

  // factor * A B^T + bias. An item past N is not to be stored.
  SHUNT_DEVICE void read_products(float factor, Item (&items)[2]) const {
#pragma unroll
    for (int index = 0; index < 2; ++index) {
      const SharedAddress staged = at(lane_index() / 2, own_band(index));
      items[index] = StoredItem<SHUNT_DTYPE_F32>{{load_shared_vector(staged), load_shared_vector(staged + 16)}}.widen();
#pragma unroll
      for (float& value : items[index].values) value *= factor * own_[index].tensor_scale * kSumFactor<kFormat>;
    }
    if (own_[0].bias == nullptr && own_[1].bias == nullptr) [[likely]]
      return;
#pragma unroll
    for (int i = 0; i < 2 * kItemElements; ++i) {
      const OwnItem& own = own_[i / kItemElements];
      if (own.bias == nullptr) continue;
      items[i / kItemElements].values[i % kItemElements] += load_element(own.bias, i % kItemElements, own.bias_dtype);
    }
  }

  SHUNT_DEVICE void store_linear(int row) const {
    std::byte* destination = row_addresses_ != nullptr ? row_addresses_[job_.first_row + row] : c_.row(row);
    const float weight = row_weight(row);
    Item items[2];
    read_products(1.0F, items);
#pragma unroll
    for (int i = 0; i < 2 * kItemElements; ++i) items[i / kItemElements].values[i % kItemElements] *= weight;
    const auto for_both = [&](const auto& put) {
#pragma unroll
      for (int index = 0; index < 2; ++index) {
        if (own_[index].column < job_.n) put(not_negative(own_[index].column) / kItemElements, items[index]);
      }
    };
    if (reduces_) return for_both([&](int place, const Item& item) { add_item(destination, place, c_.dtype, item); });
    with_dtype(c_.dtype, [&]<shunt_dtype kDtype> {
      for_both([&](int place, const Item& item) { StoredItem<kDtype>::round(item).store(destination, place); });
    });
  }

  SHUNT_DEVICE float row_weight(int row) const {
    return row_weights_ != nullptr ? row_weights_[job_.first_row + row] : 1.0F;
  }

  // With a gate the lane has one item of the result, and with none two. Each is all zeros unless it is to be stored.
  SHUNT_DEVICE void activate(int row, bool exists) const {
    const ActivatedOutput& output = operands_.activated;
    const bool has_gate = parameters_.gemm.has_up();
    const auto is_stored = [&](int index) { return exists && own_[index].column < job_.n; };
    Item items[2];
    read_products(exists ? row_weight(row) : 1.0F, items);
#pragma unroll
    for (int index = 0; index < 2; ++index) {
      items[index] = is_stored(index) ? StoredItem<SHUNT_DTYPE_BF16>::round(items[index]).widen() : Item{};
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
      const int place = own_[index].column / kItemElements;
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
    const int column = own_[0].column;
    if (is_stored && column % kFp8Block == 0) {
      *reinterpret_cast<uint32_t*>(operands_.activated.rows.scale(job_.first_row + row, column / kFp8Block)) =
          scale.stored;
    }
    return scale.multiplier;
  }

  const Parameters& parameters_;
  const Job job_;
  const GemmOperands& operands_;
  Stage<kFormat> stage_;
  OwnItem own_[2];
  const float* row_weights_;
  // Of a linear output.
  Matrix c_;  // from the tile's first row on
  std::byte* const* row_addresses_ = nullptr;
  bool reduces_ = false;
};

}  // namespace shunt::cuda::sm80
