// What a plan or a buffer tells its peers about itself when the ranks connect.
#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include "capi.h"
#include "core/base/enum_names.h"

namespace shunt {

// A value that all ranks must agree on. Connecting compares them, and names the first that differs.
struct Setting {
  const char* name;
  int64_t value;
  const EnumNames* names = nullptr;  // if `value` is a constant of an enum
  bool is_float = false;             // `value` then holds its bits
  bool may_differ = false;           // connecting then only tells the window: see Window::settings_differ

  static Setting of_float(const char* name, float number) {
    return {name, std::bit_cast<uint32_t>(number), nullptr, true};
  }
};

// `operation` and the settings' names are static strings, and an operation always lists the same names.
struct PlanSettings {
  const char* operation = "";
  std::vector<Setting> values;
  shunt_cluster_axis cluster_axis = SHUNT_CLUSTER_AXIS_NONE;  // settings are compared, and memory mapped, by group
};

}  // namespace shunt
