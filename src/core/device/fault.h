// What only queued work can see, left where the host can poll it.
#pragma once

#include <cstdint>

#include "core/base/arithmetic.h"
#include "core/base/atomics.h"

namespace shunt {

// Each kind's comment says what the fault's value is.
enum class FaultKind : uint8_t {
  kNone,
  kBadExpertId,     // the id
  kBadExpertMap,    // the expert whose row names no valid slot
  kBadGroup,        // the GEMM group whose sizes or pointers are invalid
  kBadOrigin,       // the row whose origin is out of range
  kWorkspaceInUse,  // nothing
  kOverflow,        // the rank that was sent too many rows
  kTimeout,         // the rank that did not answer
  kAborted,
  kPeerGaveUp,  // the rank whose time-out or abort may have spoilt the data that it gave this one
};

struct Fault {
  FaultKind kind = FaultKind::kNone;
  int32_t value = 0;
};

// One word of pinned host memory. PCIe need not carry read-modify-write atomics, so the device only loads and stores
// it; when two reports race, either may stay.
struct FaultSlot {
  uint64_t* word = nullptr;

  SHUNT_HD Fault peek() const { return unpack(SystemAtomic<uint64_t>(*word).load(order::memory_order_relaxed)); }

  SHUNT_HD void report(FaultKind kind, int32_t value) const {
    if (peek().kind != FaultKind::kNone) return;
    const uint64_t packed = static_cast<uint64_t>(kind) << 32 | static_cast<uint32_t>(value);
    SystemAtomic<uint64_t>(*word).store(packed, order::memory_order_relaxed);
  }

  Fault take() const { return unpack(SystemAtomic<uint64_t>(*word).exchange(0, order::memory_order_relaxed)); }

 private:
  SHUNT_HD static Fault unpack(uint64_t packed) {
    return {static_cast<FaultKind>(packed >> 32), static_cast<int32_t>(packed)};
  }
};

// A plan has two slots, because an overflow concerns all ranks and one rank's bad input must not hide it.
struct FaultSlots {
  FaultSlot bad_input;
  FaultSlot overflow;
};

// Throws the Error that describes the fault, if there is one.
void throw_fault(Fault fault);

}  // namespace shunt
