// Encoding rows as a plan of its own.
#pragma once

#include "ops/common/plan.h"

namespace shunt {

class QuantizePlan : public Plan {
 public:
  static constexpr const char* kOperation = "quantize";

  QuantizePlan(std::shared_ptr<Device> device, const shunt_quantize_desc& desc);

  shunt_sizes sizes() const override { return {}; }
  void execute(const shunt_quantize_args& args, Stream stream) const;

 private:
  shunt_quantize_desc desc_;
};

}  // namespace shunt
