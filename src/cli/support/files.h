// Files that are written whole or not at all.
#pragma once

#include <string>
#include <string_view>

namespace shunt::cli {

// Writes beside `path`, then renames. What is not a plain file, such as /dev/stdout, is written in place.
void publish(const std::string& path, std::string_view content);

// Refuses, before the work is done, a path that its result could not be written to. An empty one passes.
void check_writable(const std::string& path);

std::string random_word();

}  // namespace shunt::cli
