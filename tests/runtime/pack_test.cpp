// Packing on the device. The order is opaque, so these compare the ways to it; the GEMM's tests show that it is right.
#include "operands/weights.h"
#include "support/backend.h"
#include "support/compare.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

struct Converted {
  Bytes codes;
  Bytes scales;
  float tensor_scale = 0.0F;

  Converted(const Table& values, shunt_format format) {
    size_t code_bytes = 0;
    size_t scale_bytes = 0;
    REQUIRE_OK(shunt_weights_query_bytes(format, values.rows, values.columns, &code_bytes, &scale_bytes));
    codes.resize(code_bytes);
    scales.resize(scale_bytes);
    REQUIRE_OK(shunt_weights_convert(to_bytes(values, SHUNT_DTYPE_BF16).data(), SHUNT_DTYPE_BF16, values.rows,
                                     values.columns, format, codes.data(), scales.data(),
                                     stored_format(format) == SHUNT_FORMAT_NVFP4 ? &tensor_scale : nullptr));
  }
};

BACKEND_TEST(Pack, GivesWhatConvertingGives) {
  const Rank rank(backend);
  const Table values = Random().table(3 * 24, 288, SHUNT_DTYPE_BF16);
  for (const shunt_format format : kPackedFormats) {
    SCOPED_TRACE(format_name(format));
    const Converted stored(values, stored_format(format));
    const Converted packed(values, format);
    EXPECT_TRUE(is_equal(packed.scales, stored.scales));
    EXPECT_EQ(packed.tensor_scale, stored.tensor_scale);
    EXPECT_NE(packed.codes, stored.codes);

    const DeviceArray codes(rank, stored.codes);
    pack_in_place(rank, codes.data(), format, 3, 24, 288);
    EXPECT_TRUE(is_equal(codes.read(), packed.codes));
  }
}

BACKEND_TEST(Pack, LeavesWhatLiesBetweenExperts) {
  constexpr int64_t kN = 16;
  constexpr int64_t kK = 96;
  constexpr size_t kGap = 48;
  const Rank rank(backend);
  const Table values = Random().table(40 * kN, kK, SHUNT_DTYPE_BF16);
  const DeviceArray codes(rank, with_gaps(Converted(values, SHUNT_FORMAT_MXFP4).codes, kN * kK / 2, kGap));
  pack_in_place(rank, codes.data(), SHUNT_FORMAT_MXFP4_PACKED, 40, kN, kK, kN * kK + 2 * kGap);
  EXPECT_TRUE(
      is_equal(without_gaps(codes.read(), kN * kK / 2, kGap), Converted(values, SHUNT_FORMAT_MXFP4_PACKED).codes));
}

// The widest rows that can be packed in place, and wider ones.
EXEMPT_TEST(Pack, TakesStridedRowsOfAnyWidthToOtherMemory, kThreadSanitizer);  // slow, and more of the same
BACKEND_TEST(Pack, TakesStridedRowsOfAnyWidthToOtherMemory) {
  const Rank rank(backend);
  for (const int64_t k : {32, 32768, 32800}) {
    SCOPED_TRACE(k);
    const Table values = Random().table(16, k, SHUNT_DTYPE_BF16);
    const Bytes stored = Converted(values, SHUNT_FORMAT_INT4_G32).codes;
    const Bytes expected = Converted(values, SHUNT_FORMAT_INT4_G32_PACKED).codes;
    const DeviceArray input(rank, with_gaps(stored, k / 2, k / 2));
    const DeviceArray output(rank, stored.size());
    const auto args = sized<shunt_pack_args>({.input = input.data(),
                                              .row_stride = 2 * k,
                                              .output = output.data(),
                                              .n = 8,
                                              .k = k,
                                              .num_experts = 2,
                                              .format = SHUNT_FORMAT_INT4_G32_PACKED});
    REQUIRE_OK(shunt_weights_pack(rank.context(), &args, rank.stream()));
    EXPECT_TRUE(is_equal(output.read(), expected));
    if (k > 32768) continue;
    output.write(stored);
    pack_in_place(rank, output.data(), args.format, 2, 8, k);
    EXPECT_TRUE(is_equal(output.read(), expected));
  }
}

BACKEND_TEST(Pack, RefusesBadArguments) {
  const Rank rank(backend);
  const DeviceArray memory(rank, 2048);
  const auto with = [&](auto field, auto value, bool is_in_place = false) {
    auto args = sized<shunt_pack_args>({.input = memory.data(),
                                        .output = memory.data() + (is_in_place ? 0 : 1024),
                                        .n = 8,
                                        .k = 64,
                                        .num_experts = 2,
                                        .format = SHUNT_FORMAT_NVFP4_W4A8});
    args.*field = value;
    return shunt_weights_pack(rank.context(), &args, rank.stream());
  };
  using Args = shunt_pack_args;
  EXPECT_INVALID(with(&Args::format, SHUNT_FORMAT_MXFP4), "must be the packed format");
  EXPECT_INVALID(with(&Args::format, -1), "args.format");
  EXPECT_INVALID(with(&Args::num_experts, -1), "num_experts");
  EXPECT_INVALID(with(&Args::n, 12), "multiple of 8");
  EXPECT_INVALID(with(&Args::n, INT64_MAX - 7), "args.n");
  EXPECT_INVALID(with(&Args::k, 48), "multiple of 32");
  EXPECT_INVALID(with(&Args::row_stride, 32), "row_stride");
  EXPECT_INVALID(with(&Args::expert_stride, INT64_MAX), "expert_stride");
  EXPECT_INVALID(with(&Args::input, nullptr), "input");
  EXPECT_INVALID(with(&Args::output, memory.data() + 1032), "aligned");
  EXPECT_INVALID(with(&Args::output, memory.data() + 496), "overlaps");
  EXPECT_INVALID(with(&Args::row_stride, 128, true), "pack them into other memory");
  EXPECT_INVALID(with(&Args::k, 32800, true), "above 32768");
  EXPECT_INVALID(with(&Args::expert_stride, 64, true), "the experts overlap");
  EXPECT_INVALID(shunt_weights_pack(rank.context(), nullptr, nullptr), "args");
  EXPECT_OK(with(&Args::num_experts, 0));
  EXPECT_EQ(memory.read(), Bytes(2048, kDirty));
}

}  // namespace
}  // namespace shunt::test
