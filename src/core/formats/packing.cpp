#include "core/formats/packing.h"

#include <cstring>

#include "core/base/vectorised.h"

namespace shunt {

SHUNT_VECTORISED void pack_band(const RepackParams& params, int64_t band) {
  std::array<std::byte, kBandRows * RepackParams::kMostInPlace / 2> copy;
  const VectorPacking packing(params.format);
  const std::byte* input = params.band_input(band);
  std::byte* output = params.band_output(band);
  if (input == output) {
    std::memcpy(copy.data(), input, kBandRows * params.row_stride);
    input = copy.data();
  }
  for (int64_t row = 0; row < kBandRows; ++row) {
    for (int64_t vector = 0; vector < params.row_vectors; ++vector) {
      CodeWords words;
      std::memcpy(words.data(), input + row * params.row_stride + vector * kVectorBytes, kVectorBytes);
      std::memcpy(output + packed_offset<int64_t>(row, vector, 0), packing.pack(words).data(), kVectorBytes);
    }
  }
}

void pack_bands(const RepackParams& params) {
  for (int64_t band = 0; band < params.num_bands(); ++band) pack_band(params, band);
}

void unpack_row(const Weights& weights, int expert, int32_t n, int32_t first_vector, int32_t vectors,
                std::byte* codes) {
  const VectorPacking packing(weights.format);
  for (int64_t i = 0; i < vectors; ++i) {
    CodeWords words;
    std::memcpy(words.data(), weights.row(expert, 0) + packed_offset<int64_t>(n, first_vector + i, weights.row_stride),
                kVectorBytes);
    std::memcpy(codes + i * kVectorBytes, packing.unpack(words).data(), kVectorBytes);
  }
}

}  // namespace shunt
