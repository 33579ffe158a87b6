// What an engine has promised and asked for about the coming calls of a plan that exchanges tokens.
#pragma once

#include <cstdint>

#include "core/base/arguments.h"
#include "core/device/capture.h"
#include "core/device/device.h"

namespace shunt {

class TokenLimit {
 public:
  explicit TokenLimit(int64_t max_tokens) : max_tokens_(max_tokens), tokens_(max_tokens) {}

  // `tokens` is 0 for no limit.
  void set(int64_t tokens) {
    check_planned(tokens, max_tokens_, "tokens");
    tokens_ = tokens != 0 ? tokens : max_tokens_;
  }
  void set_exact(bool is_exact) { is_exact_ = is_exact; }

  // The most that any rank has.
  int32_t tokens() const { return static_cast<int32_t>(tokens_); }
  bool is_exact() const { return is_exact_; }

  // It refuses alike on one host and on several, so that a program that works on one works on both.
  void check(int64_t num_tokens, const Device& device, Stream stream) const {
    check_range(num_tokens, 0, tokens_, "num_tokens", "shunt_plan_limit_tokens has promised no more");
    check_not_capturing(is_exact_ && device.is_capturing(stream), "wait for the counts of shunt_plan_send_exact_sizes");
  }

 private:
  int64_t max_tokens_;
  int64_t tokens_;
  bool is_exact_ = false;
};

}  // namespace shunt
