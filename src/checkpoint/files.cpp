#include "checkpoint/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <climits>
#include <cstdint>
#include <cstdlib>
#include <system_error>

namespace shunt::checkpoint {
namespace {

[[noreturn]] void system_refused(const std::string& path, std::string_view action) {
  const int error = errno;
  fail(error == ENOMEM ? SHUNT_ERROR_OUT_OF_MEMORY : SHUNT_ERROR_FILE, "{}: cannot be {}: {}", path, action,
       std::generic_category().message(error));
}

class Descriptor {
 public:
  Descriptor(const std::string& path, int flags) : number_(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (is_open()) ::close(number_);
  }

  bool is_open() const { return number_ >= 0; }
  int number() const { return number_; }

 private:
  int number_;
};

void write_all(const Descriptor& file, std::initializer_list<std::string_view> parts, const std::string& path) {
  for (std::string_view rest : parts) {
    while (!rest.empty()) {
      const ssize_t written = ::write(file.number(), rest.data(), rest.size());
      if (written < 0 && errno != EINTR) system_refused(path, "written");
      if (written > 0) rest.remove_prefix(written);
    }
  }
}

// A write past the process's limit would end it with SIGXFSZ.
void check_size_limit(std::initializer_list<std::string_view> parts, const std::string& path) {
  size_t bytes = 0;
  for (const std::string_view part : parts) bytes += part.size();
  if (rlimit limit{}; ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
    damaged(path, "cannot be written: it needs {} bytes, and the file size limit (ulimit -f) is {}", bytes,
            limit.rlim_cur);
  }
}

void advise(std::span<const std::byte> bytes, int advice) {
  if (bytes.empty()) return;
  const size_t lead = reinterpret_cast<uintptr_t>(bytes.data()) % static_cast<size_t>(::sysconf(_SC_PAGESIZE));
  ::madvise(const_cast<std::byte*>(bytes.data()) - lead, lead + bytes.size(), advice);
}

}  // namespace

void refuse(shunt_status status, const std::string& path, std::string_view cause) {
  // A NUL quoted from the file would end the exception's C string. The API escapes all other control characters.
  std::string message = path + ": ";
  for (const char c : cause) message += c == '\0' ? std::string_view("\\u0000") : std::string_view(&c, 1);
  throw Error(status, message);
}

bool exists(const std::string& path) {
  struct stat status{};
  return ::lstat(path.c_str(), &status) == 0;
}

std::string resolve_folder(const std::string& path) {
  std::array<char, PATH_MAX> resolved{};
  struct stat status{};
  if (::realpath(path.c_str(), resolved.data()) == nullptr || ::stat(resolved.data(), &status) != 0) {
    system_refused(path, "opened");
  }
  if (!S_ISDIR(status.st_mode)) damaged(path, "is not a folder; name the folder that holds config.json");
  return resolved.data();
}

MappedFile::MappedFile(const std::string& path) {
  const Descriptor file(path, O_RDONLY | O_NONBLOCK);  // a named pipe would otherwise wait for a writer
  if (!file.is_open() && errno == ENOENT) {
    damaged(path, "{}", exists(path) ? "is a symbolic link whose target is missing" : "is missing");
  }
  struct stat status{};
  if (!file.is_open() || ::fstat(file.number(), &status) != 0) system_refused(path, "opened");
  if (!S_ISREG(status.st_mode)) damaged(path, "is not a regular file");
  if (status.st_size == 0) damaged(path, "is empty; was the download cut short?");

  const auto size = static_cast<size_t>(status.st_size);
  void* address = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (address == MAP_FAILED) system_refused(path, "mapped");
  mapping_ = {static_cast<char*>(address), Unmap{size}};
  version_ = {static_cast<int64_t>(status.st_dev), static_cast<int64_t>(status.st_ino), status.st_size,
              status.st_ctim.tv_sec, status.st_ctim.tv_nsec};

  if (bytes().starts_with("version https://git-lfs")) {
    damaged(path, "is a Git LFS pointer, not the file itself; run `git lfs pull`");
  }
  if (bytes().starts_with("<!doctype") || bytes().starts_with("<!DOCTYPE") || bytes().starts_with("<html")) {
    damaged(path, "is a web page, not the file itself; download the raw file");
  }
}

void MappedFile::Unmap::operator()(char* address) const noexcept { ::munmap(address, size); }

// Linux cuts each such request down to the disk's read-ahead window, whose default is this step.
void fetch_pages(std::span<const std::byte> bytes) {
  constexpr size_t kStep = size_t{128} << 10;
  for (size_t at = 0; at < bytes.size(); at += kStep) {
    advise(bytes.subspan(at, std::min(kStep, bytes.size() - at)), MADV_WILLNEED);
  }
}

void drop_pages(std::span<const std::byte> bytes) { advise(bytes, MADV_DONTNEED); }

void replace_file(const std::string& path, std::initializer_list<std::string_view> parts) {
  struct stat old{};
  const bool replaces = ::stat(path.c_str(), &old) == 0;
  if (replaces && !S_ISREG(old.st_mode)) {  // renaming would remove a pipe or a device such as /dev/null
    const Descriptor sink(path, O_WRONLY);
    if (!sink.is_open()) system_refused(path, "written");
    write_all(sink, parts, path);
    return;
  }
  if (replaces && ::faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0) system_refused(path, "written");
  check_size_limit(parts, path);

  std::array<char, PATH_MAX> resolved{};  // a link keeps pointing at the new file
  const std::string target = ::realpath(path.c_str(), resolved.data()) != nullptr ? resolved.data() : path;
  const long thread = ::syscall(SYS_gettid);  // glibc 2.28 has no gettid
  const std::string draft = text("{}.shunt-{}-{}", target.substr(0, target.rfind('/') + 1), thread,
                                 std::chrono::system_clock::now().time_since_epoch().count());
  const Descriptor file(draft, O_WRONLY | O_CREAT | O_EXCL);
  if (!file.is_open()) system_refused(path, "written");
  try {
    if (replaces) ::fchmod(file.number(), old.st_mode & 0777);
    write_all(file, parts, path);
    if (::fsync(file.number()) != 0 || ::rename(draft.c_str(), target.c_str()) != 0) system_refused(path, "written");
  } catch (...) {
    ::unlink(draft.c_str());
    throw;
  }
}

}  // namespace shunt::checkpoint
