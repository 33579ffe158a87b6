// The checkpoint reader's fuzz target: docs/checkpoints.md says how to run it under libFuzzer.
//
// An input is config.json, the shards' index and the header of a safetensors file, with a NUL between them. The target
// supplies the header's length and as much data as its offsets call for, which a fuzzer would seldom get right. An
// index that is not empty makes that file a shard named "s". After a third NUL comes the start of the data; a header
// that does not start with '{' is taken as the whole file.
#pragma once

#include <string_view>

namespace shunt::test {

// Whether the input is a checkpoint that loads. Aborts if the reader misbehaves.
bool try_reader(std::string_view input);

}  // namespace shunt::test
