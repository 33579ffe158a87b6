// Numbers by which ranks tell whether they share a host or a process.
#pragma once

#include <cstddef>
#include <cstdint>

namespace shunt {

// A hash that detects accidents, not forgery.
uint64_t digest(const void* data, size_t bytes, uint64_t seed = 0);

// Equal for processes that run under one kernel and see each other's process ids.
uint64_t host_identity();

// Differs between any two processes, a forked child and its parent included.
uint64_t process_identity();

// Never repeats within a process, and is never 0.
uint64_t next_serial();

}  // namespace shunt
