// Seeded random data, the same on every machine.
#pragma once

#include <cstdint>

#include "support/numbers.h"

namespace shunt::test {

class Random {
 public:
  explicit Random(uint64_t seed = 1) : state_(seed) {}

  uint64_t next();
  int64_t below(int64_t limit);
  double uniform(double low, double high);
  // Close to normal, with mean 0 and deviation 1, and never beyond 3.5.
  double bell();

  Bytes bytes(size_t count);
  // Bell-shaped values that `dtype` holds exactly.
  Table table(int64_t rows, int64_t columns, shunt_dtype dtype, double deviation = 1.0);

 private:
  uint64_t state_;
};

}  // namespace shunt::test
