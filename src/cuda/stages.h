// The CUDA backend's launcher for each stage.
#pragma once

#include "core/combine_stages.h"
#include "core/device.h"
#include "core/dispatch_stages.h"
#include "core/gemm_stage.h"
#include "core/mailbox.h"
#include "core/route_stage.h"

namespace shunt::cuda {

// Each queues the stage's kernel on `stream`. `device` is one that make_device returned.
void launch(Device& device, Stream stream, const LogitsStage& stage);
void launch(Device& device, Stream stream, const RouteStage& stage);
void launch(Device& device, Stream stream, const SortStage& stage);
void launch(Device& device, Stream stream, const SmallDispatchStage& stage);
void launch(Device& device, Stream stream, const EncodeStage& stage);
void launch(Device& device, Stream stream, const SendStage& stage);
void launch(Device& device, Stream stream, const SignalStage& stage);
void launch(Device& device, Stream stream, const SpreadStage& stage);
void launch(Device& device, Stream stream, const GemmStage& stage);
void launch(Device& device, Stream stream, const ReturnStage& stage);
void launch(Device& device, Stream stream, const SumStage& stage);
void launch(Device& device, Stream stream, const ClearStage& stage);

}  // namespace shunt::cuda
