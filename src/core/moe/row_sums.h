// The launches that sum along each row, in F32 and in an order that depends on the width alone.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/formats/formats.h"

namespace shunt {

// output = input / sqrt(mean(input^2) + epsilon) * factor * weights.
struct NormParams {
  Matrix input;
  Matrix weights;  // one row
  Matrix output;
  int32_t num_rows = 0;
  int32_t width = 0;
  float epsilon = 0.0F;
  float factor = 1.0F;

  SHUNT_HD float multiplier(float sum_of_squares) const {
    return factor / sqrtf(sum_of_squares / static_cast<float>(width) + epsilon);
  }
};

// scores[row] = sigmoid(weights . input[row]).
struct ScoreParams {
  Matrix input;
  Matrix weights;  // one row
  float* scores = nullptr;
  int32_t num_rows = 0;
  int32_t width = 0;

  SHUNT_HD static float score(float product) { return 1.0F / (1.0F + expf(-product)); }
};

}  // namespace shunt
