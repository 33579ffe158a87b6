// Preloaded into the tool, it writes a line to standard error whenever a checkpoint is opened.
#include <atomic>
#include <cstdio>

#include "capi.h"
#include "next.h"

shunt_status shunt_checkpoint_open(const char* folder, shunt_checkpoint** checkpoint) {
  static std::atomic<int> count;
  std::fprintf(stderr, "checkpoints opened: %d\n", ++count);
  return NEXT(shunt_checkpoint_open)(folder, checkpoint);
}
