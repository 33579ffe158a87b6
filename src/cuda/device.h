// The CUDA backend's device.
#pragma once

#include <memory>

#include "capi.h"
#include "core/device/device.h"

namespace shunt::cuda {

// Cards of any kind; 0 where there is no usable driver. Throws if only this process cannot start CUDA.
int count_devices();

// `ordinal` is below count_devices().
bool is_hopper(int ordinal);

// Refuses a missing driver, and a card other than Hopper, with SHUNT_ERROR_UNSUPPORTED.
std::shared_ptr<Device> make_device(const shunt_context_desc& desc);

}  // namespace shunt::cuda
