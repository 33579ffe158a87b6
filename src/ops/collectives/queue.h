// A Queue that also takes the collectives' launches. Include it before ops/common/queue.h.
#pragma once

// clang-format off
#include "cpu/collectives/launchers.h"
#include "cuda/collectives/launchers.h"
#include "ops/common/queue.h"
// clang-format on
