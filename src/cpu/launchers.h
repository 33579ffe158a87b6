// The CPU backend's launchers. Each is the readable definition of what its launch computes.
#pragma once

#include "core/device/device.h"
#include "core/gemm/params.h"
#include "core/moe/combine.h"
#include "core/moe/decode.h"
#include "core/moe/dispatch.h"
#include "core/moe/relay.h"
#include "core/moe/route.h"
#include "core/moe/row_sums.h"
#include "core/peer/all_to_all.h"

namespace shunt::cpu {

// Each queues a copy of its params on `stream`. `device` is one that make_device returned.
void launch(Device& device, Stream stream, const LogitsParams& params);
void launch(Device& device, Stream stream, const RouteParams& params);
void launch(Device& device, Stream stream, const SortParams& params);
void launch(Device& device, Stream stream, const SmallDispatchParams& params);
void launch(Device& device, Stream stream, const EncodeParams& params);
void launch(Device& device, Stream stream, const SendParams& params);
void launch(Device& device, Stream stream, const SignalParams& params);
void launch(Device& device, Stream stream, const PackParams& params);
void launch(Device& device, Stream stream, const ForwardParams& params);
void launch(Device& device, Stream stream, const SpreadParams& params);
void launch(Device& device, Stream stream, const GemmParams& params);
void launch(Device& device, Stream stream, const ReturnParams& params);
void launch(Device& device, Stream stream, const SumParams& params);
void launch(Device& device, Stream stream, const ClearParams& params);
void launch(Device& device, Stream stream, const NormParams& params);
void launch(Device& device, Stream stream, const ScoreParams& params);
void launch(Device& device, Stream stream, const DecodeParams& params);

}  // namespace shunt::cpu
