// Files that are written whole or not at all.
#pragma once

#include <string>
#include <string_view>

namespace shunt::cli {

// Writes a temporary file and renames it to `path`. A path that is no plain file, like /dev/stdout, is written in
// place.
void publish(const std::string& path, std::string_view content);

// Throws if publish() could not write to `path`, so that a command fails before its work. An empty path passes.
void check_writable(const std::string& path);

std::string random_word();

}  // namespace shunt::cli
