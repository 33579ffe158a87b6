#include "support/random.h"

#include <cmath>
#include <utility>

namespace shunt::test {

// SplitMix64.
uint64_t Random::next() {
  uint64_t bits = state_ += 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

int64_t Random::below(int64_t limit) { return static_cast<int64_t>(next() % static_cast<uint64_t>(limit)); }

double Random::uniform(double low, double high) {
  return low + (high - low) * static_cast<double>(next() >> 11) * 0x1p-53;
}

// The sum of four uniform numbers has a variance of 1 / 3.
double Random::bell() {
  const uint64_t bits = next();
  const uint64_t sum = (bits & 0xFFFF) + (bits >> 16 & 0xFFFF) + (bits >> 32 & 0xFFFF) + (bits >> 48);
  return (static_cast<double>(sum) / 0xFFFF - 2.0) * std::sqrt(3.0);
}

Bytes Random::bytes(size_t count) {
  Bytes bytes(count);
  for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(next());
  return bytes;
}

Table Random::table(int64_t rows, int64_t columns, shunt_dtype dtype, double deviation) {
  Table table(rows, columns);
  for (double& value : table.values) value = bell() * deviation;
  return rounded(std::move(table), dtype);
}

}  // namespace shunt::test
