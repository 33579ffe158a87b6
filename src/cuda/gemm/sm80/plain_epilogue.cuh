// The epilogue of the usual tile, which goes to dense BF16 rows with no more than plain SwiGLU done to it. With no
// choices to make, it is short enough to unroll, and so takes a fraction of the general one's time.
#pragma once

#include "cuda/gemm/sm80/epilogue.cuh"

namespace shunt::cuda::sm80 {

// `finish` gives the lane's run of each octet.
template <shunt_format kFormat, class Finish>
SHUNT_DEVICE void store_octets(const Parameters& parameters, const Job& job, const Share<kFormat>& share,
                               const Matrix& rows, const Accumulators& sums, const Finish& finish) {
#pragma unroll
  for (int strip = 0; strip < share.kStrips; ++strip) {
    const int column = job.column(parameters, share.first_strip + strip, {lane_index() % 4 * 2, 0});
    const int own_rows = column < job.n ? share.rows.count - lane_index() / 4 : 0;
    std::byte* run =
        rows.row(job.first_row + share.rows.first + lane_index() / 4) + column * bytes_of(SHUNT_DTYPE_BF16);
#pragma unroll
    for (int octet = 0; octet < share.kOctets; ++octet, run += 8 * rows.stride_bytes) {
      if (octet % kRoundOctets == 0 && 8 * octet >= share.rows.count) break;
      const auto values = finish(sums[strip * share.kOctets + octet]);
      if (8 * octet < own_rows) *reinterpret_cast<std::decay_t<decltype(values)>*>(run) = values;
    }
  }
}

// Says whether the job is such a one.
template <shunt_format kFormat>
SHUNT_DEVICE bool store_plainly(const Parameters& parameters, const Job& job, const Share<kFormat>& share,
                                const Accumulators& sums) {
  const bool is_extra = uniform(job.group < 0);
  if (Format{kFormat}.has_tensor_scale() || !parameters.is_plain[is_extra ? 1 : 0]) return false;
  const GemmOperands& operands = parameters.gemm.operands(is_extra);
  if (!parameters.gemm.is_activated()) {
    store_octets(parameters, job, share, operands.linear.c, sums,
                 [](const OctetSums& octet) { return transposed_item<SHUNT_DTYPE_BF16>(octet).vectors[0]; });
    return true;
  }
  if constexpr (Stage<kFormat>::kHasFp8Rows) return false;
  const EncodedRows& rows = operands.activated.rows;
  store_octets(parameters, job, share, {rows.data, rows.stride_bytes}, sums, [](const OctetSums& octet) {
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
