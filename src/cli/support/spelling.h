// Suggestions for mistyped words.
#pragma once

#include <string>
#include <vector>

namespace shunt::cli {

// Returns the candidate that `word` most resembles, or an empty string if none is close.
std::string closest_word(const std::string& word, const std::vector<std::string>& candidates);

}  // namespace shunt::cli
