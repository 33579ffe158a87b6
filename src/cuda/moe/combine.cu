// The kernels that move results: back to their tokens' ranks, and into the output.
#include "cuda/launch.h"
#include "cuda/launchers.h"
#include "cuda/ptx/global.cuh"
#include "cuda/ptx/numbers.cuh"

namespace shunt::cuda {
namespace {

constexpr int kBytesInFlight = 128;  // of each thread

// A warp for each row.
__global__ void __launch_bounds__(kWideBlock) return_rows(const __grid_constant__ ReturnParams params) {
  constexpr int kInFlight = kBytesInFlight / kVectorBytes;
  follow_previous_kernel();
  const int vectors = params.hidden * bytes_of(params.rows.dtype) / kVectorBytes;
  const int rows = params.row_count();
  for (int row = grid_warp_index(); row < rows; row += grid_warps()) {
    auto* destination = reinterpret_cast<uint4*>(params.destination(row));
    if (destination == nullptr) continue;
    const auto* source = reinterpret_cast<const uint4*>(params.rows.row(row));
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
SHUNT_DEVICE SumParams::Term look_up(const SumParams& params, int token, int base) {
  const int index = base + lane_index();
  return token < params.num_tokens && index < params.num_terms() ? params.term(token, index) : SumParams::Term{};
}

// Each lane names a row, or none, of which the warp has read 32 items.
SHUNT_DEVICE void discard_items(const std::byte* row, shunt_dtype dtype, int first_item, int hidden) {
  const int end = smaller((first_item + kWarpSize) * kItemElements, hidden) * bytes_of(dtype);
  __syncwarp();
  if (row == nullptr) return;
#pragma unroll 1
  for (int byte = first_item * kItemElements * bytes_of(dtype); byte < end; byte += kCacheLineBytes)
    discard_line(row + byte);
}

// Each lane sums its own item of all terms. `mine` is the first look-up.
template <shunt_dtype kRowDtype>
SHUNT_DEVICE Item sum_terms(const SumParams& params, int token, int item, SumParams::Term mine) {
  constexpr int kInFlight = kBytesInFlight / StoredItem<kRowDtype>::kBytes;
  Item sum{};
  for (int base = 0; base < params.num_terms(); base += kWarpSize) {
    const int terms = smaller(params.num_terms() - base, kWarpSize);
    if (base > 0) mine = look_up(params, token, base);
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
    if (params.discards_rows) discard_items(mine.row, kRowDtype, uniform(item), params.hidden);
  }
  return sum;
}

SHUNT_HD int tasks_per_token(const SumParams& params) { return ceil_div(params.hidden / kItemElements, kWarpSize); }

// A warp for each 32 items of a token.
template <shunt_dtype kRowDtype>
__global__ void __launch_bounds__(kWideBlock) sum_rows(const __grid_constant__ SumParams params) {
  const int n_items = params.hidden / kItemElements;
  const int per_token = tasks_per_token(params);
  int token = grid_warp_index() / per_token;
  int piece = grid_warp_index() % per_token;
  wait_unless(params.early_terms);
  SumParams::Term terms = look_up(params, token, 0);
  follow_previous_kernel();
  while (token < params.num_tokens) {
    // Lanes past the row's end repeat its last item, so that the warp stays together.
    const int item = piece * kWarpSize + lane_index();
    const int read_item = smaller(item, n_items - 1);
    const auto [further, next_piece] = divide(piece + grid_warps(), per_token);
    // These loads go first, so that they do not add their latency to that of the rows.
    const SumParams::Term next_terms = look_up(params, token + further, 0);
    StoredItem<SHUNT_DTYPE_BF16> extra{};
    if (params.extra.data != nullptr) extra = extra.load(params.extra.row(token), read_item);
    Item sum = sum_terms<kRowDtype>(params, token, read_item, terms);
    if (item < n_items) {
      const auto add = [&](float weight, const Item& term) {
#pragma unroll
        for (int j = 0; j < kItemElements; ++j) sum.values[j] = fmaf(weight, term.values[j], sum.values[j]);
      };
      if (const float weight = params.identity_weight(token); weight != 0) [[unlikely]] {
        add(weight, load_item(params.input.row(token), item, params.input.dtype));
      }
      if (params.extra.data != nullptr) add(1.0F, extra.widen());
      store_item(params.output.row(token), item, params.output.dtype, sum);
    }
    if (params.discards_rows && params.extra.data != nullptr) {
      discard_items(lane_index() == 0 ? params.extra.row(token) : nullptr, params.extra.dtype, piece * kWarpSize,
                    params.hidden);
    }
    token += further;
    piece = next_piece;
    terms = next_terms;
  }
}

// A warp for each row.
__global__ void __launch_bounds__(kWideBlock) clear_rows(const __grid_constant__ ClearParams params) {
  follow_previous_kernel();
  for (int64_t row = grid_warp_index(); row < params.num_rows; row += grid_warps()) {
    for (int vector = lane_index(); vector < params.row_vectors(); vector += kWarpSize) {
      reinterpret_cast<uint4*>(params.rows.row(row))[vector] = {};
    }
  }
}

const KernelEntry kReturnRows(return_rows);
const KernelEntry kSumRows[] = {KernelEntry(sum_rows<SHUNT_DTYPE_BF16>), KernelEntry(sum_rows<SHUNT_DTYPE_F16>),
                                KernelEntry(sum_rows<SHUNT_DTYPE_F32>)};
const KernelEntry kClearRows(clear_rows);

}  // namespace

void launch(Device& device, Stream stream, const ReturnParams& params) {
  launch_on(device, stream, kReturnRows, warp_per_task(device, params.expected_rows), params);
}

void launch(Device& device, Stream stream, const SumParams& params) {
  const int64_t tasks = int64_t{params.num_tokens} * tasks_per_token(params);
  launch_on(device, stream, kSumRows[params.rows.dtype], warp_per_task(device, tasks), params);
}

void launch(Device& device, Stream stream, const ClearParams& params) {
  launch_on(device, stream, kClearRows, warp_per_task(device, params.num_rows), params);
}

}  // namespace shunt::cuda
