// A layer with random weights and batches, and its check against the reference.
#pragma once

#include <string>
#include <vector>

#include "moe/layer.h"

namespace shunt::test {

enum class Source : uint8_t { kIds, kLogits, kMatrix };

struct MoeCase {
  std::string name;
  std::vector<int64_t> tokens = {23};  // of each rank
  shunt_format format = SHUNT_FORMAT_BF16;
  shunt_moe_desc desc = {};  // a size left at 0 gets a small default
  Source source = Source::kIds;
  shunt_dtype router_dtype = SHUNT_DTYPE_BF16;
  Packing packing = Packing::kDense;
  bool has_bias = false;
  int64_t gap = 0;
  shunt_gemm_config config = {};  // of both GEMMs
};

// For what the weights' format hardly touches.
std::vector<MoeCase> in_bf16_and_fp8(const std::vector<MoeCase>& shapes);

// A model and, for each rank, a batch with the choices that it must lead to.
class Problem {
 public:
  explicit Problem(const MoeCase& param);
  Problem(const Problem&) = delete;
  Problem& operator=(const Problem&) = delete;

  void check(const std::vector<Table>& outputs) const;

  Model model;
  std::vector<Batch> batches;
  std::vector<Routing> routings;

 private:
  Expert make_expert(int64_t intermediate);
  void add_batch(int64_t tokens);
  Estimate expected(int rank, int ranks) const;

  MoeCase param_;
  shunt_gemm_config config_;
  Random random_;
};

std::string describe_configs(const Layer& layer, int64_t tokens);

}  // namespace shunt::test
