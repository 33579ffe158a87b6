// A layer with random weights and batches, and its check against the reference.
#pragma once

#include <string>
#include <vector>

#include "moe/layer.h"

namespace shunt::test {

enum class Source : uint8_t { kIds, kLogits, kMatrix };

// Where scores give the weights, what gives the choices.
enum class Chooser : uint8_t { kScores, kIds, kIdTable };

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
  Chooser chooser = Chooser::kScores;
  bool has_expert_scales = false;
  bool has_router_input = false;
  bool has_shared_input = false;
  shunt_dtype vector_dtype = SHUNT_DTYPE_BF16;
  shunt_dtype bias_dtype = SHUNT_DTYPE_F32;
  Conventions conventions;
  RankOptions mesh;
};

// For what the weights' format hardly touches.
std::vector<MoeCase> in_bf16_and_fp8(const std::vector<MoeCase>& shapes);

// Fills in the vectors that the model's description asks for.
void add_random_vectors(Random& random, Model& model);

// A model and, for each rank, a batch with the choices that it must lead to.
class Problem {
 public:
  explicit Problem(const MoeCase& param);
  Problem(const Problem&) = delete;
  Problem& operator=(const Problem&) = delete;

  void check(const std::vector<Table>& outputs) const;
  void check_rank(int rank, const Table& output) const;

  Model model;
  std::vector<Batch> batches;
  std::vector<Routing> routings;

 private:
  Expert make_expert(shunt_format format, int64_t width, int64_t intermediate);
  Projection make_projection(shunt_format format, int64_t n, int64_t k);
  void round_biases(std::vector<float>& biases) const;
  void add_router();
  void add_batch(int64_t tokens);
  Routing route(Batch& batch);
  shunt_moe_desc modelled_desc() const;
  MoeTerms terms(int rank, const Ids& ids, const MoeExtras& extras, bool with_shared) const;
  MoeTerms partial_terms(int rank, int ranks) const;
  Estimate expected(int rank, int ranks) const;

  MoeCase param_;
  shunt_gemm_config config_;
  Random random_;
};

void run_and_check(shunt_backend backend, const MoeCase& param);
// In both combine modes: a batch that the decoding kernel may take, one for the single dispatch launch, and a larger
// one.
void check_on_one_rank(shunt_backend backend, MoeCase param);
// In every token mode and combine mode. Of the sharded ranks, one has no token. On the CPU the ranks then
// form two hosts, and take their tokens in rounds.
void check_on_three_ranks(shunt_backend backend, MoeCase param);

std::string describe_configs(const Layer& layer, int64_t tokens);

}  // namespace shunt::test
