// A table with an entry for every format, such as the instances of a kernel template.
#pragma once

#include <array>
#include <type_traits>
#include <utility>

#include "core/formats/formats.h"

namespace shunt {

template <shunt_format kFormat>
using FormatConstant = std::integral_constant<shunt_format, kFormat>;

template <class Entry, shunt_format kCount = kNumFormats>
class PerFormat {
 public:
  // Each entry is make(FormatConstant<kFormat>()), constructed in place.
  template <class Make>
  constexpr explicit PerFormat(const Make& make)
      : PerFormat(make, std::make_integer_sequence<shunt_format, kCount>{}) {}

  // Throws if the format has no entry.
  const Entry& operator[](Format format) const { return entries_.at(format.id); }

 private:
  template <class Make, shunt_format... kFormats>
  constexpr PerFormat(const Make& make, std::integer_sequence<shunt_format, kFormats...> /*ids*/)
      : entries_{make(FormatConstant<kFormats>())...} {}

  std::array<Entry, kCount> entries_;
};

template <class Entry>
using PerActivationFormat = PerFormat<Entry, kNumActivationFormats>;

}  // namespace shunt
