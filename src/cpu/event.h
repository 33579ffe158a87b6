// A point in a CPU stream's work.
#pragma once

#include <memory>

#include "core/device/device.h"
#include "cpu/streams.h"

namespace shunt::cpu {

// `streams` outlives the event.
std::unique_ptr<Event> make_event(const Streams& streams);

}  // namespace shunt::cpu
