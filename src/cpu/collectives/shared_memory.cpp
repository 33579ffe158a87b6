#include "cpu/collectives/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <system_error>
#include <utility>

#include "core/base/error.h"
#include "cpu/collectives/pipes.h"
#include "transport/connect/identity.h"

namespace shunt::cpu {
namespace {

struct FileHandle {
  int32_t process_id;
  int32_t descriptor;
  uint64_t inode;  // tells the file from a later one under the same descriptor
};

[[noreturn]] void fail_with_errno(const char* call, size_t bytes) {
  const int code = errno;
  const bool is_full = code == ENOMEM || code == ENOSPC || code == EFBIG;
  fail(is_full ? SHUNT_ERROR_OUT_OF_MEMORY : SHUNT_ERROR_BACKEND, "{} failed for {} bytes of shared memory: {}", call,
       bytes, std::generic_category().message(code));
}

class File {
 public:
  explicit File(int descriptor) : descriptor_(descriptor) {}
  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File&&) = delete;
  ~File() { close(); }

  int get() const { return descriptor_; }
  void close() {
    if (descriptor_ >= 0) ::close(std::exchange(descriptor_, -1));
  }

  // All zero if the file is closed.
  struct stat status() const {
    struct stat status{};
    fstat(descriptor_, &status);
    return status;
  }

 private:
  int descriptor_;
};

class MappedFile final : public Block {
 public:
  MappedFile(File file, size_t bytes)
      : file_(std::move(file)),
        bytes_(bytes),
        data_(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0)) {
    if (data_ == MAP_FAILED) fail_with_errno("mmap", bytes);
  }
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile() override { munmap(data_, bytes_); }

  std::byte* data() const override { return static_cast<std::byte*>(data_); }

  BlockHandle handle() const override {
    const FileHandle named{getpid(), file_.get(), file_.status().st_ino};
    BlockHandle handle{};
    std::memcpy(handle.data(), &named, sizeof named);
    return handle;
  }

  void withdraw_handle() override { file_.close(); }

 private:
  File file_;
  size_t bytes_;
  void* data_;
};

class SharedMemory final : public PeerMemory {
 public:
  explicit SharedMemory(std::shared_ptr<Device> device) : device_(std::move(device)) {}

  Location location() const override { return {.host = host_identity()}; }

  std::shared_ptr<Block> allocate(size_t bytes) override {
    // Growing a file past this limit raises SIGXFSZ, which ends the process.
    if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
      fail(SHUNT_ERROR_OUT_OF_MEMORY,
           "{} bytes of shared memory need a file of that size, but the file size limit (ulimit -f) is {} bytes", bytes,
           limit.rlim_cur);
    }
    File file(memfd_create("shunt", MFD_CLOEXEC));
    if (file.get() < 0) fail_with_errno("memfd_create", bytes);
    if (ftruncate(file.get(), static_cast<off_t>(bytes)) != 0) fail_with_errno("ftruncate", bytes);
    return std::make_shared<MappedFile>(std::move(file), bytes);
  }

  std::shared_ptr<Block> open(const BlockHandle& handle, size_t bytes) override {
    FileHandle named{};
    std::memcpy(&named, handle.data(), sizeof named);
    const std::string path = text("/proc/{}/fd/{}", named.process_id, named.descriptor);
    File file(::open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
    if (file.get() < 0) fail_with_errno(("opening " + path).c_str(), bytes);
    if (const auto status = file.status(); status.st_ino != named.inode || std::cmp_not_equal(status.st_size, bytes)) {
      fail(SHUNT_ERROR_BACKEND, "{} is no longer the shared memory that was exported", path);
    }
    auto block = std::make_shared<MappedFile>(std::move(file), bytes);
    block->withdraw_handle();
    return block;
  }

  void enable_access(const Location& /*peer*/) override {}
  bool may_be(shunt_memory /*kind*/, const void* /*pointer*/) const override { return true; }

  size_t pipe_bytes(int num_members) const override { return cpu::pipe_bytes(num_members); }
  std::unique_ptr<Exchange> open_pipes(std::span<const std::shared_ptr<Block>> members, const RankGroup& group,
                                       const SpinLimit& spin_limit) override {
    return cpu::open_pipes(*device_, members, group, spin_limit);
  }

 private:
  std::shared_ptr<Device> device_;
};

}  // namespace

std::shared_ptr<PeerMemory> make_peer_memory(std::shared_ptr<Device> device) {
  return std::make_shared<SharedMemory>(std::move(device));
}

}  // namespace shunt::cpu
