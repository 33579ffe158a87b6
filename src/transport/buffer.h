// Peer-visible memory for the caller's tensors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "core/base/error.h"
#include "transport/window.h"

namespace shunt {

inline std::unique_ptr<Window> make_buffer(std::shared_ptr<Mesh> mesh, size_t bytes) {
  constexpr size_t kAddressSpace = size_t{1} << 47;
  if (bytes > kAddressSpace) fail(SHUNT_ERROR_OUT_OF_MEMORY, "bytes is {}, which is more than can be addressed", bytes);
  const auto lay_out = [bytes](const Window& /*window*/) { return WindowSpec::Contents{bytes}; };
  return std::make_unique<Window>(
      std::move(mesh),
      WindowSpec{
          .settings = {"buffer", {{"bytes", static_cast<int64_t>(bytes)}}}, .lay_out = lay_out, .holds_tensors = true});
}

}  // namespace shunt
