// Applies the activation to a tile, and encodes the result as the next GEMM's A. The tile's halves are a gate and an up
// or, with no gate, two runs of the up's columns. A half's 128 columns are one FP8 scale block.
#pragma once

#include "core/formats/block_scale.h"
#include "cuda/gemm/activations.cuh"
#include "cuda/gemm/sm90/staging.cuh"

namespace shunt::cuda::sm90 {

// The place of a tile's half in the next GEMM's A. Nothing is stored past its last row or column.
template <shunt_format kRowFormat>
struct ActivatedTile {
  const EncodedRows& output;
  const Job& job;
  int half;  // it starts before the last column

  // Gives what the row's values are multiplied by. Only one of the lanes that share a row `records` its scale.
  SHUNT_DEVICE float store_scale(int row, float largest, bool records) const {
    const BlockScale scale = block_scale({kRowFormat}, largest);
    if (records && row < job.rows) {
      *reinterpret_cast<uint32_t*>(output.scale(job.first_row + row, job.columns[half] / kFp8Block)) = scale.stored;
    }
    return scale.multiplier;
  }

  struct Row {
    std::byte* codes;
    int columns;

    template <class Codes>
    SHUNT_DEVICE void store(int column, const Codes& value) const {
      if (column < columns) *reinterpret_cast<Codes*>(codes + Format{kRowFormat}.code_bytes(column)) = value;
    }
  };

  SHUNT_DEVICE Row row(int row) const {
    return {output.row(job.first_row + row) + Format{kRowFormat}.code_bytes(job.columns[half]),
            row < job.rows ? job.n - job.columns[half] : 0};
  }
};

// Unswapped, a quad has two whole rows of a half.
template <shunt_format kRowFormat>
SHUNT_DEVICE void store_half(const ActivatedTile<kRowFormat>& tile, const UnswappedAccumulators& sums) {
  constexpr int kItems = kHalfN / kItemElements;
  const float* values = sums.blocks[tile.half];
  const typename ActivatedTile<kRowFormat>::Row rows[2] = {tile.row(sums.row(0)), tile.row(sums.row(2))};
  const auto pair_in = [&](int row, int item) {
    return float2{values[4 * item + 2 * row], values[4 * item + 2 * row + 1]};
  };
  const int in_quad = lane_index() % 4;
  uint32_t words[4];
  if constexpr (Format{kRowFormat}.has_scales()) {
    float largest[2] = {};
#pragma unroll
    for (int i = 0; i < sums.kPerBlock; ++i) largest[i / 2 % 2] = fmaxf(largest[i / 2 % 2], fabsf(values[i]));
    // The even lanes work out the first row's scale, and the odd ones the second's.
    const float both[2] = {max_over_lanes<4>(largest[0]), max_over_lanes<4>(largest[1])};
    const bool is_odd = in_quad % 2 == 1;
    const float own = tile.store_scale(sums.row(is_odd ? 2 : 0), is_odd ? both[1] : both[0], in_quad < 2);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float multiplier = __shfl_sync(kAllLanes, own, row, 4);
#pragma unroll
      for (int item = 0; item < kItems; item += 8) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          words[i] = to_e4m3(pair_in(row, item + 2 * i), multiplier) |
                     to_e4m3(pair_in(row, item + 2 * i + 1), multiplier) << 16;
        }
        transpose_in_quad(words);
        rows[row].store((item + 2 * in_quad) * kItemElements,
                        uint4{__byte_perm(words[0], words[1], 0x5410), __byte_perm(words[2], words[3], 0x5410),
                              __byte_perm(words[0], words[1], 0x7632), __byte_perm(words[2], words[3], 0x7632)});
      }
    }
  } else {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
#pragma unroll
      for (int item = 0; item < kItems; item += 4) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          words[i] = pack_pair<SHUNT_DTYPE_BF16>(pair_in(row, item + i).x, pair_in(row, item + i).y);
        }
        transpose_in_quad(words);
        rows[row].store((item + in_quad) * kItemElements, uint4{words[0], words[1], words[2], words[3]});
      }
    }
  }
}

// Unswapped, a thread has the same elements of both halves.
template <shunt_format kRowFormat>
SHUNT_DEVICE void activate(const ActivatedOutput& output, const Job& job, int /*rows*/, int /*warpgroup*/,
                           UnswappedAccumulators& sums) {
  auto& [first, second] = sums.blocks;
  const auto rounded = [&](int i) {
    return unpack_pair<SHUNT_DTYPE_BF16>(pack_pair<SHUNT_DTYPE_BF16>(first[i], second[i]));
  };
  if (output.activation.has_gate()) [[likely]] {
    with_gated_activation(output.activation, [&](const auto& activation) {
#pragma unroll
      for (int i = 0; i < sums.kPerBlock; ++i) {
        const float2 pair = rounded(i);
        first[i] = activation(pair.x, pair.y);
      }
    });
  } else {
#pragma unroll
    for (int i = 0; i < sums.kPerBlock; ++i) {
      const float2 pair = rounded(i);
      first[i] = activate_ungated(output.activation, pair.x);
      second[i] = activate_ungated(output.activation, pair.y);
    }
    if (uniform(job.columns[1] < job.n)) store_half<kRowFormat>({output.rows, job, 1}, sums);
  }
  store_half<kRowFormat>({output.rows, job, 0}, sums);
}

// The column of a lane's item, where kLanes lanes share one staged row.
template <int kLanes>
SHUNT_DEVICE int shared_column(int item) {
  return (item * kLanes + lane_index() % kLanes) * kItemElements;
}

template <int kLanes, shunt_format kRowFormat, int kItems>
SHUNT_DEVICE void store_row(const ActivatedTile<kRowFormat>& tile, int row, const Item (&items)[kItems]) {
  const auto destination = tile.row(row);
  if constexpr (Format{kRowFormat}.has_scales()) {
    float largest = 0.0F;
#pragma unroll
    for (const Item& item : items) largest = fmaxf(largest, item.largest_magnitude());
    const float multiplier = tile.store_scale(row, max_over_lanes<kLanes>(largest), lane_index() % kLanes == 0);
#pragma unroll
    for (int item = 0; item < kItems; ++item)
      destination.store(shared_column<kLanes>(item), to_e4m3(items[item], multiplier));
  } else {
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      destination.store(shared_column<kLanes>(item), StoredItem<SHUNT_DTYPE_BF16>::round(items[item]).vectors[0]);
    }
  }
}

template <shunt_format kRowFormat, int kLanes>
SHUNT_DEVICE void activate_row(const ActivatedOutput& output, const Job& job,
                               const StagedChunk<SHUNT_DTYPE_BF16>& chunk, int row) {
  constexpr int kItems = kHalfN / kItemElements / kLanes;
  const auto read = [&](int half, int item) {
    const uint4 vector = load_shared_vector(chunk.at(row % chunk.kRows, half, shared_column<kLanes>(item)));
    return StoredItem<SHUNT_DTYPE_BF16>{{vector}}.widen();
  };
  Item items[kItems];
  if (output.activation.has_gate()) [[likely]] {
    with_gated_activation(output.activation, [&](const auto& activation) {
#pragma unroll
      for (int item = 0; item < kItems; ++item) {
        const Item gate = read(0, item);
        const Item up = read(1, item);
#pragma unroll
        for (int i = 0; i < kItemElements; ++i) items[item].values[i] = activation(gate.values[i], up.values[i]);
      }
    });
    return store_row<kLanes>(ActivatedTile<kRowFormat>{output.rows, job, 0}, row, items);
  }
#pragma unroll 1
  for (int half = 0; half < 2 && uniform(job.columns[half] < job.n); ++half) {
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      items[item] = read(half, item);
#pragma unroll
      for (float& value : items[item].values) value = activate_ungated(output.activation, value);
    }
    store_row<kLanes>(ActivatedTile<kRowFormat>{output.rows, job, half}, row, items);
  }
}

// With swap-AB each warpgroup has one half. They meet in shared memory, a chunk at a time.
template <shunt_format kRowFormat>
SHUNT_DEVICE void activate(const ActivatedOutput& output, const Job& job, int rows, int warpgroup,
                           const Accumulators& sums) {
  using Chunk = StagedChunk<SHUNT_DTYPE_BF16>;
  constexpr int kBarrier = 1;
  const Chunk chunk{shared_address(shared_memory().staging), false};
#pragma unroll 1
  for (int first = 0; first < rows; first += Chunk::kRows) {
    sync_threads(kBarrier, kMathThreads);  // the last chunk has been read
    if (first == 0 || rows <= Chunk::kRows) {
      chunk.write(sums, warpgroup, 0, rows);
    } else {
      chunk.write(sums, warpgroup, Chunk::kRows, rows);
    }
    sync_threads(kBarrier, kMathThreads);
    // Few rows are spread over more lanes each.
    const auto share_out = [&]<int kLanes> {
      const int row = first + thread_index() / kLanes;
      if (uniform(row) < rows) activate_row<kRowFormat, kLanes>(output, job, chunk, row);
    };
    if (rows - first <= kRowQuantum) {
      share_out.template operator()<kMathThreads / kRowQuantum>();
    } else {
      share_out.template operator()<kMathThreads / Chunk::kRows>();
    }
  }
}

template <shunt_format kRowFormat>
struct GatedEpilogue {
  static_assert(kRowFormat == SHUNT_FORMAT_BF16 || kRowFormat == SHUNT_FORMAT_FP8,
                "No other encoding is written here.");
  static constexpr bool kHasSender = false;

  template <shunt_format kFormat, bool kSwapAb>
  SHUNT_DEVICE void run(Pipeline<kFormat>&, const Parameters& parameters, const Job& job, int rows, int warpgroup,
                        Sums<kSwapAb>& sums) const {
    if (uniform(job.columns[0] >= job.n)) return;
    const GemmOperands& operands = job.operands(parameters);
    weigh_rows(operands.activated.row_weights, job, sums);
    finish_products(operands.b, operands.has_up() ? operands.up : operands.b, job, warpgroup, sums);
    activate<kRowFormat>(operands.activated, job, rows, warpgroup, sums);
  }
};

}  // namespace shunt::cuda::sm90
