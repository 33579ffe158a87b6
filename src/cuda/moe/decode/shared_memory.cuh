// A decoding block's shared memory: a ring of weights, the queue of passes that they belong to, and scratch.
#pragma once

#include "cuda/moe/decode/groups.cuh"
#include "cuda/ptx/shared.cuh"

namespace shunt::cuda::SHUNT_ARCHITECTURE::decode {

// A stage is a round: a piece for each math warp.
constexpr int kStageBytes = kWarps * 2 * kHalfBytes;
constexpr int kQueuedPasses = 4;
constexpr int kScratchBytes = 18 * 1024;

// What one math warp does in a pass: pieces first, first + step and so on of one tile, one in each round.
struct alignas(kVectorBytes) Run {
  const std::byte* scales[2];    // of each half's first row
  const std::byte* activations;  // or tokens; `sources` are the group's rows of them
  uint32_t activations_stride;
  int32_t k;
  int16_t first;
  int16_t step;
  int16_t end;  // 0 if the warp has nothing to do
  uint8_t set;
  uint8_t format;       // as the kernel knows it
  uint8_t group_shift;  // log2 of the elements that share a scale
  uint16_t codes;  // where the piece lies in a stage: its first row, and the steps to the next row and the second half
  uint16_t row_step;
  uint16_t half_step;
  uint8_t matrices[2];
  uint64_t sources;  // this and `rows` have a byte for each of the group's rows
  uint64_t rows;
  int16_t size;
  int16_t slot;
  int16_t partial;       // down: where row 0's sums go, among the block's partial sums
  int16_t partial_step;  // down: from there to row 1's
};

SHUNT_DEVICE uint32_t byte_of(const uint64_t& bytes, int index) {
  return reinterpret_cast<const uint8_t*>(&bytes)[index];
}

// The loader works out all of a pass for the other warps, whose every instruction delays a round.
struct Pass {
  enum class Kind : uint8_t { kUp, kDown, kLastDown, kNone };

  Kind kind;
  int32_t rounds;
  int32_t first_column;  // of the task
  Run runs[kWarps];
};

struct SharedMemory {
  std::byte scratch[kScratchBytes];  // each kind of task uses it in turn
  Pass passes[kQueuedPasses];
  Groups groups;
  Barrier full[kMostStages];
  Barrier empty[kMostStages];
  Barrier pass_full[kQueuedPasses];
  Barrier pass_empty[kQueuedPasses];
  Barrier sums_full[2];  // of an up task
  Barrier sums_empty[2];
  Barrier grouped;    // the routed experts' groups are complete
  Barrier weighed;    // and the weights have come, which are the last signals that math warps read
  Barrier activated;  // by all blocks
  Barrier met;        // the math warps, between the steps that end a down task
  int32_t input_ticket;
  alignas(128) std::byte stages[kMostStages][kStageBytes];  // a block has only the first few

  SHUNT_DEVICE RingStage stage(const RingCursor& cursor) {
    const int slot = cursor.slot;
    return {slot, shared_address(stages[slot]), empty[slot], cursor.empty_parity(), full[slot]};
  }

  SHUNT_DEVICE void init_barriers() {
    const int index = thread_index() - kMathThreads;
    if (index < 0 || index >= kWarpSize) return;
    if (index < kMostStages) {
      full[index].init(Boxes::kArrivals);
      empty[index].init(kMathThreads);
    }
    if (index < kQueuedPasses) {
      pass_full[index].init(kWarpSize);
      pass_empty[index].init(kMathThreads + kActivatingThreads);
    }
    if (index < 2) {
      sums_full[index].init(kMathThreads);
      sums_empty[index].init(kActivatingThreads);
    }
    if (index == 0) {
      grouped.init(kMathThreads);
      weighed.init(kMathThreads);
      activated.init(kActivatingThreads);
      met.init(kMathThreads);
    }
    Barrier::publish_inits();
  }
};

constexpr int shared_bytes(int stages) {
  return static_cast<int>(offsetof(SharedMemory, stages)) + stages * kStageBytes;
}
static_assert(shared_bytes(kLeastStages) <= kLeastRoom && shared_bytes(kMostStages) <= kHopperSharedBytes);

SHUNT_DEVICE SharedMemory& shared_memory() {
  extern __shared__ __align__(128) std::byte decode_shared[];
  return *reinterpret_cast<SharedMemory*>(decode_shared);
}

template <class T>
SHUNT_DEVICE T* scratch() {
  return reinterpret_cast<T*>(shared_memory().scratch);
}

// A warp's place in the queue of passes. One count stands for two cursors, since the math warps are short of registers.
class PassReader {
 public:
  SHUNT_DEVICE const Pass& wait() const {
    const RingCursor cursor = in_ring<kQueuedPasses>();
    shared_memory().pass_full[cursor.slot].wait(cursor.full_parity());
    return shared_memory().passes[cursor.slot];
  }

  // The up passes come first, and take turns at two buffers. Each holds a float4 for each math thread.
  SHUNT_DEVICE RingCursor buffer() const { return in_ring<2>(); }
  SHUNT_DEVICE float4* up_sums() const { return scratch<float4>() + buffer().slot * kMathThreads; }
  static_assert(2 * kMathThreads * sizeof(float4) <= kScratchBytes);

  SHUNT_DEVICE void release() {
    shared_memory().pass_empty[in_ring<kQueuedPasses>().slot].arrive();
    ++released_;
  }

 private:
  template <uint32_t kSlots>
  SHUNT_DEVICE RingCursor in_ring() const {
    return {static_cast<int>(released_ % kSlots), released_ / kSlots % 2};
  }

  uint32_t released_ = 0;
};

}  // namespace shunt::cuda::SHUNT_ARCHITECTURE::decode
