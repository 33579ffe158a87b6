// Whole layers from the sample checkpoints, against what transformers computes.
#include <filesystem>
#include <set>

#include "checkpoint/loading.h"
#include "support/backend.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

void expect_known_answer(shunt_backend backend, const Sample& sample, int ranks,
                         std::optional<shunt_format> format = {}) {
  const Table result = run_checkpoint(backend, sample_folder(sample.name), sample_tokens(sample.name), {ranks, format});
  EXPECT_TRUE(tokens_are_close(result, sample_tensor(sample.name, "expected").table(), sample.tolerance))
      << "on " << ranks << " ranks";
}

BACKEND_CASES(CheckpointRanks, MatchTransformers, samples()) {
  for (const int ranks : {1, 2, 3, 8}) expect_known_answer(backend, param, ranks);
}

EXEMPT_TEST(CheckpointRanks, MatchEachFamily, kThreadSanitizer);  // more of the same
BACKEND_CASES(CheckpointRanks, MatchEachFamily, family_samples()) {
  for (const int ranks : {1, 3, 8}) expect_known_answer(backend, param, ranks);
}

EXEMPT_TEST(CheckpointRanks, MatchEachStorage, kThreadSanitizer);  // more of the same
BACKEND_CASES(CheckpointRanks, MatchEachStorage, storage_samples()) {
  for (const int ranks : {1, 3, 8}) expect_known_answer(backend, param, ranks);
  expect_known_answer(backend, {param.name, kBf16Tolerance}, 1, SHUNT_FORMAT_BF16);
}

TEST(Checkpoint, HasACaseForEveryKnownAnswer) {
  std::set<std::string> listed;
  for (const auto& list : {samples(), family_samples(), storage_samples()}) {
    for (const Sample& sample : list) listed.insert(sample.name);
  }
  std::set<std::string> answered;
  for (const auto& entry : std::filesystem::directory_iterator(sample_folder(""))) {
    if (std::filesystem::exists(entry.path() / "expected.safetensors")) answered.insert(entry.path().filename());
  }
  EXPECT_EQ(listed, answered);
}

BACKEND_CASES(Checkpoint, MatchesTransformersInOtherFormats, samples()) {
  expect_known_answer(backend, {param.name, kBf16Tolerance}, 3, SHUNT_FORMAT_BF16);
  expect_known_answer(backend, {param.name, kFp8Tolerance}, 3, SHUNT_FORMAT_FP8);
  expect_known_answer(backend, {param.name, kFp8Tolerance}, 3, SHUNT_FORMAT_MXFP8);
}

BACKEND_TEST(CheckpointRanks, MayOutnumberTheExperts) {
  const Tokens input = sample_tokens("deepseek_v3").slice(0, 5);
  const Folder folder("deepseek_v3");
  SavedTensors tensors = folder.tensors();
  for (const char* name : {"model.layers.0.mlp.gate.weight", "model.layers.0.mlp.gate.e_score_correction_bias"}) {
    tensors[name].shape[0] /= 2;
    tensors[name].bytes.resize(tensors[name].bytes.size() / 2);
  }
  folder.save(tensors);
  folder.configure("n_routed_experts", "4");
  folder.configure("n_group", "1");
  EXPECT_TRUE(tokens_are_close(run_checkpoint(backend, folder.path(), input, {.ranks = 7}),
                               run_checkpoint(backend, folder.path(), input), kBf16Tolerance));
}

}  // namespace
}  // namespace shunt::test
