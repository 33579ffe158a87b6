// A unit of queued work: the CPU's counterpart of a kernel with its parameters.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

#include "cpu/thread_pool.h"

namespace shunt::cpu {

// Holds a closure `void(ThreadPool&) const` in place, so that making and copying one allocates nothing.
class Task {
 public:
  Task() = default;

  // The closure owns nothing; `owner` keeps what it points to alive, where the caller does not.
  template <class Closure>
  explicit Task(const Closure& closure, std::shared_ptr<const void> owner = nullptr)
      : owner_(std::move(owner)), call_([](const std::byte* stored, ThreadPool& pool) {
          (*std::launder(reinterpret_cast<const Closure*>(stored)))(pool);
        }) {
    static_assert(std::is_trivially_copy_constructible_v<Closure> && std::is_trivially_destructible_v<Closure>);
    static_assert(sizeof(Closure) <= kCapacity && alignof(Closure) <= alignof(std::max_align_t));
    new (closure_.data()) Closure(closure);
  }

  void operator()(ThreadPool& pool) const { call_(closure_.data(), pool); }

 private:
  static constexpr size_t kCapacity = 1536;

  alignas(std::max_align_t) std::array<std::byte, kCapacity> closure_{};
  std::shared_ptr<const void> owner_;
  void (*call_)(const std::byte* stored, ThreadPool& pool) = nullptr;
};

}  // namespace shunt::cpu
