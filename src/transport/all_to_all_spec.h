// What the ranks of an all-to-all write for each other.
#pragma once

#include <array>
#include <cstdint>

namespace shunt {

struct AllToAllSpec {
  // A run of a segment's bytes: a header, and then a row for each token.
  struct Section {
    int64_t offset = 0;
    int64_t header_bytes = 0;
    int64_t bytes_per_token = 0;
  };

  int64_t segment_bytes = 0;    // that one rank may write for one peer; a multiple of 128
  bool shared_segment = false;  // senders write disjoint bytes, or add, so over peer memory they share one segment
  // Needed unless the plan's own protocol keeps an exchange from overtaking the last one's readers.
  bool double_buffered = false;
  std::array<Section, 3> sections{};  // all that is read of a segment, in order from its start; some may be empty

  // Calls visit(offset, bytes) for each message that carries a segment of `tokens`, or with 0 a whole one. A message to
  // one peer waits for the one before it, so sections that lie close together travel as one, with their gap.
  template <class Visit>
  void for_each_run(int64_t tokens, const Visit& visit) const {
    constexpr int64_t kWidestGap = 16 << 10;
    if (tokens == 0) return visit(0, segment_bytes);
    int64_t first = 0;
    int64_t end = 0;
    for (const Section& section : sections) {
      if (section.bytes_per_token == 0) continue;
      if (section.offset > end + kWidestGap) {
        visit(first, end - first);
        first = section.offset;
      }
      end = section.offset + section.header_bytes + tokens * section.bytes_per_token;
    }
    visit(first, end - first);
  }
};

}  // namespace shunt
