#include "transport/connect/identity.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <random>

namespace shunt {

// 64-bit FNV-1a.
uint64_t digest(const void* data, size_t bytes, uint64_t seed) {
  constexpr uint64_t kBasis = 0xcbf29ce484222325;
  constexpr uint64_t kPrime = 0x100000001b3;
  uint64_t state = kBasis ^ seed;
  for (size_t at = 0; at < bytes; ++at) state = (state ^ static_cast<const unsigned char*>(data)[at]) * kPrime;
  return state;
}

uint64_t host_identity() {
  // A part that cannot be read stays zero, and the others still tell hosts apart.
  struct {
    std::array<char, 256> name{};
    std::array<char, 64> boot{};
    std::array<char, 64> pid_namespace{};
  } parts;
  gethostname(parts.name.data(), parts.name.size());
  if (const int file = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC); file >= 0) {
    if (read(file, parts.boot.data(), parts.boot.size()) < 0) parts.boot = {};
    close(file);
  }
  if (readlink("/proc/self/ns/pid", parts.pid_namespace.data(), parts.pid_namespace.size()) < 0) {
    parts.pid_namespace = {};
  }
  return digest(&parts, sizeof parts);
}

uint64_t process_identity() {
  static const uint64_t nonce = [] {
    std::random_device source;
    return uint64_t{source()} << 32 | source();
  }();
  return nonce + static_cast<uint64_t>(getpid());
}

uint64_t next_serial() {
  static std::atomic<uint64_t> last{0};
  return last.fetch_add(1, std::memory_order_relaxed) + 1;
}

}  // namespace shunt
