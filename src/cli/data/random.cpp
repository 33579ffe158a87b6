#include "data/random.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <random>
#include <utility>

namespace shunt::cli {
namespace {

// A pool holds a prime number of 32-element units, so that rows of any width start at different places in it.
constexpr int64_t kPoolUnits = 32749;
constexpr int64_t kUnit = 32;
constexpr int64_t kPoolElements = kPoolUnits * kUnit;

// Splits `count` bytes, from `start` of the repeated pool, into contiguous runs. Calls run(from, to, length) for each.
template <class Run>
void for_each_run(int64_t pool_size, int64_t start, int64_t count, const Run& run) {
  for (int64_t done = 0; done < count;) {
    const int64_t at = (start + done) % pool_size;
    const int64_t length = std::min(pool_size - at, count - done);
    run(at, done, length);
    done += length;
  }
}

void read_pool(const Bytes& pool, int64_t start, Bytes& slice) {
  for_each_run(std::ssize(pool), start, std::ssize(slice),
               [&](int64_t from, int64_t to, int64_t length) { std::copy_n(&pool[from], length, &slice[to]); });
}

void copy_pool(const Rank& rank, const Array& pool, int64_t start, uint8_t* slice, size_t bytes) {
  for_each_run(std::ssize(pool), start, static_cast<int64_t>(bytes),
               [&](int64_t from, int64_t to, int64_t length) { rank.copy(slice + to, pool.data() + from, length); });
}

// Picks an even index below `count`, so that a slice of 4-bit codes starts on a byte.
int64_t even_index(uint64_t random, uint64_t count) { return static_cast<int64_t>(random % count / 2 * 2); }

}  // namespace

uint64_t derive(uint64_t seed, uint64_t label) {
  std::seed_seq mixed{seed, seed >> 32, label};
  return std::mt19937_64(mixed)();
}

Table normal_values(int64_t rows, int64_t columns, float deviation, uint64_t seed) {
  std::mt19937_64 generator(seed);
  std::normal_distribution<float> normal(0, deviation);
  Table table(rows, columns);
  for (double& value : table.values) value = normal(generator);
  return table;
}

RandomWeights::RandomWeights(shunt_format format, int64_t n, int64_t k, uint64_t seed, bool has_bias)
    : format_(format), n_(n), k_(k), seed_(seed), has_bias_(has_bias) {
  const MatrixBytes bytes(format_.stored, kPoolUnits, kUnit);
  codes_.resize(bytes.codes);
  scales_.resize(bytes.scales);

  // This deviation gives products about the size of their inputs. It varies by block, so that a misplaced scale shows.
  const Table normal = normal_values(kPoolUnits, kUnit, 1 / std::sqrt(static_cast<float>(k)), seed);
  std::vector<float> values(normal.values.begin(), normal.values.end());
  for (int64_t at = 0; at < kPoolElements; ++at) {
    values[at] *= 0.5F + static_cast<float>(at / (128 * kUnit) % 7) / 6;
  }
  check(shunt_weights_convert(values.data(), SHUNT_DTYPE_F32, kPoolUnits, kUnit, format_.stored, codes_.data(),
                              scales_.data(), format_.has_tensor_scale != 0 ? &tensor_scale_ : nullptr));
  // Under scales that are powers of two, W4A8 rounds no weight, and the check stays as tight as for the other formats.
  if (format_.activations == Format(format_.stored).activations) return;
  Encoded pool(format_.stored, kPoolUnits, kUnit, Encoded::Role::kWeights);
  pool.scales = scales_;
  for (int64_t row = 0; row < pool.rows; ++row) {
    for (int64_t block = 0; block < pool.blocks(); ++block)
      pool.set_scale(row, block, std::exp2(std::ilogb(pool.scale(row, block))));
  }
  scales_ = pool.scales;
}

int64_t RandomWeights::first_code_byte(int id) const {
  return format_.code_bytes(even_index(derive(seed_, id), kPoolElements));
}

int64_t RandomWeights::first_scale_byte(int id) const {
  return scales_.empty() ? 0
                         : even_index(derive(seed_, id), scales_.size() / format_.scale_bytes) * format_.scale_bytes;
}

std::vector<float> RandomWeights::bias(int id) const {
  const Table bias = normal_values(1, has_bias_ ? n_ : 0, 0.5F, derive(seed_, id));
  return {bias.values.begin(), bias.values.end()};
}

shunt_weights RandomWeights::upload(const Rank& rank, std::span<const int32_t> ids, std::vector<Array>& memory) const {
  const MatrixBytes each(format_.id, n_, k_);
  const auto keep = [&](const Array& array) { return memory.emplace_back(array).data(); };
  uint8_t* codes = keep(rank.allocate(ids.size() * each.codes));
  uint8_t* scales = keep(rank.allocate(ids.size() * each.scales));
  const Array code_pool = rank.upload(codes_);
  const Array scale_pool = rank.upload(scales_);
  std::vector<float> biases;
  for (size_t slot = 0; slot < ids.size(); ++slot) {
    copy_pool(rank, code_pool, first_code_byte(ids[slot]), codes + slot * each.codes, each.codes);
    copy_pool(rank, scale_pool, first_scale_byte(ids[slot]), scales + slot * each.scales, each.scales);
    std::ranges::copy(bias(ids[slot]), std::back_inserter(biases));
  }
  if (format_.id != format_.stored) {
    const auto args = sized<shunt_pack_args>({.input = codes,
                                              .output = codes,
                                              .n = n_,
                                              .k = k_,
                                              .num_experts = static_cast<int32_t>(ids.size()),
                                              .format = format_.id});
    check(shunt_weights_pack(rank.context(), &args, rank.stream()));
  }
  rank.synchronize();
  const std::vector<float> tensor_scales(format_.has_tensor_scale != 0 ? ids.size() : 0, tensor_scale_);
  return sized<shunt_weights>({.data = codes,
                               .scales = scales,
                               .tensor_scales = reinterpret_cast<const float*>(keep(rank.upload(tensor_scales))),
                               .bias = reinterpret_cast<const float*>(keep(rank.upload(biases))),
                               .format = format_.id});
}

test::Projection RandomWeights::projection(int id) const {
  test::Projection result{Encoded(format_.id, n_, k_, Encoded::Role::kWeights), bias(id)};
  read_pool(codes_, first_code_byte(id), result.matrix.codes);
  read_pool(scales_, first_scale_byte(id), result.matrix.scales);
  result.matrix.tensor_scale = tensor_scale_;
  return result;
}

Table RandomWeights::multiply(const Table& a, int id) const {
  return test::multiply({a, Table(a.rows, a.columns)}, projection(id)).value;
}

RandomValues::RandomValues(shunt_dtype dtype, uint64_t seed)
    : dtype_(dtype), pool_(to_bytes(normal_values(kPoolUnits, kUnit, 1, seed), dtype)) {}

// The step between ids is coprime to the pool's length, so no two sequences start at the same place.
int64_t RandomValues::first_byte(int id, int64_t first) const {
  return (id * int64_t{647'681} + first) * bytes_of(dtype_);
}

void RandomValues::fill(const Rank& rank, const Array& array, int id, int64_t first) const {
  const Array pool = rank.upload(pool_);
  copy_pool(rank, pool, first_byte(id, first), array.data(), array.size());
  rank.synchronize();
}

Bytes RandomValues::bytes(int id, Range range) const {
  Bytes slice(range.count * bytes_of(dtype_));
  read_pool(pool_, first_byte(id, range.first), slice);
  return slice;
}

Bytes RandomValues::sum(std::span<const int> ids, std::span<const int> hosts, Range range) const {
  const auto add = [](Table& sum, const Table& term) {
    std::ranges::transform(sum.values, term.values, sum[0], std::plus<float>());
  };
  const Table zero(1, range.count, -0.0);
  Table total = zero;
  Table on_host = zero;
  for (size_t at = 0; at < ids.size(); ++at) {
    add(on_host, row(ids[at], range));
    if (at + 1 < ids.size() && hosts[at + 1] == hosts[at]) continue;
    add(total, decode(to_bytes(std::exchange(on_host, zero), dtype_), range.count, dtype_));
  }
  return to_bytes(total, dtype_);
}

RandomActivations::RandomActivations(const Rank& rank, shunt_format weight_format, int64_t rows, int64_t k,
                                     uint64_t seed)
    : format_(Format(weight_format).activations), k_(k) {
  const Array source = rank.allocate(rows * k * bytes_of(SHUNT_DTYPE_BF16));
  RandomValues(SHUNT_DTYPE_BF16, seed).fill(rank, source, rank.index());
  if (format_.id == SHUNT_FORMAT_BF16) {
    codes_ = source;
    rows_ = sized<shunt_rows>({.data = codes_.data()});
    return;
  }
  // The scales are column-major, which the GEMM reads fastest.
  const int64_t padded_rows = (rows + 3) / 4 * 4;
  codes_ = rank.allocate(format_.code_bytes(rows * k));
  scales_ = rank.allocate(padded_rows * format_.scale_row_bytes(k));
  rows_ = sized<shunt_rows>(
      {.data = codes_.data(), .scales = scales_.data(), .scale_row_stride = 1, .scale_block_stride = padded_rows});
  const auto desc = sized<shunt_quantize_desc>({.max_rows = rows, .width = k, .format = format_.id});
  const Plan plan(shunt_quantize_plan, rank.context(), &desc);
  const auto args = sized<shunt_quantize_args>({.num_rows = rows, .input = source.data(), .output = &rows_});
  check(shunt_quantize_execute(plan.get(), &args, rank.stream()));
  rank.finish(plan);
}

Table RandomActivations::read(const Rank& rank, const std::vector<int64_t>& indices) const {
  Table values(0, k_);
  for (const int64_t index : indices) {
    Encoded row(format_.id, 1, k_);
    for (int64_t block = 0; block < format_.blocks(k_); ++block) {
      const int64_t at = block * rows_.scale_block_stride + index;
      rank.copy(&row.scales[block * format_.scale_bytes], scales_.data() + at * format_.scale_bytes,
                format_.scale_bytes);
    }
    rank.copy_now(row.codes.data(), codes_.data() + format_.code_bytes(index * k_), row.codes.size());
    values.append(row.decode());
  }
  return values;
}

}  // namespace shunt::cli
