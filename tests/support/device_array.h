// A rank's memory for tests: filled with 0xFF (NaN, or -1), between guard bytes that are checked when it is freed.
// Everything here goes through the rank's stream, and waits for it.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "support/numbers.h"
#include "support/ranks.h"

namespace shunt::test {

constexpr uint8_t kDirty = 0xFF;

// Copies share the memory, which is 256-byte aligned. With no bytes, its address is null.
class DeviceArray {
 public:
  DeviceArray() = default;
  DeviceArray(const Rank& rank, size_t bytes, shunt_memory kind = SHUNT_MEMORY_DEVICE);
  template <class T>
  DeviceArray(const Rank& rank, const std::vector<T>& values) : DeviceArray(rank, values.size() * sizeof(T)) {
    write(values);
  }

  size_t size() const { return size_; }
  template <class T = uint8_t>
  T* data() const {
    return static_cast<T*>(data_.get());
  }

  void fill(uint8_t byte = kDirty) const;
  void write(const void* source, size_t bytes, size_t offset = 0) const;
  void read(void* destination, size_t bytes, size_t offset = 0) const;

  template <class T>
  void write(const std::vector<T>& values) const {
    write(static_cast<const void*>(values.data()), values.size() * sizeof(T));
  }
  template <class T = uint8_t>
  std::vector<T> read() const {
    return read<T>(size_ / sizeof(T));
  }
  template <class T>
  std::vector<T> read(size_t count) const {
    std::vector<T> values(count);
    read(values.data(), count * sizeof(T));
    return values;
  }

 private:
  const Rank* rank_ = nullptr;
  size_t size_ = 0;
  std::shared_ptr<void> data_;
};

// Rows of one dtype with `gap` unused elements after each. Reading fails the test if a gap has been written.
class DeviceMatrix {
 public:
  DeviceMatrix() = default;
  DeviceMatrix(const Rank& rank, int64_t rows, int64_t columns, shunt_dtype dtype, int64_t gap = 0);
  DeviceMatrix(const Rank& rank, const Table& values, shunt_dtype dtype, int64_t gap = 0);

  const DeviceArray& array() const { return array_; }
  void* data() const { return array_.data(); }
  // As the API takes it: 0 if dense.
  int64_t stride() const { return gap_ > 0 ? columns_ + gap_ : 0; }

  void write(const Table& values, int64_t first_row = 0) const;
  Table read() const { return read(0, rows_); }
  Table read(int64_t first_row, int64_t count) const;

 private:
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t gap_ = 0;
  shunt_dtype dtype_ = SHUNT_DTYPE_BF16;
  DeviceArray array_;
};

// Puts `gap` dirty bytes after each row of `row_bytes`.
Bytes with_gaps(const Bytes& dense, size_t row_bytes, size_t gap);
// The reverse. It fails the test if a gap is no longer dirty.
Bytes without_gaps(const Bytes& strided, size_t row_bytes, size_t gap);

}  // namespace shunt::test
