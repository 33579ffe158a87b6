// Runs a decoding batch of the layer as one launch.
#pragma once

#include <array>
#include <memory>

#include "core/moe/decode.h"
#include "ops/moe/call.h"
#include "ops/moe/moe_layout.h"

namespace shunt {

class Decoder {
 public:
  // `layout` must outlive it.
  Decoder(const MoeLayout& layout, const std::shared_ptr<Device>& device);

  // The largest batch that it takes. It takes none where ranks exchange tokens, or the caller has configured a launch.
  int32_t max_tokens() const { return max_tokens_; }
  void run(const Queue& queue, const MoeCall& call);

 private:
  static constexpr int kMaxWorkspaces = 16;

  DecodeSignals* signals_for(const Workspace& workspace);

  const MoeLayout& layout_;
  int32_t max_tokens_;
  // A workspace may be dirty, so the signals are the plan's. Executions that overlap have different workspaces, so
  // each workspace's address gets signals of its own.
  Allocation signals_;
  std::array<const void*, kMaxWorkspaces> workspaces_{};
};

}  // namespace shunt
