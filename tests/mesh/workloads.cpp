#include "mesh/workloads.h"

#include <numeric>

#include "collectives/fused_trial.h"
#include "collectives/gather_trial.h"
#include "collectives/scatter_trial.h"
#include "moe/fixture.h"

namespace shunt::test {
namespace {

struct MoeCase {
  std::string name;
  shunt_combine_mode combine;
  shunt_token_mode token_mode;
  int64_t max_tokens;
  int rounds = 3;
};

Model model_of(const MoeCase& param) {
  Model model = fixture_model({}, {.combine = param.combine});
  model.desc.token_mode = param.token_mode;
  if (param.max_tokens > 0) model.desc.max_tokens = param.max_tokens;
  return model;
}

// Values and experts differ between tokens, ranks and rounds, so a row that goes astray shows.
class MoeTrial : public Trial {
 public:
  MoeTrial(const Rank& rank, const MoeCase& param) : model_(model_of(param)), moe_(rank, model_) {}

  const Plan& plan() const override { return moe_.plan(); }

  void prepare(int round) override {
    const Rank& rank = moe_.rank();
    const shunt_token_mode mode = model_.desc.token_mode;
    const int seed = round + (mode == SHUNT_TOKENS_SHARDED ? rank.index() : 0);
    const int tokens = (13 + 7 * seed) % 20 % 17;  // 13, 0, 7, 14, ...
    Batch batch = fixture_batch(model_, tokens, {0, 1});
    expected_.clear();
    for (int token = 0; token < tokens; ++token) {
      const int value = 1 << (token + seed) % 3;
      const int first = batch.ids[2 * token] = (token + seed) % 4;
      const int second = batch.ids[2 * token + 1] = token / 2 % 4;
      batch.tokens.fill_row(token, value);
      if (mode != SHUNT_TOKENS_REPLICATED_SCATTER || token >= part_start(tokens, rank.count(), rank.index())) {
        expected_.push_back(value * value * (factor_of(first) + factor_of(second)) / 2.0);
      }
    }
    call_ = std::make_unique<MoeCall>(moe_, batch);
  }

  shunt_status try_queue() const override { return moe_.try_execute(call_->args); }
  void queue_overwrite() const override { overwrite(moe_.rank(), call_->input.data(), call_->input.array().size()); }
  void check() const override {
    EXPECT_TRUE(has_rows(call_->output.read(), expected_)) << "rank " << moe_.rank().index();
  }

 private:
  // What an expert multiplies by. With replicated tokens a rank's output holds only its own experts' results.
  int factor_of(int expert) const {
    const auto first_of = [&](int rank) { return part_start(model_.desc.num_experts, moe_.rank().count(), rank); };
    const bool is_own = expert >= first_of(moe_.rank().index()) && expert < first_of(moe_.rank().index() + 1);
    return is_own || model_.desc.token_mode != SHUNT_TOKENS_REPLICATED ? expert + 1 : 0;
  }

  Model model_;
  MoeRank moe_;
  std::unique_ptr<MoeCall> call_;
  std::vector<double> expected_;
};

}  // namespace

TrialCase moe_trial(shunt_combine_mode combine, shunt_token_mode token_mode, int64_t max_tokens) {
  const std::string name = "moe, combine " + std::to_string(combine) + ", token mode " + std::to_string(token_mode);
  return trial_of<MoeTrial>(MoeCase{name, combine, token_mode, max_tokens});
}

std::vector<TrialCase> every_operation(int num_ranks) {
  Shape uneven(num_ranks);
  std::iota(uneven.begin(), uneven.end(), 0);
  std::vector<double> hops(num_ranks, 0);
  hops.front() = 256;
  hops[1] += 1;
  hops.back() += 1;
  return {
      moe_trial(),
      moe_trial(SHUNT_COMBINE_REDUCE),
      moe_trial(SHUNT_COMBINE_ORDERED, SHUNT_TOKENS_REPLICATED_SCATTER),
      trial(ScatterCase{.name = "flat with a tail", .shape = {8219}}),
      trial(ScatterCase{.name = "rounding per hop", .shape = {64}, .constants = hops, .rounds = 1}),
      trial(ScatterCase{.name = "columns in a buffer",
                        .shape = {9, 7168},
                        .dim = 1,
                        .dtype = SHUNT_DTYPE_F32,
                        .granularity = 4,
                        .where = Where::kBuffer,
                        .call_shapes = {{9, 7168}, {1, 4}},
                        .rounds = 2}),
      trial(ScatterCase{.name = "streamed", .shape = {4'500'001}, .dtype = SHUNT_DTYPE_F32, .rounds = 1}),
      trial(ScatterCase{
          .name = "along columns", .shape = {15, 128}, .dim = 0, .cluster_axis = SHUNT_CLUSTER_AXIS_0, .rounds = 1}),
      trial(ScatterCase{.name = "reduce-scatter in place", .shape = {40003}, .in_place = true, .rounds = 1}),
      trial(ScatterCase{.name = "all-reduce in place",
                        .shape = {262147},
                        .dtype = SHUNT_DTYPE_F32,
                        .call_shapes = {{262147}, {999}},
                        .is_all_reduce = true,
                        .in_place = true,
                        .rounds = 2}),
      trial(GatherCase{.name = "all-gather in place", .shape = {20001}, .in_place = true, .rounds = 1}),
      trial(GatherCase{.name = "payload as flag",
                       .shape = {1024},
                       .element_bytes = 4,
                       .words = {0x80000000, 0x80000001, 0xFFFFFFFF, 0}}),
      trial(GatherCase{.name = "uneven ring",
                       .shape = {5, 0, 999},
                       .dim = 1,
                       .lengths = uneven,
                       .topology = SHUNT_TOPOLOGY_RING,
                       .num_links = 2,
                       .rounds = 1}),
      trial(GatherCase{.name = "line into a buffer",
                       .shape = {33, 1024},
                       .dim = 1,
                       .topology = SHUNT_TOPOLOGY_LINEAR,
                       .output = Where::kBuffer,
                       .rounds = 1}),
      trial(GatherCase{.name = "rows from a buffer",
                       .shape = {33, 1024},
                       .cluster_axis = SHUNT_CLUSTER_AXIS_1,
                       .input = Where::kBuffer,
                       .output = Where::kPinned,
                       .rounds = 1}),
      trial(GatherCase{.name = "streamed ring",
                       .shape = {2'200'001},
                       .topology = SHUNT_TOPOLOGY_RING,
                       .num_buffers = 1,
                       .rounds = 1}),
      trial(FusedCase{.name = "fused", .rows = {131, 1}, .format = SHUNT_FORMAT_FP8, .rounds = 2}),
      trial(FusedCase{.name = "fused into a buffer", .rows = {40}, .where = Where::kBuffer, .rounds = 1})};
}

std::vector<TrialCase> every_kind_of_wait() {
  return {trial(ScatterCase{.name = "small reduce-scatter", .shape = {4096}}),
          trial(ScatterCase{.name = "staged reduce-scatter", .shape = {40000}}),
          trial(ScatterCase{.name = "pulled reduce-scatter", .shape = {40000}, .where = Where::kBuffer}),
          trial(GatherCase{.name = "staged all-gather", .shape = {512}, .topology = SHUNT_TOPOLOGY_RING}),
          trial(GatherCase{.name = "pushed all-gather", .shape = {20000}, .output = Where::kBuffer}),
          trial(FusedCase{.name = "fused", .rows = {12}, .n = 64, .k = 64}),
          moe_trial()};
}

void expect_finished(const Rank& rank, const Trial& trial, shunt_status status, std::string_view fragment) {
  EXPECT_STATUS(trial.plan().finish(), status, fragment);
  EXPECT_STATUS(shunt_mesh_poll(rank.mesh()), status, fragment);
  EXPECT_STATUS(trial.try_queue(), status, fragment);
  const Bytes bytes = {1, 2, 3};
  EXPECT_EQ(DeviceArray(rank, bytes).read(), bytes);
}

}  // namespace shunt::test
