// Cases that are only a number of ranks.
#pragma once

#include <initializer_list>
#include <string>
#include <vector>

namespace shunt::test {

struct RankCount {
  std::string name;
  int count;
};

inline std::vector<RankCount> rank_counts(std::initializer_list<int> counts) {
  std::vector<RankCount> cases;
  for (const int count : counts) cases.push_back({std::to_string(count), count});
  return cases;
}

}  // namespace shunt::test
