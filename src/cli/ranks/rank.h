// One rank of this process, and its memory.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "support/library.h"

namespace shunt::cli {

// A block of device memory. Copies share it, and none may outlive the rank that allocated it.
class Array {
 public:
  Array() = default;
  Array(std::shared_ptr<void> memory, size_t size) : memory_(std::move(memory)), size_(size) {}

  template <class T = uint8_t>
  T* data() const {
    return static_cast<T*>(memory_.get());
  }
  size_t size() const { return size_; }

 private:
  std::shared_ptr<void> memory_;
  size_t size_ = 0;
};

// Allocating and freeing may wait for the whole GPU, so do neither while any rank is executing.
class Rank {
 public:
  Rank(const shunt_context_desc& context, const shunt_mesh_desc& mesh);
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;
  ~Rank();

  int index() const { return index_; }
  shunt_context* context() const { return context_.get(); }
  shunt_context_info info() const { return query<shunt_context_info>(shunt_context_get_info, context()); }
  shunt_mesh* mesh() const { return mesh_.get(); }  // null for a lone rank
  int host_of(int rank) const;                      // once the ranks have connected
  void* stream() const { return stream_; }

  Array allocate(size_t bytes, shunt_memory kind = SHUNT_MEMORY_DEVICE) const;
  // Collective.
  Array allocate_peer_visible(size_t bytes) const;
  Array workspace_for(const Plan& plan) const;

  // These only queue work. Poisoned memory reads as NaN or -1, so a result that is never written cannot pass a check.
  void copy(void* destination, const void* source, size_t bytes) const;
  void fill(const Array& array, int byte) const;
  void poison(const Array& array) const { fill(array, 0xFF); }

  // These wait for the stream. `finish` then throws if the plan's work has failed.
  void synchronize() const;
  void finish(const Plan& plan) const;
  void copy_now(void* destination, const void* source, size_t bytes) const;

  template <class T>
  Array upload(const std::vector<T>& values) const {
    Array array = allocate(values.size() * sizeof(T));
    copy_now(array.data(), values.data(), array.size());
    return array;
  }
  template <class T = uint8_t>
  std::vector<T> download(const Array& array, Range range) const {
    std::vector<T> values(range.count);
    copy_now(values.data(), array.data<T>() + range.first, values.size() * sizeof(T));
    return values;
  }

 private:
  int index_;
  Context context_;
  Mesh mesh_;
  void* stream_ = nullptr;
};

}  // namespace shunt::cli
