// What a stream refuses while it is being captured, in the same words on both backends.
#pragma once

#include "core/base/error.h"

namespace shunt {

// `action` completes "it cannot".
inline void check_not_capturing(bool is_capturing, const char* action) {
  require(!is_capturing, "stream is being captured, so it cannot {}", action);
}

inline void check_capturing(bool is_capturing) {
  require(is_capturing, "stream is not being captured; call shunt_graph_begin_capture first");
}

}  // namespace shunt
