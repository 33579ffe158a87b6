// NCCL as an engine calls it, apart from the library.
#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>

#include "mesh/processes.h"

namespace shunt::test {

// Null if NCCL cannot be opened.
void* nccl_library();

template <class... Arguments>
int try_nccl(const char* name, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(nccl_library(), name))(arguments...);
}

template <class... Arguments>
void call_nccl(const char* name, Arguments... arguments) {
  const int result = try_nccl(name, arguments...);
  if (result != 0) throw std::runtime_error(std::string(name) + " returned " + std::to_string(result));
}

// Collective. A communicator of all the processes, ready for use. It blocks, unless NCCL_COMM_BLOCKING is 0.
void* make_nccl_comm(Process& process);

}  // namespace shunt::test
