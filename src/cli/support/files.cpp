#include "support/files.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <fstream>
#include <random>
#include <system_error>

#include "support/errors.h"

namespace shunt::cli {
namespace {

[[noreturn]] void cannot_write(const std::string& path, int error) {
  fail("{}: cannot be written: {}", path, std::generic_category().message(error));
}

}  // namespace

void publish(const std::string& path, std::string_view content) {
  struct stat old{};
  const bool exists = ::lstat(path.c_str(), &old) == 0;
  const bool in_place = exists && !S_ISREG(old.st_mode);
  const std::string draft = in_place ? path : path + "." + random_word();
  std::ofstream file(draft, std::ios::binary);
  if (file && exists && !in_place) ::chmod(draft.c_str(), old.st_mode & 0777);
  file << content;
  file.close();
  if (file && (in_place || std::rename(draft.c_str(), path.c_str()) == 0)) return;
  const int error = errno;
  if (!in_place) std::remove(draft.c_str());
  cannot_write(path, error);
}

void check_writable(const std::string& path) {
  if (path.empty()) return;
  struct stat old{};
  const bool exists = ::stat(path.c_str(), &old) == 0;
  if (exists && S_ISDIR(old.st_mode)) cannot_write(path, EISDIR);
  const std::string target = exists ? path : path.substr(0, path.rfind('/') + 1) + ".";
  if (::access(target.c_str(), W_OK) != 0) cannot_write(path, errno);
}

std::string random_word() {
  std::random_device source;
  return text("{:08x}{:08x}", source(), source());
}

}  // namespace shunt::cli
