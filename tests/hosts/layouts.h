// Ways of grouping ranks as hosts.
#pragma once

#include <numeric>
#include <string>
#include <vector>

namespace shunt::test {

struct HostLayout {
  std::string name;
  std::vector<int> sizes;

  int num_ranks() const { return std::reduce(sizes.begin(), sizes.end()); }
};

// Each has an even number of ranks. Hosts of unequal size are found only by connecting, and leave some clients vacant.
inline std::vector<HostLayout> host_layouts() {
  return {{"2x2", {2, 2}}, {"4x1", {1, 1, 1, 1}}, {"3_1", {3, 1}}, {"1_3_2", {1, 3, 2}}, {"2x4", {4, 4}}};
}

}  // namespace shunt::test
