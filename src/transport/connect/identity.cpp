#include "transport/connect/identity.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstring>
#include <random>

#include "core/base/per_process.h"

namespace shunt {
namespace {

struct Nonce {
  uint64_t value = [] {
    std::random_device source;
    return uint64_t{source()} << 32 | source();
  }();
};

}  // namespace

// A multiplicative hash of eight bytes at a time, since a connect checks up to 16 MiB of tickets. Each step is a
// bijection of the state, so a change to one word always shows.
uint64_t digest(const void* data, size_t bytes, uint64_t seed) {
  constexpr uint64_t kOddMultiplier = 0x9e3779b97f4a7c15;
  uint64_t state = ~seed + bytes;
  const auto mix = [&](size_t at, size_t count) {
    uint64_t word = 0;
    std::memcpy(&word, static_cast<const std::byte*>(data) + at, count);
    state = (state ^ word) * kOddMultiplier;
    state ^= state >> 32;
  };
  const size_t tail = bytes % sizeof state;
  for (size_t at = 0; at < bytes - tail; at += sizeof state) mix(at, sizeof state);
  if (tail > 0) mix(bytes - tail, tail);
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

uint64_t process_identity() { return PerProcess<Nonce>::get().value; }

uint64_t next_serial() {
  static std::atomic<uint64_t> last{0};
  return last.fetch_add(1, std::memory_order_relaxed) + 1;
}

}  // namespace shunt
