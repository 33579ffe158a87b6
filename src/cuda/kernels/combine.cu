// The kernels that move results: back to their tokens' ranks, and into the output.
#include "cuda/kernels/hardware/numbers.cuh"
#include "cuda/kernels/launch.h"
#include "cuda/stages.h"

namespace shunt::cuda {
namespace {

constexpr int kBytesInFlight = 128;  // of each thread

// A warp for each row.
__global__ void __launch_bounds__(kWideBlock) return_rows(const __grid_constant__ ReturnStage stage) {
  constexpr int kInFlight = kBytesInFlight / kVectorBytes;
  follow_previous_kernel();
  const int vectors = stage.hidden * bytes_of(stage.rows.dtype) / kVectorBytes;
  const int rows = stage.row_count();
  for (int row = grid_warp_index(); row < rows; row += grid_warps()) {
    auto* destination = reinterpret_cast<uint4*>(stage.destination(row));
    if (destination == nullptr) continue;
    const auto* source = reinterpret_cast<const uint4*>(stage.rows.row(row));
    for (int first = lane_index(); first < vectors; first += kInFlight * kWarpSize) {
      uint4 values[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i * kWarpSize < vectors) values[i] = source[first + i * kWarpSize];
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i * kWarpSize < vectors) destination[first + i * kWarpSize] = values[i];
      }
    }
  }
}

// The lanes look up 32 terms at once.
SHUNT_DEVICE SumStage::Term look_up(const SumStage& stage, int token, int base) {
  const int index = base + lane_index();
  return token < stage.num_tokens && index < stage.num_terms() ? stage.term(token, index) : SumStage::Term{};
}

// Each lane sums its own item of all terms. `mine` is the first look-up.
template <shunt_dtype kRowDtype>
SHUNT_DEVICE Item sum_terms(const SumStage& stage, int token, int item, SumStage::Term mine) {
  constexpr int kInFlight = kBytesInFlight / StoredItem<kRowDtype>::kBytes;
  Item sum{};
  for (int base = 0; base < stage.num_terms(); base += kWarpSize) {
    const int terms = smaller(stage.num_terms() - base, kWarpSize);
    if (base > 0) mine = look_up(stage, token, base);
    const uint32_t used = __ballot_sync(kAllLanes, mine.row != nullptr);
    for (int first = 0; first < terms; first += kInFlight) {
      StoredItem<kRowDtype> stored[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const std::byte* row = from_lane(mine.row, first + i);
        if (row != nullptr) stored[i] = StoredItem<kRowDtype>::load(row, item);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if ((used >> (first + i) & 1) == 0) continue;
        const float weight = __shfl_sync(kAllLanes, mine.weight, first + i);
        const Item term = stored[i].widen();
#pragma unroll
        for (int j = 0; j < kItemElements; ++j) sum.values[j] = fmaf(weight, term.values[j], sum.values[j]);
      }
    }
  }
  return sum;
}

SHUNT_HD int tasks_per_token(const SumStage& stage) { return ceil_div(stage.hidden / kItemElements, kWarpSize); }

// A warp for each 32 items of a token.
template <shunt_dtype kRowDtype>
__global__ void __launch_bounds__(kWideBlock) sum_rows(const __grid_constant__ SumStage stage) {
  const int n_items = stage.hidden / kItemElements;
  const int per_token = tasks_per_token(stage);
  int token = grid_warp_index() / per_token;
  int piece = grid_warp_index() % per_token;
  wait_unless(stage.early_terms);
  SumStage::Term terms = look_up(stage, token, 0);
  follow_previous_kernel();
  while (token < stage.num_tokens) {
    // Lanes past the row's end repeat its last item, so that the warp stays together.
    const int item = piece * kWarpSize + lane_index();
    Item sum = sum_terms<kRowDtype>(stage, token, smaller(item, n_items - 1), terms);
    if (item < n_items) {
      if (stage.extra.data != nullptr) {
        const Item extra = load_item(stage.extra.row(token), item, stage.extra.dtype);
#pragma unroll
        for (int j = 0; j < kItemElements; ++j) sum.values[j] += extra.values[j];
      }
      store_item(stage.output.row(token), item, stage.output.dtype, sum);
    }
    piece += grid_warps();
    token += piece / per_token;
    piece %= per_token;
    terms = look_up(stage, token, 0);
  }
}

// A warp for each row.
__global__ void __launch_bounds__(kWideBlock) clear_rows(const __grid_constant__ ClearStage stage) {
  follow_previous_kernel();
  for (int64_t row = grid_warp_index(); row < stage.num_rows; row += grid_warps()) {
    for (int vector = lane_index(); vector < stage.row_vectors(); vector += kWarpSize) {
      reinterpret_cast<uint4*>(stage.rows.row(row))[vector] = {};
    }
  }
}

const KernelEntry kReturnRows(return_rows);
const KernelEntry kSumRows[] = {KernelEntry(sum_rows<SHUNT_DTYPE_BF16>), KernelEntry(sum_rows<SHUNT_DTYPE_F16>),
                                KernelEntry(sum_rows<SHUNT_DTYPE_F32>)};
const KernelEntry kClearRows(clear_rows);

}  // namespace

void launch(Device& device, Stream stream, const ReturnStage& stage) {
  launch_on(device, stream, kReturnRows, warp_per_task(device, stage.expected_rows), stage);
}

void launch(Device& device, Stream stream, const SumStage& stage) {
  const int64_t tasks = int64_t{stage.num_tokens} * tasks_per_token(stage);
  launch_on(device, stream, kSumRows[stage.rows.dtype], warp_per_task(device, tasks), stage);
}

void launch(Device& device, Stream stream, const ClearStage& stage) {
  launch_on(device, stream, kClearRows, warp_per_task(device, stage.num_rows), stage);
}

}  // namespace shunt::cuda
