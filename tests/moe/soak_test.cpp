// Eight ranks replay graphs for a long time, each in its own random order and with its own stalls.
#include <dlfcn.h>
#include <malloc.h>

#include <latch>
#include <numeric>

#include "moe/fixture.h"
#include "support/backend.h"
#include "support/compare.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

constexpr int kRanks = 8;
constexpr int kGraphs = 125;
constexpr int kExperts = 16;

// Graph g runs its own tokens, from none to eight, into its own rows of the output. The results are exact in BF16.
class Player {
 public:
  Player(const MoeRank& moe, const Model& model) : random_(moe.rank().index()), order_(kGraphs) {
    std::vector<int64_t> starts{0};
    while (starts.size() <= kGraphs) starts.push_back(starts.back() + random_.below(9));
    Batch batch = fixture_batch(model, starts.back(), {0});
    Table expected = batch.tokens;
    for (int64_t token = 0; token < starts.back(); ++token) {
      const double value = 1 << random_.below(3);
      batch.ids[2 * token] = static_cast<int32_t>(random_.below(kExperts));
      batch.ids[2 * token + 1] = static_cast<int32_t>(random_.below(kExperts + 1) - 1);
      batch.tokens.fill_row(token, value);
      expected.fill_row(token, value * value * (batch.ids[2 * token] + batch.ids[2 * token + 1] + 2) / 2);
    }
    expected_ = to_bytes(expected, SHUNT_DTYPE_BF16);
    call_ = std::make_unique<MoeCall>(moe, batch);
    const MoeCall& call = *call_;
    for (int graph = 0; graph < kGraphs; ++graph) {
      shunt_moe_args args = call.args;
      args.num_tokens = starts[graph + 1] - starts[graph];
      args.input = call.input.array().data<uint16_t>() + starts[graph] * model.desc.hidden;
      args.output = call.output.array().data<uint16_t>() + starts[graph] * model.desc.hidden;
      args.ids += 2 * starts[graph];
      graphs_.push_back(moe.rank().capture([&] { REQUIRE_OK(moe.try_execute(args)); }));
    }
    got_ = DeviceArray(moe.rank(), expected_.size(), SHUNT_MEMORY_PINNED_HOST);
    std::iota(order_.begin(), order_.end(), 0);
  }

  // A CPU stream allocates for its longest backlog. This makes one longer than any round's, whatever the timing.
  void fill_backlog() const {
    const Rank& rank = call_->moe.rank();
    std::latch queued(1);
    const auto wait = [](void* latch) { static_cast<std::latch*>(latch)->wait(); };
    REQUIRE_OK(shunt_stream_call_host(rank.context(), wait, &queued, rank.stream()));
    for (int task = 0; task < 2 * kGraphs + 2; ++task) rank.delay(0);
    queued.count_down();
    rank.synchronize();
  }

  // Replays each graph once, and checks them all.
  testing::AssertionResult play_round() {
    const Rank& rank = call_->moe.rank();
    const DeviceArray& output = call_->output.array();
    for (int at = 1; at < kGraphs; ++at) std::swap(order_[at], order_[random_.below(at + 1)]);
    REQUIRE_OK(shunt_memory_fill(rank.context(), output.data(), kDirty, output.size(), rank.stream()));
    for (const int graph : order_) {
      if (random_.below(kRanks * kGraphs) == 0) rank.delay(random_.below(500));
      rank.launch(graphs_[graph]);
    }
    rank.copy(got_.data(), output.data(), output.size());
    REQUIRE_OK(call_->moe.plan().finish());
    return is_equal(Bytes(got_.data(), got_.data() + got_.size()), expected_, call_->moe.desc().hidden * 2);
  }

 private:
  Random random_;
  std::vector<int> order_;
  std::unique_ptr<MoeCall> call_;
  std::vector<Graph> graphs_;
  Bytes expected_;
  DeviceArray got_;
};

int64_t heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

// From the driver, which the library has loaded, and whose context it has left current.
int64_t used_gpu_bytes() {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  const auto get_info = reinterpret_cast<int (*)(size_t*, size_t*)>(dlsym(driver, "cuMemGetInfo_v2"));
  size_t free = 0;
  size_t total = 0;
  EXPECT_TRUE(get_info != nullptr && get_info(&free, &total) == 0);
  return static_cast<int64_t>(total - free);
}

struct SoakCase {
  std::string name;
  shunt_combine_mode combine;
  int cuda_replays;
};

EXEMPT_SUITE(Soak, kEverySanitizer);  // too long, and it measures the memory in use

BACKEND_CASES(Soak, EveryReplayIsRight,
              (std::vector<SoakCase>{{"fp8_ordered", SHUNT_COMBINE_ORDERED, 100'000},
                                     {"fp8_reduce", SHUNT_COMBINE_REDUCE, 10'000}})) {
  const bool on_cuda = backend == SHUNT_BACKEND_CUDA;
  const int rounds = on_cuda ? param.cuda_replays / kGraphs : 4;
  const Model model = fixture_model({.max_tokens = 8, .num_experts = kExperts}, {.combine = param.combine});
  const Layer layer(backend, kRanks, model);
  std::deque<Player> players;
  for (int rank = 0; rank < kRanks; ++rank) players.emplace_back(layer[rank], model);

  const auto play = [&](int first_round, int end_round) {
    on_threads(kRanks, [&](int rank) {
      for (int round = first_round; round < end_round; ++round) {
        ASSERT_TRUE(players[rank].play_round()) << "rank " << rank << ", round " << round;
      }
    });
  };
  if (!on_cuda) {
    for (const Player& player : players) player.fill_backlog();
  }
  play(0, rounds / 4);
  ASSERT_FALSE(testing::Test::HasFailure());
  const int64_t heap_before = heap_bytes();
  const int64_t gpu_before = on_cuda ? used_gpu_bytes() : 0;
  play(rounds / 4, rounds);
  // The margins leave room for the driver's pools. Leaking 32 bytes a launch would add 19 MB in the longest run.
  EXPECT_LT(heap_bytes() - heap_before, on_cuda ? 4 << 20 : 64 << 10);
  EXPECT_LE(on_cuda ? used_gpu_bytes() - gpu_before : 0, 2 << 20);
}

}  // namespace
}  // namespace shunt::test
