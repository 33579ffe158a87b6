// The CUDA backend's device.
#pragma once

#include <memory>
#include <string>

#include "capi.h"
#include "core/device/device.h"

namespace shunt::cuda {

// Counts cards of any kind, and gives 0 where there is no driver for CUDA 13. Throws if CUDA is there but cannot start.
int count_devices();

// Says why `desc` gets no GPU here, or is empty if it gets one. Throws if CUDA is there but cannot start, or if the
// ordinal is past the last card: neither may quietly select the CPU.
std::string why_unsupported(const shunt_context_desc& desc);

// why_unsupported(desc) is empty.
std::shared_ptr<Device> make_device(const shunt_context_desc& desc);

}  // namespace shunt::cuda
