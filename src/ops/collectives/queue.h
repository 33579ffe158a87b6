// A Queue that also takes the collectives' stages. Include it before ops/queue.h.
#pragma once

// clang-format off
#include "cpu/collectives/stages.h"
#include "cuda/collectives/stages.h"
#include "ops/queue.h"
// clang-format on
