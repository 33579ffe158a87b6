// System-scope atomics that mean the same in a kernel and on a host thread, where ThreadSanitizer can follow them.
#pragma once

#ifdef __CUDACC__
#include <cuda/atomic>
#else
#include <atomic>
#endif

namespace shunt {

#ifdef __CUDACC__
template <class T>
using SystemAtomic = ::cuda::atomic_ref<T, ::cuda::thread_scope_system>;
namespace order = ::cuda::std;
#else
template <class T>
using SystemAtomic = std::atomic_ref<T>;
namespace order = std;
#endif

}  // namespace shunt
