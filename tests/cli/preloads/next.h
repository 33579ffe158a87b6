// Lets a preloaded library call the function that it replaces.
#pragma once

#include <dlfcn.h>

#define NEXT(function) reinterpret_cast<decltype(&(function))>(dlsym(RTLD_NEXT, #function))
