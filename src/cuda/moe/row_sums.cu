// The RMS norm, and the shared experts' score. Four warps share a row, so that a small batch waits for few loads in
// turn.
#include "cuda/moe/row_sums.h"

#include "cuda/launch.h"
#include "cuda/ptx/numbers.cuh"

namespace shunt::cuda {
namespace {

constexpr int kTeamWarps = 4;
constexpr int kTeamThreads = kTeamWarps * kWarpSize;
constexpr int kTeams = kWideBlock / kTeamThreads;

// The threads that share a row.
class Team {
 public:
  // Consecutive rows go to different blocks.
  SHUNT_DEVICE int first_row() const { return index_ * grid_blocks() + block_index(); }
  SHUNT_DEVICE static int row_step() { return kTeams * grid_blocks(); }
  SHUNT_DEVICE static int member() { return thread_index() % kTeamThreads; }

  SHUNT_DEVICE float sum(float own) const {
    __shared__ float partials[kTeams][kTeamWarps];
    own = sum_over_warp(own);
    if (lane_index() == 0) partials[index_][member() / kWarpSize] = own;
    sync_threads(1 + index_, kTeamThreads);
    float sum = 0.0F;
#pragma unroll
    for (const float partial : partials[index_]) sum += partial;
    sync_threads(1 + index_, kTeamThreads);  // before the next row's partials
    return sum;
  }

 private:
  int index_ = warp_index() / kTeamWarps;
};

// Calls visit(item, a's elements, b's elements) for each of the thread's items of two rows, in order.
template <class Visit>
SHUNT_DEVICE void for_own_items(const Matrix& a, int a_row, const Matrix& b, int b_row, int width, const Visit& visit) {
  const int n_items = width / kItemElements;
  with_dtype(a.dtype, [&]<shunt_dtype kA> {
    with_dtype(b.dtype, [&]<shunt_dtype kB> {
      constexpr int kInFlight = kA == SHUNT_DTYPE_F32 || kB == SHUNT_DTYPE_F32 ? 2 : 4;
#pragma unroll 1
      for (int first = Team::member(); first < n_items; first += kInFlight * kTeamThreads) {
        StoredItem<kA> of_a[kInFlight];
        StoredItem<kB> of_b[kInFlight];
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          const int item = smaller(first + i * kTeamThreads, n_items - 1);
          of_a[i] = StoredItem<kA>::load(a.row(a_row), item);
          of_b[i] = StoredItem<kB>::load(b.row(b_row), item);
        }
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          const int item = first + i * kTeamThreads;
          if (item < n_items) visit(item, of_a[i].widen(), of_b[i].widen());
        }
      }
    });
  });
}

SHUNT_DEVICE float dot_rows(const Team& team, const Matrix& a, int a_row, const Matrix& b, int b_row, int width) {
  float sum = 0.0F;
  for_own_items(a, a_row, b, b_row, width, [&](int /*item*/, const Item& x, const Item& y) {
#pragma unroll
    for (int i = 0; i < kItemElements; ++i) sum = fmaf(x.values[i], y.values[i], sum);
  });
  return team.sum(sum);
}

__global__ void __launch_bounds__(kWideBlock) normalise_rows(const __grid_constant__ NormParams params) {
  follow_previous_kernel();
  const Team team;
  for (int row = team.first_row(); row < params.num_rows; row += Team::row_step()) {
    const float multiplier = params.multiplier(dot_rows(team, params.input, row, params.input, row, params.width));
    for_own_items(params.input, row, params.weights, 0, params.width, [&](int item, Item x, const Item& weights) {
#pragma unroll
      for (int i = 0; i < kItemElements; ++i) x.values[i] = x.values[i] * multiplier * weights.values[i];
      store_item(params.output.row(row), item, params.output.dtype, x);
    });
  }
}

__global__ void __launch_bounds__(kWideBlock) score_rows(const __grid_constant__ ScoreParams params) {
  follow_previous_kernel();
  const Team team;
  for (int row = team.first_row(); row < params.num_rows; row += Team::row_step()) {
    const float product = dot_rows(team, params.input, row, params.weights, 0, params.width);
    if (Team::member() == 0) params.scores[row] = ScoreParams::score(product);
  }
}

const KernelEntry kNormaliseRows(normalise_rows);
const KernelEntry kScoreRows(score_rows);

}  // namespace

void launch(Device& device, Stream stream, const NormParams& params) {
  launch_on(device, stream, kNormaliseRows, warp_per_task(device, int64_t{params.num_rows} * kTeamWarps), params);
}

void launch(Device& device, Stream stream, const ScoreParams& params) {
  launch_on(device, stream, kScoreRows, warp_per_task(device, int64_t{params.num_rows} * kTeamWarps), params);
}

}  // namespace shunt::cuda
