// Integer helpers shared by host and device code.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define SHUNT_HD __host__ __device__ __forceinline__
#else
#define SHUNT_HD inline
#endif

namespace shunt {

constexpr int kWarpSize = 32;
constexpr int kWordBytes = 4;
constexpr int kVectorBytes = 16;  // the widest access of a thread, and TMA's alignment
constexpr int kCacheLineBytes = 128;

template <class T, class U>
SHUNT_HD constexpr T ceil_div(T value, U divisor) {
  return static_cast<T>((value + divisor - 1) / divisor);
}

template <class T, class U>
SHUNT_HD constexpr T round_up(T value, U multiple) {
  return static_cast<T>(ceil_div(value, multiple) * multiple);
}

// By value, unlike std::min and std::max, so that device code can pass a host constant.
template <class T>
SHUNT_HD constexpr T smaller(T a, T b) {
  return b < a ? b : a;
}

template <class T>
SHUNT_HD constexpr T larger(T a, T b) {
  return a < b ? b : a;
}

}  // namespace shunt
