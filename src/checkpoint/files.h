// Files as the reader needs them: mapped for reading, and replaced whole or not at all.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "core/base/error.h"

namespace shunt::checkpoint {

// Throws "path: cause".
[[noreturn]] void refuse(shunt_status status, const std::string& path, std::string_view cause);

template <class... Values>
[[noreturn]] void damaged(const std::string& path, fmt::format_string<const Values&...> cause,
                          const Values&... values) {
  refuse(SHUNT_ERROR_FILE, path, text<Values...>(cause, values...));
}

template <class... Values>
[[noreturn]] void unsupported(const std::string& path, fmt::format_string<const Values&...> cause,
                              const Values&... values) {
  refuse(SHUNT_ERROR_UNSUPPORTED, path, text<Values...>(cause, values...));
}

// A link counts even if its target is gone, so that opening it can say so.
bool exists(const std::string& path);
// Returns an absolute path with no links, which outlasts a change of directory. Refuses what is not a folder.
std::string resolve_folder(const std::string& path);

// A file's device, inode, size and time of last change. Writing or replacing the file changes it.
using FileVersion = std::array<int64_t, 5>;

class MappedFile {
 public:
  // Refuses what only stands in for a file: an empty one, a Git LFS pointer, a web page.
  explicit MappedFile(const std::string& path);

  std::string_view bytes() const { return {mapping_.get(), mapping_.get_deleter().size}; }
  const FileVersion& version() const { return version_; }

 private:
  struct Unmap {
    size_t size;
    void operator()(char* address) const noexcept;
  };
  std::unique_ptr<char, Unmap> mapping_{nullptr, Unmap{0}};
  FileVersion version_{};
};

// Takes part of a MappedFile out of the resident set. It stays readable.
void drop_pages(std::span<const std::byte> bytes);
// Starts reading a mapping's pages from the disk. Page faults alone would read them a small window at a time.
void fetch_pages(std::span<const std::byte> bytes);

// Writes `parts` beside `path`, then renames them over it.
void replace_file(const std::string& path, std::initializer_list<std::string_view> parts);

}  // namespace shunt::checkpoint
