#include <cstdio>
#include <cstdlib>
#include <exception>
#include <new>

#include "command_line.h"
#include "support/errors.h"

namespace {

int report(const char* message, int exit_status) {
  std::fprintf(stderr, "shunt: %s\n", message);
  return exit_status;
}

}  // namespace

int main(int argc, char** argv) {
  using namespace shunt::cli;
  // Ranks that share a GPU wait for each other, so each one's stream needs a hardware queue of its own.
  ::setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  try {
    Options options;
    if (const Command command = parse_command_line(argc, argv, options)) command(options);
    return std::fflush(stdout) == 0 && std::ferror(stdout) == 0 ? 0 : report("standard output cannot be written", 1);
  } catch (const UsageError& error) {
    return report(error.what(), 2);
  } catch (const std::bad_alloc&) {
    return report("out of host memory", 1);
  } catch (const std::exception& error) {
    return report(error.what(), 1);
  }
}
