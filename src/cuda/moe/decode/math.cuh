// The math warps' side of the experts' tasks: the products, and each token's weighted sum.
#pragma once

#include "cuda/moe/decode/product.cuh"

namespace shunt::cuda::SHUNT_ARCHITECTURE::decode {

class MathWarps {
 public:
  SHUNT_DEVICE explicit MathWarps(const Parameters& parameters) : parameters_(parameters), layer_(parameters.layer) {}

  SHUNT_DEVICE void run() {
    SharedMemory& shared = shared_memory();
    RingCursor stage;
#pragma unroll 1
    for (PassReader passes;; passes.release()) {
      const Pass& pass = passes.wait();
      const Run& run = pass.runs[warp_index()];
      const auto kind = static_cast<Pass::Kind>(uniform(static_cast<int>(pass.kind)));
      if (kind == Pass::Kind::kNone) return;
      if (kind != Pass::Kind::kUp) shared.activated.wait(0);
      const float4 sums = multiply(parameters_, run, kind == Pass::Kind::kUp, uniform(pass.rounds), stage);
      if (kind == Pass::Kind::kUp) {
        const RingCursor buffer = passes.buffer();
        shared.sums_empty[buffer.slot].wait(buffer.empty_parity());
        passes.up_sums()[thread_index()] = sums;
        shared.sums_full[buffer.slot].arrive();
        continue;
      }
      store_partial(run, sums);
      if (kind == Pass::Kind::kLastDown) finish_down(pass.first_column);
    }
  }

 private:
  SHUNT_DEVICE int columns() const { return parameters_.down_tiles.value() * kTileRows; }

  SHUNT_DEVICE static void store_partial(const Run& run, const float4& sums) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int member = lane_index() % 4 * 2 + i;
      if (member >= run.size) break;
      float* partial = scratch<float>() + run.partial + byte_of(run.rows, member) * run.partial_step + lane_index() / 4;
      partial[0] = i == 0 ? sums.x : sums.y;
      partial[kHalfRows] = i == 0 ? sums.z : sums.w;
    }
  }

  // With the named barrier in its place, racecheck reports hazards across it.
  SHUNT_DEVICE void meet() {
    shared_memory().met.arrive();
    shared_memory().met.wait(meeting_parity_);
    meeting_parity_ ^= 1;
  }

  SHUNT_DEVICE void finish_down(int first_column) {
    meet();
    const int routed_rows = layer_.rows_of(kRouted);
    for_each_element(routed_rows + layer_.rows_of(kShared), first_column, [&](int row, int column) {
      const int slot = row < routed_rows ? shared_memory().groups.slot(row) : 0;
      finish_row(row < routed_rows ? kRouted : kShared, row < routed_rows ? row : row - routed_rows, slot, first_column,
                 column);
    });
    meet();
    for_each_element(layer_.num_tokens(), first_column, [&](int token, int column) {
      store_element(layer_.output.row(token), first_column + column, layer_.output.dtype,
                    sum_terms(token, first_column, column));
    });
    meet();
  }

  // Of a matrix that is as wide as the task.
  template <class Visit>
  SHUNT_DEVICE void for_each_element(int rows, int first_column, const Visit& visit) const {
#pragma unroll 1
    for (int index = thread_index(); index < rows * columns(); index += kMathThreads) {
      const auto [row, tile] = parameters_.down_tiles.divide(index / kTileRows);
      const int column = tile * kTileRows + index % kTileRows;
      if (first_column + column < layer_.hidden) visit(row, column);
    }
  }

  SHUNT_DEVICE float* partial_row(int set, int row) const {
    const SetTiling& tiling = parameters_.tilings[set];
    return scratch<float>() + (tiling.first_partial + row * tiling.down_parts.value()) * columns();
  }

  // Leaves a row's product in its first part.
  SHUNT_DEVICE void finish_row(int set, int row, int slot, int first_column, int column) const {
    if (slot < 0) return;
    float* first = partial_row(set, row) + column;
    float sum = 0.0F;
#pragma unroll 4
    for (int part = 0; part < parameters_.tilings[set].down_parts.value(); ++part) sum += first[part * columns()];
    sum = DecodeParams::finish(sum, layer_.experts[set].matrices[DecodeExperts::kDown], slot, first_column + column);
    if (set == kShared && layer_.shared_score.data != nullptr)
      sum *= shared_memory().groups.weight(layer_.num_choices() + row);
    *first = round_to_bf16(sum);
  }

  // The row of a choice that is not served here holds anything, and is left out.
  SHUNT_DEVICE float sum_terms(int token, int first_column, int column) const {
    const Groups& groups = shared_memory().groups;
    const int top_k = parameters_.top_k.value();
    float sum = 0.0F;
    float identity_weight = 0.0F;
#pragma unroll 4
    for (int choice = token * top_k; choice < (token + 1) * top_k; ++choice) {
      const float weight = groups.weight(choice);
      const float added = fmaf(layer_.weighs_inputs ? 1.0F : weight, partial_row(kRouted, choice)[column], sum);
      sum = groups.slot(choice) >= 0 ? added : sum;
      identity_weight += groups.slot(choice) == kIdentity ? weight : 0.0F;
    }
    if (identity_weight != 0) [[unlikely]] {
      const Matrix& input = layer_.experts[kRouted].input;
      sum = fmaf(identity_weight, load_element(input.row(token), first_column + column, input.dtype), sum);
    }
    return layer_.rows_of(kShared) > 0 ? sum + partial_row(kShared, token)[column] : sum;
  }

  const Parameters& parameters_;
  const DecodeParams& layer_;
  uint32_t meeting_parity_ = 0;
};

}  // namespace shunt::cuda::SHUNT_ARCHITECTURE::decode
