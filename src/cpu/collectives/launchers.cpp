// On the CPU, one thread runs a channel.
#include "cpu/collectives/launchers.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "core/formats/encoding.h"
#include "cpu/device.h"

namespace shunt::cpu {
namespace {

struct WordSum {
  shunt_dtype dtype;
  std::array<float, 2> totals = {-0.0F, -0.0F};  // the identity: 0 would turn a sum of -0 into +0

  size_t count() const { return sizeof(uint32_t) / bytes_of(dtype); }

  void add(uint32_t word) {
    std::array<float, 2> terms{};
    load_values(reinterpret_cast<const std::byte*>(&word), dtype, std::span(terms).first(count()));
    for (size_t i = 0; i < count(); ++i) totals[i] += terms[i];
  }

  uint32_t rounded() const {
    uint32_t word = 0;
    store_values(std::span(totals).first(count()), dtype, reinterpret_cast<std::byte*>(&word));
    return word;
  }
};

struct ThreadTeam {
  shunt_dtype dtype = SHUNT_DTYPE_BF16;  // of sums

  template <class Body>
  void each(int count, const Body& body) const {
    for (int i = 0; i < count; ++i) body(i);
  }

  template <class Body>
  void after_all(int count, const Body& body) const {
    each(count, body);
  }

  WordSum word_sum() const { return {dtype}; }

  template <class Test>
  bool all_of(int count, const Test& test) const {
    for (int i = 0; i < count; ++i) {
      if (!test(i)) return false;
    }
    return true;
  }

  void clear(std::byte* data, int64_t bytes) const { std::fill_n(data, bytes, std::byte{0}); }

  template <class TransferAt>
  void copy(int count, const TransferAt& transfer_at) const {
    for (int i = 0; i < count; ++i) {
      const auto [from, to, bytes] = transfer_at(i);
      for (int64_t done = 0, run = 0; done < bytes; done += run) {
        run = to.run(done, from.run(done, bytes - done));
        std::memcpy(to.base + to.offset(done), from.base + from.offset(done), run);
      }
    }
  }

  // Walks as a block's threads do. Neighbouring threads' vectors are adjacent, so a batch of them is added at once.
  template <class BaseOf>
  void add(const Sum& sum, const BaseOf& base_of) const {
    const Partition threads = team_partition(dtype);
    const int width = bytes_of(dtype);
    for (int64_t trip = 0; trip * width < sum.bytes; trip += threads.stride()) {
      for (int thread = 0; thread < kTeamThreads; thread += kBatchThreads) {
        const int64_t first = trip + threads.thr_local_start(thread);
        const int64_t end = trip + threads.thr_local_start(thread + kBatchThreads);
        add_batch(sum, first * width, std::min(end * width, sum.bytes), base_of);
      }
    }
  }

 private:
  static constexpr int kBatchThreads = 128;

  // Adds bytes [first, end).
  template <class BaseOf>
  void add_batch(const Sum& sum, int64_t first, int64_t end, const BaseOf& base_of) const {
    using Batch = std::array<float, kBatchThreads * kVectorBytes / sizeof(uint16_t)>;
    Batch totals;  // NOLINT(cppcoreguidelines-pro-type-member-init): loaded before it is read
    Batch terms;   // NOLINT(cppcoreguidelines-pro-type-member-init)
    for (int64_t done = first, run = 0; done < end; done += run) {
      run = sum.from.run(done, end - done);
      const int64_t offset = sum.from.offset(done);
      const size_t count = run / bytes_of(dtype);
      load_values(base_of(0) + offset, dtype, std::span(totals).first(count));
      for (int term = 1; term < sum.count; ++term) {
        load_values(base_of(term) + offset, dtype, std::span(terms).first(count));
        for (size_t i = 0; i < count; ++i) totals[i] += terms[i];
      }
      store_values(std::span(totals).first(count), dtype, sum.to + done);
    }
  }
};

template <class Params>
void run_channels(Device& device, Stream stream, const Params& params, ThreadTeam team = {}) {
  enqueue(device, stream, [params, team](ThreadPool& pool) {
    pool.parallel_for(params.division.channels,
                      [&](int64_t channel) { params.run(params.path, static_cast<int>(channel), team); });
  });
}

}  // namespace

void launch(Device& device, Stream stream, const AccumulatorParams& params) { run_channels(device, stream, params); }

void launch(Device& device, Stream stream, const AllGatherParams& params) { run_channels(device, stream, params); }

void launch(Device& device, Stream stream, const ReduceScatterParams& params) {
  run_channels(device, stream, params, {params.parts.dtype});
}

}  // namespace shunt::cpu
