// Spoils the arguments of a valid call one at a time. Each must be refused with a message that names it.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <functional>
#include <limits>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "support/status.h"

namespace shunt::test {

class Probe {
 public:
  explicit Probe(std::function<shunt_status()> call) : call_(std::move(call)) {}

  template <class T>
  void refuses(const std::string& name, T& field, std::initializer_list<std::type_identity_t<T>> values) const {
    for (const T& value : values) try_value(name, field, value, SHUNT_ERROR_INVALID_ARGUMENT);
  }

  template <class T>
  void range(const std::string& name, T& field, std::type_identity_t<T> low, std::type_identity_t<T> high) const {
    refuses(name, field, {low - 1, high + 1, -1, std::numeric_limits<T>::min(), std::numeric_limits<T>::max()});
  }

  void width(const std::string& name, int64_t& field, int64_t multiple, int64_t least = 1) const;
  // Of rows of `width` elements that must start on multiples of `multiple`.
  void stride(const std::string& name, int64_t& field, int64_t width, int64_t multiple) const;

  // It may be null, but not misaligned.
  template <class T>
  void optional_pointer(const std::string& name, T*& field, uintptr_t alignment) const {
    for (uintptr_t shift = 1; shift < alignment; shift *= 2) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the field may be null
      refuses(name, field, {reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(field) + shift)});
    }
  }

  template <class T>
  void pointer(const std::string& name, T*& field, uintptr_t alignment) const {
    refuses(name, field, {nullptr});
    optional_pointer(name, field, alignment);
  }

  // `field` is written, so it may not point at any of the others.
  template <class T>
  void overlaps(const std::string& name, T*& field, std::initializer_list<const void*> others) const {
    for (const void* other : others) refuses(name, field, {static_cast<T*>(const_cast<void*>(other))});
  }

  // Sizes that no struct has, a tail that this version does not know, and `reserved`.
  template <class T>
  void optional_structure(const std::string& name, T*& field) const {
    Longer<std::remove_const_t<T>> copy{*field};
    T* const original = std::exchange(field, &copy.known);
    refuses(name + ".struct_size", copy.known.struct_size, {0, 4, sizeof(T) + 1, size_t{1} << 31, SIZE_MAX});
    if constexpr (std::is_const_v<T>) {
      if constexpr (requires { copy.known.reserved; }) refuses(name + ".reserved", copy.known.reserved, {1});
      copy.known.struct_size = sizeof copy;
      try_value(name + ".struct_size", copy.tail.back(), uint64_t{1} << 63, SHUNT_ERROR_UNSUPPORTED);
    }
    field = original;
    optional_pointer(name, field, alignof(T));
  }

  template <class T>
  void structure(const std::string& name, T*& field) const {
    refuses(name, field, {nullptr});
    optional_structure(name, field);
  }

  // The call must succeed with a longer struct whose tail is zero, and with a shorter one that ends after its last set
  // byte and is followed by rubbish.
  template <class T>
  void accepts_other_sizes(const T*& field) const {
    Longer<T> copy{*field};
    const T* const original = std::exchange(field, &copy.known);
    copy.known.struct_size = sizeof copy;
    EXPECT_OK(call_()) << "with a longer struct";
    copy.known.struct_size = cut_after_last_set_word(&copy, sizeof copy);
    EXPECT_OK(call_()) << "with a struct of " << copy.known.struct_size << " bytes";
    field = original;
  }

  // Every field, for an operand that has several rows of `width` in several blocks.
  void rows(const std::string& name, const shunt_rows*& field, shunt_format format, int64_t width) const;
  void weights(const std::string& name, const shunt_weights*& field, int64_t n, int64_t k) const;
  void router(const shunt_router*& field, int64_t hidden) const;
  void config(const std::string& name, const shunt_gemm_config*& field) const;

 private:
  template <class T>
  struct Longer {
    T known;
    std::array<uint64_t, 4> tail = {};
  };

  static size_t cut_after_last_set_word(void* structure, size_t bytes);
  void expect(shunt_status status, const std::string& name, const std::string& value) const;

  template <class T>
  void try_value(const std::string& name, T& field, const T& value, shunt_status status) const {
    const T original = std::exchange(field, value);
    if constexpr (std::is_pointer_v<T>) {
      expect(status, name, "address " + std::to_string(reinterpret_cast<uintptr_t>(value)));
    } else {
      expect(status, name, std::to_string(value));
    }
    field = original;
  }

  std::function<shunt_status()> call_;
};

}  // namespace shunt::test
