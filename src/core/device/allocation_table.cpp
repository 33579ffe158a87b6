#include "core/device/allocation_table.h"

#include <iterator>

#include "core/base/error.h"

namespace shunt {

void AllocationTable::add(const Block& block) {
  try {
    const std::scoped_lock lock(mutex_);
    blocks_.insert_or_assign(reinterpret_cast<uintptr_t>(block.pointer), block);
  } catch (...) {
    free_(block);
    throw;
  }
}

void AllocationTable::free(void* pointer) {
  std::unique_lock lock(mutex_);
  const auto entry = blocks_.extract(reinterpret_cast<uintptr_t>(pointer));
  lock.unlock();  // freeing may wait for the device, and other threads must go on queuing
  require(!entry.empty(), "pointer is {}, which this context did not allocate or has already freed", pointer);
  free_(entry.mapped());
}

void AllocationTable::free_all() noexcept {
  for (const auto& [address, block] : blocks_) free_(block);
  blocks_.clear();
}

void AllocationTable::check_fits(const void* pointer, size_t bytes, std::string_view name) const {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  const std::scoped_lock lock(mutex_);
  const auto after = blocks_.upper_bound(address);
  if (after == blocks_.begin()) return;
  const auto& [start, block] = *std::prev(after);
  const uintptr_t end = start + block.bytes;
  require(address >= end || bytes <= end - address, "bytes is {}, but {} has only {} left of its allocation", bytes,
          name, end - address);
}

}  // namespace shunt
