// The epilogue of the usual tile, which goes to dense BF16 rows with no more than plain SwiGLU done to it. With no
// choices to make, it is short enough to unroll, and so takes a fraction of the general one's time.
#pragma once

#include "cuda/gemm/sm80/epilogue.cuh"

namespace shunt::cuda::sm80 {

// `finish` gives the lane's run of each octet.
template <shunt_format kFormat, class Finish>
SHUNT_DEVICE void store_octets(const Parameters& parameters, const Job& job, const Matrix& rows,
                               const Accumulators& sums, const Finish& finish) {
  const int column = job.column(parameters, thread_index() / kWarpSize, {lane_index() % 4 * 2, 0});
  const int own_rows = column < job.n ? job.rows - lane_index() / 4 : 0;
  const int tile_rows = uniform(job.rows);
  std::byte* run = rows.row(job.first_row + lane_index() / 4) + column * bytes_of(SHUNT_DTYPE_BF16);
#pragma unroll
  for (int row = 0; row < tallest_tile({kFormat}); row += 8, run += 8 * rows.stride_bytes) {
    if (row % kRowQuantum == 0 && row >= tile_rows) break;
    const auto values = finish(sums[row / 8]);
    if (row < own_rows) *reinterpret_cast<std::decay_t<decltype(values)>*>(run) = values;
  }
}

// Says whether the job is such a one.
template <shunt_format kFormat>
SHUNT_DEVICE bool store_plainly(const Parameters& parameters, const Job& job, const Accumulators& sums) {
  const bool is_extra = uniform(job.group < 0);
  if (Format{kFormat}.has_tensor_scale() || !parameters.is_plain[is_extra ? 1 : 0]) return false;
  const GemmOperands& operands = parameters.gemm.operands(is_extra);
  if (!parameters.gemm.is_activated()) {
    store_octets<kFormat>(parameters, job, operands.linear.c, sums,
                          [](const OctetSums& octet) { return transposed_item<SHUNT_DTYPE_BF16>(octet).vectors[0]; });
    return true;
  }
  if constexpr (Stage<kFormat>::kHasFp8Rows) return false;
  const EncodedRows& rows = operands.activated.rows;
  store_octets<kFormat>(parameters, job, {rows.data, rows.stride_bytes}, sums, [](const OctetSums& octet) {
    const auto of_mma = [](const float (&products)[4]) {
      const float2 gates = unpack_pair<SHUNT_DTYPE_BF16>(pack_pair<SHUNT_DTYPE_BF16>(products[0], products[1]));
      const float2 ups = unpack_pair<SHUNT_DTYPE_BF16>(pack_pair<SHUNT_DTYPE_BF16>(products[2], products[3]));
      return transpose_matrix(pack_pair<SHUNT_DTYPE_BF16>(times_sigmoid(gates.x, gates.x) * ups.x,
                                                          times_sigmoid(gates.y, gates.y) * ups.y));
    };
    return uint2{of_mma(octet[0]), of_mma(octet[1])};
  });
  return true;
}

inline bool is_plain(const Groups& groups, const GemmOperands& operands) {
  if (groups.layout == GroupLayout::kGeneral || groups.split_k > 1) return false;
  if (operands.b.bias != nullptr || operands.up.bias != nullptr) return false;
  const auto& [activation, rows, row_weights] = operands.activated;
  if (operands.is_activated()) return operands.has_up() && activation.is_plain_swiglu() && row_weights == nullptr;
  const LinearOutput& output = operands.linear;
  return output.c.dtype == SHUNT_DTYPE_BF16 && !output.reduce && output.row_weights == nullptr &&
         output.row_addresses == nullptr && output.part_addresses == nullptr;
}

}  // namespace shunt::cuda::sm80
