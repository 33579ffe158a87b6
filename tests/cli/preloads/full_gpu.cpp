// Preloaded into the tool, it stands for a machine whose one GPU has no memory left.

#include "capi.h"
#include "next.h"

shunt_status shunt_device_count(int32_t* count) {
  *count = 1;
  return SHUNT_OK;
}

shunt_status shunt_context_create(const shunt_context_desc* desc, shunt_context** context) {
  if (desc->backend != SHUNT_BACKEND_CPU) return SHUNT_ERROR_OUT_OF_MEMORY;
  return NEXT(shunt_context_create)(desc, context);
}

const char* shunt_last_error() { return "the GPU is full"; }
