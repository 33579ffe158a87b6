// The part of NCCL's C ABI that Shunt calls, opened on first use. It is declared here so that building needs no NCCL.
#pragma once

#include <array>
#include <climits>
#include <cstddef>

namespace shunt::nccl {

using Comm = void*;

enum class Result : int { kSuccess = 0, kSystemError = 2, kRemoteError = 6, kInProgress = 7 };
enum class DataType : int { kUint8 = 1 };

struct UniqueId {
  std::array<char, 128> bytes;
  bool operator==(const UniqueId&) const = default;
};

// ncclConfig_t as NCCL 2.18 defined it. Later versions read `size` bytes and give the other fields their defaults.
struct Config {
  static constexpr int kDefault = INT_MIN;

  size_t size = offsetof(Config, split_share) + sizeof split_share;
  unsigned magic = 0xcafebeef;
  unsigned version = 21800;
  int blocking = 0;  // if 0, each call runs on a thread that NCCL makes for it, and returns kInProgress
  int cluster_size = kDefault;
  int least_blocks = kDefault;
  int most_blocks = kDefault;
  const char* network = nullptr;
  int split_share = 0;  // if 1, its children share its connections and its abort flag
};

struct Library {
  const char* (*error_string)(Result);
  const char* (*last_error)(Comm);
  Result (*get_unique_id)(UniqueId*);
  Result (*init_rank)(Comm*, int num_ranks, UniqueId, int rank, Config*);
  Result (*split)(Comm parent, int color, int key, Comm*, Config*);
  Result (*count)(Comm, int*);
  Result (*user_rank)(Comm, int*);
  Result (*cuda_device)(Comm, int*);
  Result (*async_error)(Comm, Result*);
  Result (*finalize)(Comm);
  Result (*destroy)(Comm);
  Result (*abort)(Comm);
  Result (*group_start)();
  Result (*group_end)();
  Result (*send)(const void*, size_t, DataType, int peer, Comm, void* stream);
  Result (*receive)(void*, size_t, DataType, int peer, Comm, void* stream);
};

// Opens $SHUNT_NCCL_LIBRARY, or else libnccl.so.2. Throws SHUNT_ERROR_UNSUPPORTED if that fails.
const Library& library();

// Throws unless the result is kSuccess or kInProgress.
void check(Result result, const char* call);

// An id stands for a thread and a listening socket that end only when a communicator is made from it. So one that a
// mesh turns out not to need is given back, for the next mesh to take.
UniqueId take_unique_id();
void give_back(const UniqueId& id);

}  // namespace shunt::nccl
