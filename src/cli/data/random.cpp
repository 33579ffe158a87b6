#include "data/random.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>

namespace shunt::cli {
namespace {

// A pool is a prime number of 32-element units, so that rows of any width fall on it differently.
constexpr int64_t kPoolUnits = 32749;
constexpr int64_t kUnit = 32;
constexpr int64_t kPoolElements = kPoolUnits * kUnit;

// Calls run(place in the pool, place in the stretch, length) until `count` are covered.
template <class Run>
void for_each_run(int64_t pool_size, int64_t start, int64_t count, const Run& run) {
  for (int64_t done = 0; done < count;) {
    const int64_t at = (start + done) % pool_size;
    const int64_t length = std::min(pool_size - at, count - done);
    run(at, done, length);
    done += length;
  }
}

template <class T>
void read_pool(const std::vector<T>& pool, int64_t start, std::vector<T>& stretch) {
  for_each_run(std::ssize(pool), start, std::ssize(stretch), [&](int64_t at, int64_t done, int64_t length) {
    std::copy_n(pool.begin() + at, length, stretch.begin() + done);
  });
}

void copy_pool(const Rank& rank, const Array& pool, int64_t start, std::byte* stretch, size_t bytes) {
  for_each_run(std::ssize(pool), start, static_cast<int64_t>(bytes),
               [&](int64_t at, int64_t done, int64_t length) { rank.copy(stretch + done, pool.data() + at, length); });
}

// In independent lanes, which the compiler can vectorise.
double dot(std::span<const float> a, std::span<const float> b) {
  std::array<double, 8> lanes{};
  size_t at = 0;
  for (; at + lanes.size() <= a.size(); at += lanes.size()) {
    for (size_t lane = 0; lane < lanes.size(); ++lane) lanes[lane] += a[at + lane] * b[at + lane];
  }
  for (; at < a.size(); ++at) lanes[0] += a[at] * b[at];
  return std::reduce(lanes.begin(), lanes.end());
}

}  // namespace

uint64_t derive(uint64_t seed, uint64_t label) {
  std::seed_seq mixed{seed, seed >> 32, label};
  return std::mt19937_64(mixed)();
}

Floats normal_values(int64_t count, float deviation, uint64_t seed) {
  std::mt19937_64 generator(seed);
  std::normal_distribution<float> normal(0, deviation);
  Floats values(count);
  for (float& value : values) value = normal(generator);
  return values;
}

RandomWeights::RandomWeights(shunt_format format, int64_t n, int64_t k, uint64_t seed, bool has_bias)
    : encoding_{format},
      n_(n),
      k_(k),
      seed_(seed),
      has_bias_(has_bias),
      block_rows_(format == SHUNT_FORMAT_FP8 ? 128 : 1) {
  size_t code_bytes = 0;
  size_t scale_bytes = 0;
  check(shunt_weights_query_bytes(format, kPoolUnits, kUnit, &code_bytes, &scale_bytes));
  codes_.resize(code_bytes);
  scales_.resize(scale_bytes);

  // Products keep the size of their inputs. The blocks' sizes vary, so that a misplaced scale shows.
  Floats values = normal_values(kPoolElements, 1 / std::sqrt(static_cast<float>(k)), seed);
  for (int64_t at = 0; at < kPoolElements; ++at) {
    values[at] *= 0.5F + static_cast<float>(at / (128 * kUnit) % 7) / 6;
  }
  check(shunt_weights_convert(values.data(), SHUNT_DTYPE_F32, kPoolUnits, kUnit, format, codes_.data(), scales_.data(),
                              format == SHUNT_FORMAT_NVFP4 ? &tensor_scale_ : nullptr));
  code_values_ = encoding_.widen_codes(codes_);
  scale_values_ = encoding_.widen_scales(scales_);
}

// Even, for the sake of packed codes.
int64_t RandomWeights::start(int id, const Floats& pool) const {
  return pool.empty() ? 0 : static_cast<int64_t>(derive(seed_, id) % pool.size() / 2 * 2);
}

Floats RandomWeights::bias(int id) const { return has_bias_ ? normal_values(n_, 0.5F, derive(seed_, id)) : Floats(n_); }

shunt_weights RandomWeights::upload(const Rank& rank, std::span<const int32_t> ids, std::vector<Array>& memory) const {
  size_t code_bytes = 0;
  size_t scale_bytes = 0;
  check(shunt_weights_query_bytes(encoding_.format, n_, k_, &code_bytes, &scale_bytes));
  const auto keep = [&](const Array& array) { return memory.emplace_back(array).data(); };
  std::byte* codes = keep(rank.allocate(ids.size() * code_bytes));
  std::byte* scales = keep(rank.allocate(ids.size() * scale_bytes));
  const Array code_pool = rank.upload(codes_);
  const Array scale_pool = rank.upload(scales_);
  Floats biases;
  for (size_t slot = 0; slot < ids.size(); ++slot) {
    const int id = ids[slot];
    copy_pool(rank, code_pool, encoding_.code_bytes(start(id, code_values_)), codes + slot * code_bytes, code_bytes);
    copy_pool(rank, scale_pool, start(id, scale_values_) * encoding_.scale_bytes(), scales + slot * scale_bytes,
              scale_bytes);
    if (has_bias_) std::ranges::copy(bias(id), std::back_inserter(biases));
  }
  rank.synchronize();
  const Floats tensor_scales(encoding_.format == SHUNT_FORMAT_NVFP4 ? ids.size() : 0, tensor_scale_);
  return sized<shunt_weights>({.data = codes,
                               .scales = scales,
                               .tensor_scales = reinterpret_cast<const float*>(keep(rank.upload(tensor_scales))),
                               .bias = reinterpret_cast<const float*>(keep(rank.upload(biases))),
                               .format = encoding_.format});
}

Floats RandomWeights::times(int id, std::span<const float> vector) const {
  const int64_t code_start = start(id, code_values_);
  const int64_t scale_start = start(id, scale_values_);
  Floats product = bias(id);
  Floats row(k_);
  Floats scales(encoding_.blocks(k_));
  for (int64_t index = 0; index < n_; ++index) {
    read_pool(code_values_, code_start + index * k_, row);
    read_pool(scale_values_, scale_start + index / block_rows_ * std::ssize(scales), scales);
    encoding_.apply_scales(row, scales);
    product[index] += static_cast<float>(dot(row, vector)) * tensor_scale_;
  }
  return product;
}

RandomValues::RandomValues(shunt_dtype dtype, uint64_t seed)
    : dtype_(dtype), pool_(narrow(normal_values(kPoolElements, 1, seed), dtype)) {}

// The step between ids is coprime to the pool's length.
int64_t RandomValues::start(int id, int64_t first) const { return (id * int64_t{647'681} + first) * bytes_of(dtype_); }

void RandomValues::fill(const Rank& rank, const Array& array, int id, int64_t first) const {
  const Array pool = rank.upload(pool_);
  copy_pool(rank, pool, start(id, first), array.data(), array.size());
  rank.synchronize();
}

Bytes RandomValues::bytes(int id, Range range) const {
  Bytes stretch(range.count * bytes_of(dtype_));
  read_pool(pool_, start(id, range.first), stretch);
  return stretch;
}

RandomActivations::RandomActivations(const Rank& rank, shunt_format weight_format, int64_t rows, int64_t k,
                                     uint64_t seed)
    : encoding_{weight_format == SHUNT_FORMAT_FP8 ? SHUNT_FORMAT_FP8 : SHUNT_FORMAT_BF16}, k_(k) {
  const Array source = rank.allocate(rows * k * bytes_of(SHUNT_DTYPE_BF16));
  RandomValues(SHUNT_DTYPE_BF16, seed).fill(rank, source, rank.index());
  if (encoding_.format == SHUNT_FORMAT_BF16) {
    codes_ = source;
    rows_ = sized<shunt_rows>({.data = codes_.data()});
    return;
  }
  const int64_t padded_rows = (rows + 3) / 4 * 4;
  codes_ = rank.allocate(encoding_.code_bytes(rows * k));
  scales_ = rank.allocate(padded_rows * encoding_.blocks(k) * encoding_.scale_bytes());
  rows_ = sized<shunt_rows>(
      {.data = codes_.data(), .scales = scales_.data(), .scale_row_stride = 1, .scale_block_stride = padded_rows});
  const auto desc = sized<shunt_quantize_desc>({.max_rows = rows, .width = k, .format = encoding_.format});
  const Plan plan(shunt_quantize_plan, rank.context(), &desc);
  const auto args = sized<shunt_quantize_args>({.num_rows = rows, .input = source.data(), .output = &rows_});
  check(shunt_quantize_execute(plan.get(), &args, rank.stream()));
  rank.finish(plan);
}

Floats RandomActivations::row(const Rank& rank, int64_t index) const {
  const int64_t row_bytes = encoding_.code_bytes(k_);
  Floats values = encoding_.widen_codes(rank.download(codes_, {index * row_bytes, row_bytes}));
  Floats scales(encoding_.blocks(k_));
  for (int64_t block = 0; block < std::ssize(scales); ++block) {
    rank.copy(&scales[block], scales_.data<float>() + block * rows_.scale_block_stride + index, sizeof(float));
  }
  rank.synchronize();
  encoding_.apply_scales(values, scales);
  return values;
}

}  // namespace shunt::cli
