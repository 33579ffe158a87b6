// From the arguments to a command and its options.
#pragma once

#include "support/options.h"

namespace shunt::cli {

using Command = void (*)(const Options&);

// Returns null if the arguments ask for help or the version, which it has then printed. Throws UsageError.
Command parse_command_line(int argc, char** argv, Options& options);

}  // namespace shunt::cli
