// The blocks that a device has handed out, so that a wrong pointer is an error and nothing outlives the device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <string_view>

#include "capi.h"

namespace shunt {

class AllocationTable {
 public:
  struct Block {
    void* pointer = nullptr;
    size_t bytes = 0;
    shunt_memory kind = SHUNT_MEMORY_DEVICE;
  };
  using Free = void (*)(const Block& block) noexcept;

  explicit AllocationTable(Free free) : free_(free) {}
  ~AllocationTable() { free_all(); }
  AllocationTable(const AllocationTable&) = delete;
  AllocationTable& operator=(const AllocationTable&) = delete;

  // Takes the block over, even if it throws.
  void add(const Block& block);
  // Throws unless a block starts at `pointer`.
  void free(void* pointer);
  void free_all() noexcept;

  // Throws if the range starts inside a block and runs past its end. Of other memory nothing is known.
  void check_fits(const void* pointer, size_t bytes, std::string_view name) const;

 private:
  Free free_;
  mutable std::mutex mutex_;
  std::map<uintptr_t, Block> blocks_;
};

}  // namespace shunt
