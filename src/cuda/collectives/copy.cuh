// Copies by some of a block's threads.
#pragma once

#include <cstdint>

#include "core/collectives/transfer.h"
#include "cuda/ptx/thread.cuh"

namespace shunt::cuda {

// This thread's place among those that share a transfer.
struct ThreadGroup {
  int thread;
  int threads;
};

// Loads kInFlight words, then stores them. from(i) and to(i) are the addresses of word i.
template <class Word, int kInFlight, class From, class To>
SHUNT_DEVICE void copy_words(int64_t words, ThreadGroup group, const From& from, const To& to) {
#pragma unroll 1
  for (int64_t first = group.thread; first < words; first += kInFlight * group.threads) {
    const auto left = static_cast<int>(smaller<int64_t>(words - first, kInFlight * group.threads));
    Word values[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (i * group.threads < left) values[i] = *from(first + i * group.threads);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (i * group.threads < left) *to(first + i * group.threads) = values[i];
    }
  }
}

// Copies bytes [first, end), both multiples of the word.
template <class Word, int kInFlight>
SHUNT_DEVICE void copy_viewed(const Transfer& transfer, int64_t first, int64_t end, ThreadGroup group) {
  constexpr int kWidth = sizeof(Word);
  const auto word_in = [first](const View& view) {
    return [&view, first](int64_t i) { return reinterpret_cast<Word*>(view.base + view.offset(first + i * kWidth)); };
  };
  copy_words<Word, kInFlight>((end - first) / kWidth, group, word_in(transfer.from), word_in(transfer.to));
}

// Copies at any strides and alignment, in the widest words that they allow. It is out of line, to keep the usual path
// short.
inline __device__ __noinline__ void copy_any(Transfer transfer, ThreadGroup group) {
  const uint64_t alignment = transfer.from.alignment() | transfer.to.alignment();
  int64_t done = 0;
  if (alignment % 16 == 0) {
    copy_viewed<uint4, 4>(transfer, 0, done = transfer.bytes / 16 * 16, group);
  } else if (alignment % 4 == 0) {
    copy_viewed<uint32_t, 4>(transfer, 0, done = transfer.bytes / 4 * 4, group);
  } else if (alignment % 2 == 0) {
    copy_viewed<uint16_t, 4>(transfer, 0, done = transfer.bytes / 2 * 2, group);
  }
  copy_viewed<uint8_t, 2>(transfer, done, transfer.bytes, group);
}

SHUNT_DEVICE void copy(const Transfer& transfer, ThreadGroup group) {
  constexpr int kInFlight = 8;  // 64 KiB for a block, about three times what an SM needs to hide HBM's latency
  const auto& [from, to, bytes] = transfer;
  if (bytes == 0) return;
  if (from.walk != nullptr || to.walk != nullptr || (from.alignment() | to.alignment() | bytes) % kVectorBytes != 0) {
    return copy_any(transfer, group);
  }
  const auto vector_in = [](std::byte* base) {
    __builtin_assume(__isGlobal(base));
    return [base](int64_t i) { return reinterpret_cast<uint4*>(base) + i; };
  };
  copy_words<uint4, kInFlight>(bytes / kVectorBytes, group, vector_in(from.base), vector_in(to.base));
}

}  // namespace shunt::cuda
