// Making meshes and connecting them, with all ranks in one process.
#include <algorithm>
#include <barrier>
#include <cstring>
#include <deque>
#include <limits>

#include "collectives/fused_trial.h"
#include "collectives/gather_trial.h"
#include "collectives/scatter_trial.h"
#include "mesh/workloads.h"
#include "support/backend.h"
#include "support/exemptions.h"
#include "transport/connect/ticket.h"

namespace shunt::test {
namespace {

using Buffer = Handle<shunt_buffer, shunt_buffer_destroy>;
const RankOptions kPeer{.transport = SHUNT_TRANSPORT_PEER};

template <class Group>
Bytes tickets_of(const Group& ranks) {
  Bytes tickets;
  for (const Rank& rank : ranks) {
    tickets.resize(tickets.size() + SHUNT_TICKET_BYTES);
    REQUIRE_OK(shunt_mesh_export(rank.mesh(), &tickets[tickets.size() - SHUNT_TICKET_BYTES]));
  }
  return tickets;
}

shunt_status connect(const Rank& rank, const Bytes& tickets) {
  return shunt_mesh_connect(rank.mesh(), tickets.data(), tickets.size());
}

template <class Group>
void expect_mismatch(const Group& ranks, std::string_view fragment) {
  const Bytes tickets = tickets_of(ranks);
  for (const Rank& rank : ranks) EXPECT_STATUS(connect(rank, tickets), SHUNT_ERROR_MISMATCH, fragment);
}

Buffer make_buffer(const Rank& rank, size_t bytes) {
  shunt_buffer* buffer = nullptr;
  REQUIRE_OK(shunt_buffer_create(rank.mesh(), bytes, &buffer));
  return Buffer(buffer);
}

BACKEND_TEST(MeshRanks, FillsInItsDefaultsAndTheTransport) {
  const Rank alone(backend);
  auto desc = sized<shunt_mesh_desc>({.rank = 5, .num_ranks = 6});
  shunt_mesh* made = nullptr;
  REQUIRE_OK(shunt_mesh_create(alone.context(), &desc, &made));
  const Mesh mesh(made);
  REQUIRE_OK(shunt_mesh_get_desc(made, &desc));
  EXPECT_EQ((Shape{desc.timeout_ms, desc.rank, desc.columns, desc.transport}),
            (Shape{60000, 5, 6, SHUNT_TRANSPORT_AUTO}));

  const Ranks ranks(backend, 2);
  ranks.connect();
  REQUIRE_OK(shunt_mesh_get_desc(ranks[1].mesh(), &desc));
  EXPECT_EQ(desc.transport, SHUNT_TRANSPORT_PEER);
}

BACKEND_TEST(MeshRanks, SaysHowItReachesEachPeer) {
  const Ranks ranks(backend, 3);
  auto peer = sized<shunt_peer_info>();
  EXPECT_INVALID(shunt_mesh_get_peer(ranks[1].mesh(), 0, &peer), "has not connected");
  ranks.connect();
  const Rank alone(backend, 0, 1, {.mesh_for_one = true});
  for (const auto& [mesh, rank] :
       {std::pair{ranks[1].mesh(), 0}, {ranks[1].mesh(), 1}, {ranks[1].mesh(), 2}, {alone.mesh(), 0}}) {
    peer = sized<shunt_peer_info>();
    REQUIRE_OK(shunt_mesh_get_peer(mesh, rank, &peer));
    EXPECT_EQ(peer.transport, SHUNT_TRANSPORT_PEER);
    EXPECT_STREQ(peer.fallback_reason, "");
  }
  for (const int rank : {-1, 3}) EXPECT_INVALID(shunt_mesh_get_peer(ranks[1].mesh(), rank, &peer), "rank is");
  EXPECT_INVALID(shunt_mesh_get_peer(ranks[1].mesh(), 0, nullptr), "info");
  EXPECT_INVALID(shunt_mesh_get_peer(nullptr, 0, &peer), "mesh");
}

BACKEND_TEST(MeshRanks, OfOneRank) { run_trials(Ranks(backend, 1, {.mesh_for_one = true}), every_kind_of_wait()); }

EXEMPT_TEST(MeshRanks, OneThreadDrivesAll, kThreadSanitizer);  // too large
BACKEND_TEST(MeshRanks, OneThreadDrivesAll) { run_trials(Ranks(backend, 4, {.columns = 2}), every_operation(4)); }

// An all-gather among threads which, like MPI's, waits for ever.
class Gatherer {
 public:
  explicit Gatherer(int count) : barrier_(count), tickets_(size_t{SHUNT_TICKET_BYTES} * count) {}

  shunt_status connect(const Rank& rank) {
    using Seat = std::pair<Gatherer*, size_t>;
    const auto gather = [](void* user_data, const void* mine, void* all, size_t bytes) {
      const auto [shared, index] = *static_cast<Seat*>(user_data);
      std::memcpy(&shared->tickets_[index * bytes], mine, bytes);
      shared->barrier_.arrive_and_wait();
      std::memcpy(all, shared->tickets_.data(), shared->tickets_.size());
      shared->barrier_.arrive_and_wait();
      return 0;
    };
    Seat seat(this, rank.index());
    return shunt_mesh_connect_with(rank.mesh(), gather, &seat);
  }

 private:
  std::barrier<> barrier_;
  Bytes tickets_;
};

BACKEND_TEST(MeshRanks, AFinishedRankLeavesNoPeerInTheAllGather) {
  const Ranks ranks(backend, 3);
  Gatherer gatherer(3);
  REQUIRE_OK(shunt_mesh_abort(ranks[1].mesh()));
  on_threads(3, [&](int index) {
    EXPECT_STATUS(gatherer.connect(ranks[index]), index == 1 ? SHUNT_ERROR_ABORTED : SHUNT_ERROR_MISMATCH,
                  index == 1 ? "aborted" : "rank 1");
  });
}

// A rank that has connected runs at once, while the others are still connecting.
BACKEND_TEST(MeshRanks, EachThreadDrivesItsOwn) {
  constexpr int kRanks = 8;
  Gatherer gatherer(kRanks);
  const Ranks ranks(backend, kRanks);
  for (const TrialCase& param : every_kind_of_wait()) {
    std::vector<std::unique_ptr<Trial>> trials;
    for (const Rank& rank : ranks) trials.emplace_back(param.make(rank))->prepare(0);
    on_threads(kRanks, [&](int index) {
      REQUIRE_OK(gatherer.connect(ranks[index]));
      for (int call = 0; call < 3; ++call) trials[index]->queue();
      EXPECT_OK(trials[index]->plan().finish()) << param.name;
    });
    for (const auto& trial : trials) trial->check();
  }
}

BACKEND_TEST(MeshRanks, ConnectsTheMostPlansAtOnceAndThenMore) {
  const Ranks ranks(backend, 2);
  const TrialCase largest = moe_trial(SHUNT_COMBINE_ORDERED, SHUNT_TOKENS_REPLICATED_SCATTER);
  std::vector<std::unique_ptr<Trial>> trials;
  for (int plan = 0; plan < SHUNT_MAX_UNCONNECTED; ++plan) {
    for (const Rank& rank : ranks) trials.push_back(largest.make(rank));
  }
  trials.back()->prepare(0);
  EXPECT_INVALID(trials.back()->try_queue(), "connect");
  ranks.connect();
  run_trials(ranks, {largest});

  std::vector<Buffer> buffers;
  shunt_buffer* buffer = nullptr;
  shunt_status status = SHUNT_OK;
  while (buffers.size() < 1000 && (status = shunt_buffer_create(ranks[0].mesh(), 16, &buffer)) == SHUNT_OK)
    buffers.emplace_back(buffer);
  EXPECT_INVALID(status, "SHUNT_MAX_UNCONNECTED");
  EXPECT_GE(buffers.size(), SHUNT_MAX_UNCONNECTED);
}

BACKEND_TEST(MeshRanks, EveryRankNamesTheSettingThatDiffers) {
  const Ranks ranks(backend, 3, kPeer);
  const auto differ = [&](const auto& usual, const auto& last, std::string_view fragment) {
    const std::unique_ptr<Trial> trials[] = {trial(usual).make(ranks[0]), trial(usual).make(ranks[1]),
                                             trial(last).make(ranks[2])};
    expect_mismatch(ranks, fragment);
  };
  const ScatterCase scatter{.shape = {8, 128}, .dim = 0};
  differ(scatter, ScatterCase{.shape = {16, 128}, .dim = 0}, "shape[0] is 8 on rank 0 and 16 on rank 2");
  differ(scatter, ScatterCase{.shape = {8, 128}, .dim = -1}, "dim is 0 on rank 0 and 1 on rank 2");
  differ(scatter, ScatterCase{.shape = {8, 128}, .dim = 0, .dtype = SHUNT_DTYPE_F16},
         "dtype is SHUNT_DTYPE_BF16 on rank 0 and SHUNT_DTYPE_F16 on rank 2");
  differ(scatter, ScatterCase{.shape = {8, 128}, .dim = 0, .cluster_axis = SHUNT_CLUSTER_AXIS_0},
         "cluster_axis is SHUNT_CLUSTER_AXIS_NONE on rank 0 and SHUNT_CLUSTER_AXIS_0 on rank 2");
  const GatherCase gather{.shape = {4, 8}, .lengths = {4, 2, 3}};
  differ(scatter, gather, "reduce_scatter on rank 0 and all_gather on rank 2");
  differ(gather, GatherCase{.shape = {4, 8}, .lengths = {4, 3, 2}}, "shard_lengths");
  differ(gather, GatherCase{.shape = {4, 8}, .lengths = {4, 2, 3}, .num_links = 2}, "num_links is 1 on rank 0 and 2");
  differ(gather, GatherCase{.shape = {4, 8}, .lengths = {4, 2, 3}, .strides = {9, 1}}, "strides[0]");
  differ(FusedCase{.rows = {8}, .n = 128}, FusedCase{.rows = {8}, .n = 256}, "n is 128 on rank 0 and 256 on rank 2");
  {
    const Buffer first = make_buffer(ranks[0], 100);
    const Buffer second = make_buffer(ranks[1], 100);
    expect_mismatch(ranks, "rank 0 has a new buffer that rank 2 lacks");
    const Buffer third = make_buffer(ranks[2], 101);
    expect_mismatch(ranks, "bytes is 100 on rank 0 and 101 on rank 2");
  }
  run_trials(ranks, {trial(scatter)});
}

BACKEND_TEST(MeshRanks, GroupsMayHaveShapesOfTheirOwn) {
  const Ranks ranks(backend, 4, {.columns = 2});
  const auto by_row = [](const Rank& rank) {
    return trial(GatherCase{.shape = {100 + rank.index() / 2 * 9000}, .cluster_axis = SHUNT_CLUSTER_AXIS_1}).make(rank);
  };
  run_trials(ranks, {{"by row", by_row}});
}

BACKEND_TEST(MeshRanks, MeshesMustAgree) {
  std::deque<Rank> ranks;
  ranks.emplace_back(backend, 0, 2, kPeer);
  ranks.emplace_back(backend, 1, 3, kPeer);
  expect_mismatch(ranks, "num_ranks is 2 on rank 0 and 3 on rank 1");
  ranks.pop_back();
  ranks.emplace_back(backend, 1, 2, RankOptions{.columns = 1, .transport = SHUNT_TRANSPORT_PEER});
  expect_mismatch(ranks, "columns is 2 on rank 0 and 1 on rank 1");
  ranks.pop_back();
  ranks.emplace_back(backend, 1, 2);
  expect_mismatch(ranks, "transport is SHUNT_TRANSPORT_PEER on rank 0 and SHUNT_TRANSPORT_AUTO on rank 1");
  if (backend == SHUNT_BACKEND_CPU) return;
  ranks.pop_back();
  ranks.emplace_back(SHUNT_BACKEND_CPU, 1, 2, kPeer);
  expect_mismatch(ranks, "backend is SHUNT_BACKEND_CUDA on rank 0 and SHUNT_BACKEND_CPU on rank 1");
}

CUDA_TEST(MeshRanks, RefusesTooManyRanksOnOneGpu) {
  EXPECT_STATUS(Ranks(backend, SHUNT_MAX_RANKS_PER_GPU + 1, {.on_one_gpu = true}).try_connect(),
                SHUNT_ERROR_UNSUPPORTED, "SHUNT_MAX_RANKS_PER_GPU");
}

BACKEND_TEST(MeshArguments, Tickets) {
  const Ranks ranks(backend, 2, kPeer);
  const Bytes good = tickets_of(ranks);
  EXPECT_INVALID(connect(ranks[0], Bytes(good.size())), "tickets[0]");
  for (const size_t bytes : {size_t{0}, good.size() / 2, good.size() - 1, std::numeric_limits<size_t>::max()}) {
    EXPECT_INVALID(shunt_mesh_connect(ranks[0].mesh(), good.data(), bytes), "bytes");
  }
  for (size_t byte = 20; byte < sizeof(Ticket); byte += 499) {
    Bytes damaged = good;
    damaged[SHUNT_TICKET_BYTES + byte] ^= 1;
    EXPECT_INVALID(connect(ranks[0], damaged), "tickets[1] is damaged");
  }
  Bytes swapped = good;
  std::rotate(swapped.begin(), swapped.begin() + SHUNT_TICKET_BYTES, swapped.end());
  EXPECT_INVALID(connect(ranks[0], swapped), "rank order");
  EXPECT_INVALID(connect(ranks[0], tickets_of(Ranks(backend, 2, kPeer))), "this mesh");
  {
    const Buffer kept = make_buffer(ranks[0], 16);
    Buffer destroyed = make_buffer(ranks[1], 16);
    const Bytes tickets = tickets_of(ranks);
    destroyed.reset();
    for (const Rank& rank : ranks) EXPECT_INVALID(connect(rank, tickets), "destroyed");
  }

  Bytes unaligned = good;
  unaligned.insert(unaligned.begin(), 0);
  for (const Rank& rank : ranks) EXPECT_OK(shunt_mesh_connect(rank.mesh(), &unaligned[1], good.size()));
  EXPECT_INVALID(connect(ranks[0], good), "since it last connected");
}

BACKEND_TEST(MeshArguments, EntryPoints) {
  const Ranks ranks(backend, 2, kPeer);
  shunt_mesh* mesh = ranks[0].mesh();
  shunt_mesh* made = nullptr;
  const auto create = [&](shunt_mesh_desc desc) {
    desc = sized(desc);
    return shunt_mesh_create(ranks[0].context(), &desc, &made);
  };
  for (const int count : {0, -1, SHUNT_MAX_RANKS + 1}) EXPECT_INVALID(create({.num_ranks = count}), "num_ranks");
  for (const int rank : {-1, 4}) EXPECT_INVALID(create({.rank = rank, .num_ranks = 4}), "rank is");
  for (const int columns : {-1, 3, 8}) EXPECT_INVALID(create({.num_ranks = 4, .columns = columns}), "columns");
  for (const int64_t timeout : {int64_t{-1}, std::numeric_limits<int64_t>::max()}) {
    EXPECT_INVALID(create({.timeout_ms = timeout, .num_ranks = 4}), "timeout_ms");
  }
  EXPECT_INVALID(create({.num_ranks = 4, .transport = 3}), "transport");
  auto desc = sized<shunt_mesh_desc>({.num_ranks = 1});
  EXPECT_INVALID(shunt_mesh_create(nullptr, &desc, &made), "context");
  EXPECT_INVALID(shunt_mesh_create(ranks[0].context(), nullptr, &made), "desc");
  EXPECT_INVALID(shunt_mesh_create(ranks[0].context(), &desc, nullptr), "mesh");
  EXPECT_EQ(made, nullptr);

  Bytes ticket(SHUNT_TICKET_BYTES);
  const auto failing = [](void*, const void*, void*, size_t) { return 42; };
  EXPECT_INVALID(shunt_mesh_export(nullptr, ticket.data()), "mesh");
  EXPECT_INVALID(shunt_mesh_export(mesh, nullptr), "ticket");
  EXPECT_INVALID(shunt_mesh_connect(nullptr, ticket.data(), ticket.size()), "mesh");
  EXPECT_INVALID(shunt_mesh_connect(mesh, nullptr, 2 * ticket.size()), "tickets");
  EXPECT_INVALID(shunt_mesh_connect_with(nullptr, failing, nullptr), "mesh");
  EXPECT_INVALID(shunt_mesh_connect_with(mesh, nullptr, nullptr), "all_gather");
  EXPECT_STATUS(shunt_mesh_connect_with(mesh, failing, nullptr), SHUNT_ERROR_BACKEND, "returned 42");
  EXPECT_INVALID(shunt_mesh_connect_nccl(nullptr, ticket.data()), "mesh");
  EXPECT_INVALID(shunt_mesh_connect_nccl(mesh, nullptr), "nccl_comm");
  EXPECT_INVALID(shunt_mesh_get_desc(nullptr, &desc), "mesh");
  EXPECT_INVALID(shunt_mesh_get_desc(mesh, nullptr), "desc");
  EXPECT_INVALID(shunt_mesh_poll(nullptr), "mesh");
  EXPECT_INVALID(shunt_mesh_abort(nullptr), "mesh");
  shunt_mesh_destroy(nullptr);

  shunt_mesh* twice[] = {mesh, mesh};
  shunt_mesh* holed[] = {mesh, nullptr};
  EXPECT_INVALID(shunt_mesh_connect_local(nullptr, 2), "meshes");
  for (const int count : {0, -1, 1, SHUNT_MAX_RANKS + 1})
    EXPECT_INVALID(shunt_mesh_connect_local(twice, count), "num_ranks");
  EXPECT_INVALID(shunt_mesh_connect_local(twice, 2), "rank order");
  EXPECT_INVALID(shunt_mesh_connect_local(holed, 2), "meshes[1]");

  shunt_buffer* buffer = nullptr;
  void* pointer = nullptr;
  EXPECT_INVALID(shunt_buffer_create(nullptr, 16, &buffer), "mesh");
  EXPECT_INVALID(shunt_buffer_create(mesh, 16, nullptr), "buffer");
  for (const size_t bytes : {size_t{1} << 47, std::numeric_limits<size_t>::max()}) {
    EXPECT_STATUS(shunt_buffer_create(mesh, bytes, &buffer), SHUNT_ERROR_OUT_OF_MEMORY, "bytes");
  }
  EXPECT_INVALID(shunt_buffer_get_pointer(nullptr, &pointer), "buffer");
  EXPECT_INVALID(shunt_buffer_get_pointer(make_buffer(ranks[0], 0).get(), nullptr), "pointer");
  shunt_buffer_destroy(nullptr);

  run_trials(ranks, {trial(ScatterCase{.shape = {64}})});
}

TEST(MeshArguments, NcclNeedsCuda) {
  const Rank rank(SHUNT_BACKEND_CPU, 0, 2);
  const auto desc = sized<shunt_mesh_desc>({.num_ranks = 2, .transport = SHUNT_TRANSPORT_NCCL});
  shunt_mesh* mesh = nullptr;
  int comm = 0;
  EXPECT_STATUS(shunt_mesh_create(rank.context(), &desc, &mesh), SHUNT_ERROR_UNSUPPORTED, "CUDA");
  EXPECT_STATUS(shunt_mesh_connect_nccl(rank.mesh(), &comm), SHUNT_ERROR_UNSUPPORTED, "CUDA");
}

TEST(MeshArguments, HostMemoryIsCommittedOnlyWhenTouched) {
  constexpr size_t kBytes = size_t{64} << 30;
  const Rank rank(SHUNT_BACKEND_CPU, 0, 2);
  const Buffer buffer = make_buffer(rank, kBytes);
  void* pointer = nullptr;
  REQUIRE_OK(shunt_buffer_get_pointer(buffer.get(), &pointer));
  auto* last = static_cast<volatile uint8_t*>(pointer) + kBytes - 1;
  *last = 7;
  EXPECT_EQ(*last, 7);
}

}  // namespace
}  // namespace shunt::test
