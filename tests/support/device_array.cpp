#include "support/device_array.h"

#include <algorithm>
#include <stdexcept>

#include "support/compare.h"

namespace shunt::test {
namespace {

constexpr size_t kGuardBytes = 1024;

// It ignores failed calls: by then the test has failed for a better reason.
void check_guards_and_free(const Rank& rank, uint8_t* data, size_t bytes) {
  const Bytes intact(2 * kGuardBytes, kDirty);
  Bytes guards = intact;
  shunt_memory_copy(rank.context(), guards.data(), data - kGuardBytes, kGuardBytes, rank.stream());
  shunt_memory_copy(rank.context(), guards.data() + kGuardBytes, data + bytes, kGuardBytes, rank.stream());
  shunt_stream_synchronize(rank.context(), rank.stream());
  EXPECT_TRUE(is_equal(guards, intact, kGuardBytes))
      << "row 0 is before, row 1 after an array of " << bytes << " bytes";
  shunt_memory_free(rank.context(), data - kGuardBytes);
}

void check_within(size_t end, size_t size) {
  if (end > size) throw std::out_of_range("the test reaches past the end of its array");
}

}  // namespace

DeviceArray::DeviceArray(const Rank& rank, size_t bytes, shunt_memory kind) : rank_(&rank), size_(bytes) {
  if (bytes == 0) return;
  void* block = nullptr;
  REQUIRE_OK(shunt_memory_allocate(rank.context(), kind, bytes + 2 * kGuardBytes, &block));
  data_.reset(static_cast<uint8_t*>(block) + kGuardBytes,
              [&rank, bytes](uint8_t* data) { check_guards_and_free(rank, data, bytes); });
  REQUIRE_OK(shunt_memory_fill(rank.context(), block, kDirty, bytes + 2 * kGuardBytes, rank.stream()));
  rank.synchronize();
}

void DeviceArray::fill(uint8_t byte) const {
  if (size_ == 0) return;
  REQUIRE_OK(shunt_memory_fill(rank_->context(), data(), byte, size_, rank_->stream()));
  rank_->synchronize();
}

void DeviceArray::write(const void* source, size_t bytes, size_t offset) const {
  if (bytes == 0) return;
  check_within(offset + bytes, size_);
  rank_->copy(data() + offset, source, bytes);
  rank_->synchronize();
}

void DeviceArray::read(void* destination, size_t bytes, size_t offset) const {
  if (bytes == 0) return;
  check_within(offset + bytes, size_);
  rank_->copy(destination, data() + offset, bytes);
  rank_->synchronize();
}

DeviceMatrix::DeviceMatrix(const Rank& rank, int64_t rows, int64_t columns, shunt_dtype dtype, int64_t gap)
    : rows_(rows),
      columns_(columns),
      gap_(gap),
      dtype_(dtype),
      array_(rank, rows * (columns + gap) * bytes_of(dtype)) {}

DeviceMatrix::DeviceMatrix(const Rank& rank, const Table& values, shunt_dtype dtype, int64_t gap)
    : DeviceMatrix(rank, values.rows, values.columns, dtype, gap) {
  write(values);
}

void DeviceMatrix::write(const Table& values, int64_t first_row) const {
  const int64_t size = bytes_of(dtype_);
  const Bytes bytes = with_gaps(to_bytes(values, dtype_), columns_ * size, gap_ * size);
  array_.write(bytes.data(), bytes.size(), first_row * (columns_ + gap_) * size);
}

Table DeviceMatrix::read(int64_t first_row, int64_t count) const {
  const int64_t size = bytes_of(dtype_);
  Bytes bytes(count * (columns_ + gap_) * size);
  array_.read(bytes.data(), bytes.size(), first_row * (columns_ + gap_) * size);
  return from_bytes(without_gaps(bytes, columns_ * size, gap_ * size).data(), count, columns_, dtype_);
}

Bytes with_gaps(const Bytes& dense, size_t row_bytes, size_t gap) {
  if (gap == 0 || row_bytes == 0) return dense;
  const size_t rows = dense.size() / row_bytes;
  Bytes strided(rows * (row_bytes + gap), kDirty);
  for (size_t row = 0; row < rows; ++row) {
    std::copy_n(&dense[row * row_bytes], row_bytes, &strided[row * (row_bytes + gap)]);
  }
  return strided;
}

Bytes without_gaps(const Bytes& strided, size_t row_bytes, size_t gap) {
  if (gap == 0) return strided;
  Bytes dense;
  Bytes gaps;
  for (const uint8_t* row = strided.data(); row < strided.data() + strided.size(); row += row_bytes + gap) {
    dense.insert(dense.end(), row, row + row_bytes);
    gaps.insert(gaps.end(), row + row_bytes, row + row_bytes + gap);
  }
  EXPECT_TRUE(is_equal(gaps, Bytes(gaps.size(), kDirty), static_cast<int64_t>(gap))) << "bytes between the rows";
  return dense;
}

}  // namespace shunt::test
