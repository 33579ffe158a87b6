#include "support/allocations.h"

#include <algorithm>
#include <cstdlib>
#include <new>

#include "support/status.h"

namespace shunt::test {
namespace {

thread_local int64_t allocations = 0;
thread_local int64_t failing_allocation = 0;  // counts from 1

void* try_allocate(size_t bytes) {
  return ++allocations == failing_allocation ? nullptr : std::malloc(std::max<size_t>(bytes, 1));
}

}  // namespace

int64_t count_allocations(const std::function<void()>& body) {
  const int64_t before = allocations;
  body();
  return allocations - before;
}

void expect_to_survive_failing_allocations(const std::function<shunt_status()>& call) {
  for (int64_t nth = 1;; ++nth) {
    failing_allocation = allocations + nth;
    const shunt_status status = call();
    const bool has_failed = allocations >= failing_allocation;
    failing_allocation = 0;
    if (!has_failed) {
      EXPECT_OK(status);
      return;
    }
    EXPECT_STATUS(status, status == SHUNT_OK ? SHUNT_OK : SHUNT_ERROR_OUT_OF_MEMORY, "memory") << "allocation " << nth;
  }
}

}  // namespace shunt::test

// The array forms and the aligned forms stay as they are, each with its own delete.
void* operator new(size_t bytes) {
  void* block = shunt::test::try_allocate(bytes);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept { return shunt::test::try_allocate(bytes); }
[[gnu::noinline]] void operator delete(void* block) noexcept { std::free(block); }
[[gnu::noinline]] void operator delete(void* block, size_t /*bytes*/) noexcept { std::free(block); }
