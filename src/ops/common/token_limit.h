// What an engine has promised about the coming calls of a plan that exchanges tokens.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "core/base/arguments.h"
#include "transport/all_to_all_buffer.h"

namespace shunt {

class TokenLimit {
 public:
  // `tokens` is 0 for no limit. The buffers are the plan's, and may be null.
  void set(int64_t tokens, int64_t max_tokens, std::initializer_list<AllToAllBuffer*> buffers) {
    check_planned(tokens, max_tokens, "tokens");
    tokens_ = tokens;
    for (AllToAllBuffer* buffer : buffers) {
      if (buffer != nullptr) buffer->limit_tokens(tokens);
    }
  }

  void check(int64_t num_tokens) const {
    if (tokens_ != 0) check_range(num_tokens, 0, tokens_, "num_tokens", "shunt_plan_limit_tokens has promised no more");
  }

 private:
  int64_t tokens_ = 0;
};

}  // namespace shunt
