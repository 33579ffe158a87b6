// Four-bit weights times FP8 rows: the error that the contract states for the weights.
#include <algorithm>
#include <cmath>

#include "gemm/grouped_gemm.h"
#include "support/backend.h"
#include "support/compare.h"

namespace shunt::test {
namespace {

constexpr int32_t kN = 136;
constexpr int32_t kK = 288;
constexpr int kRun = 128;

struct W4a8Case {
  std::string name;
  shunt_format format;
  int octaves;    // that the scales of a run span
  bool is_exact;  // on the FP8 tensor cores
  int top = 7;    // log2 of the first run's largest scale
  int drift = 0;  // of that, from run to run
};

const std::vector<W4a8Case> kW4a8Cases = {{"mxfp4", SHUNT_FORMAT_MXFP4_W4A8, 11, true},
                                          {"mxfp4_close", SHUNT_FORMAT_MXFP4_W4A8, 3, true},
                                          {"mxfp4_far_apart", SHUNT_FORMAT_MXFP4_W4A8, 40, false},
                                          {"mxfp4_small", SHUNT_FORMAT_MXFP4_W4A8, 3, true, -50},
                                          {"mxfp4_large", SHUNT_FORMAT_MXFP4_W4A8, 3, true, 40},
                                          {"mxfp4_rising", SHUNT_FORMAT_MXFP4_W4A8, 3, true, -20, 15},
                                          {"mxfp4_falling", SHUNT_FORMAT_MXFP4_W4A8, 3, true, 0, -6},
                                          {"nvfp4", SHUNT_FORMAT_NVFP4_W4A8, 14, false},
                                          {"int4_g32", SHUNT_FORMAT_INT4_G32_W4A8, 14, false},
                                          {"int4_g64", SHUNT_FORMAT_INT4_G64_W4A8, 3, false},
                                          {"int4_g128", SHUNT_FORMAT_INT4_G128_W4A8, 14, true}};

// Every block has all 16 codes. INT4's scales have both signs, and the last row's are all 0.
Encoded all_codes(const W4a8Case& param) {
  Random random;
  Encoded b(param.format, kN, kK, Encoded::Role::kWeights);
  const bool is_int = is_int4(param.format);
  if (b.block() == 64) b.scale_dtype = SHUNT_DTYPE_F16;
  for (int64_t row = 0; row < kN; ++row) {
    for (int64_t column = 0; column < kK; ++column) b.set_code(row, column, (row + 3 * column + column / 16) % 16);
    for (int64_t block = 0; block < b.blocks(); ++block) {
      const int64_t run = block * b.block() / kRun;
      const auto top = static_cast<double>(param.top + run * param.drift);
      const double scale = row + 1 < kN ? std::exp2(random.uniform(top - param.octaves, top)) : 0.0;
      b.set_scale(row, block, is_int && random.next() % 2 == 0 ? -scale : scale);
      if (is_int) b.zero_points.push_back(random.next() % 16);
    }
  }
  return b;
}

// Times the identity, the weights come out as the tensor cores got them. The height of a group decides the mainloop.
BACKEND_CASES(Gemm, RoundsAW4a8WeightAsStated, kW4a8Cases) {
  const Projection weights{all_codes(param)};
  const Encoded& b = weights.matrix;
  const Table decoded = b.decode();
  // A path that widens to BF16 instead rounds INT4 to its 8 bits. The rest is the arithmetic of F32.
  const double relative = !param.is_exact ? 0x1p-4 + 0x1p-9 : is_int4(b.format) ? 0x1p-8 : 0x1p-22;
  Table exact(kK, kN);
  Table bound(kK, kN);
  for (int row = 0; row < kN; ++row) {
    for (int column = 0; column < kK; ++column) {
      double largest = 0.0;
      for (int at = column / kRun * kRun; at < std::min(column / kRun * kRun + kRun, kK); at += 16) {
        largest = std::max(largest, std::abs(b.scale(row, at / b.block())));
      }
      exact[column][row] = decoded[row][column];
      bound[column][row] = std::abs(decoded[row][column]) * relative + (param.is_exact ? 0.0 : largest * 0x1p-9);
    }
  }

  Encoded identity(SHUNT_FORMAT_FP8, kK, kK);
  for (int row = 0; row < kK; ++row) {
    identity.set_code(row, row, kE4m3.encode(1.0));
    for (int block = 0; block < identity.blocks(); ++block) identity.set_scale(row, block, 1.0);
  }
  for (const int32_t height : {16, 96, 144}) {
    SCOPED_TRACE("groups of " + std::to_string(height) + " rows");
    std::vector<int32_t> offsets;
    for (int32_t row = 0; row <= kK; row += height) offsets.push_back(row);
    EXPECT_TRUE(is_close(multiply_groups(backend, identity, weights, offsets), exact, bound));
  }
}

}  // namespace
}  // namespace shunt::test
