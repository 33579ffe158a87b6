// Whole layers from the sample checkpoints, against what transformers computes.
#include "checkpoint/loading.h"
#include "support/backend.h"

namespace shunt::test {
namespace {

BACKEND_CASES(CheckpointRanks, MatchTransformers, samples()) {
  const Table input = sample_tensor(param.name, "input").table();
  const Table expected = sample_tensor(param.name, "expected").table();
  for (const int ranks : {1, 2, 3, 8}) {
    EXPECT_TRUE(
        tokens_are_close(run_checkpoint(backend, sample_folder(param.name), input, ranks), expected, param.tolerance))
        << "on " << ranks << " ranks";
  }
}

BACKEND_CASES(Checkpoint, MatchesTransformersInOtherFormats, samples()) {
  const Table input = sample_tensor(param.name, "input").table();
  const Table expected = sample_tensor(param.name, "expected").table();
  const auto run_as = [&](shunt_format format) {
    return run_checkpoint(backend, sample_folder(param.name), input, 3, format);
  };
  EXPECT_TRUE(tokens_are_close(run_as(SHUNT_FORMAT_BF16), expected, kBf16Tolerance));
  EXPECT_TRUE(tokens_are_close(run_as(SHUNT_FORMAT_FP8), expected, kFp8Tolerance));
  EXPECT_TRUE(tokens_are_close(run_as(SHUNT_FORMAT_MXFP8), expected, kFp8Tolerance));
}

BACKEND_TEST(CheckpointRanks, MayOutnumberTheExperts) {
  const Table input = sample_tensor("deepseek_v3", "input").table().slice(0, 5);
  const Folder folder("deepseek_v3");
  SavedTensors tensors = folder.tensors();
  for (const char* name : {"model.layers.0.mlp.gate.weight", "model.layers.0.mlp.gate.e_score_correction_bias"}) {
    tensors[name].shape[0] /= 2;
    tensors[name].bytes.resize(tensors[name].bytes.size() / 2);
  }
  folder.save(tensors);
  folder.configure("n_routed_experts", "4");
  folder.configure("n_group", "1");
  EXPECT_TRUE(tokens_are_close(run_checkpoint(backend, folder.path(), input, 7),
                               run_checkpoint(backend, folder.path(), input), kBf16Tolerance));
}

}  // namespace
}  // namespace shunt::test
