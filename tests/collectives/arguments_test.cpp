// Bad arguments to the collectives. Each refusal names the argument, and leaves the plan usable.
#include <limits>

#include "collectives/fused_trial.h"
#include "collectives/gather_trial.h"
#include "collectives/scatter_trial.h"
#include "support/backend.h"

namespace shunt::test {
namespace {

constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();
constexpr int64_t kShape[] = {6, 16};
constexpr int64_t kNegativeShape[] = {6, -1};
constexpr int64_t kHugeShape[] = {int64_t{1} << 40, int64_t{1} << 40};

// Tries a description on both the size query and the planner.
template <class Desc>
class Describer {
 public:
  using Query = shunt_status (*)(const Desc*, const shunt_mesh_desc*, shunt_sizes*);
  using Make = shunt_status (*)(shunt_context*, shunt_mesh*, const Desc*, shunt_plan**);

  Describer(const Rank& rank, Query query, Make make, const Desc& good)
      : rank_(rank), query_(query), make_(make), good_(sized(good)) {
    REQUIRE_OK(shunt_mesh_get_desc(rank.mesh(), &mesh_));
  }

  template <class Field, class Value>
  void refuses(Field Desc::* field, Value value, std::string_view fragment) const {
    Desc desc = good_;
    desc.*field = value;
    auto sizes = sized<shunt_sizes>();
    shunt_plan* plan = nullptr;
    EXPECT_INVALID(query_(&desc, &mesh_, &sizes), fragment);
    EXPECT_INVALID(make_(rank_.context(), rank_.mesh(), &desc, &plan), fragment);
    EXPECT_EQ(plan, nullptr);
  }

  void check_common() const {
    auto sizes = sized<shunt_sizes>();
    shunt_plan* plan = nullptr;
    const auto bad_mesh = sized<shunt_mesh_desc>({.rank = 2, .num_ranks = 2});
    EXPECT_INVALID(query_(nullptr, &mesh_, &sizes), "desc");
    EXPECT_INVALID(query_(&good_, &bad_mesh, &sizes), "rank");
    EXPECT_INVALID(query_(&good_, &mesh_, nullptr), "sizes");
    EXPECT_INVALID(make_(nullptr, rank_.mesh(), &good_, &plan), "context");
    EXPECT_INVALID(make_(rank_.context(), rank_.mesh(), nullptr, &plan), "desc");
    EXPECT_INVALID(make_(rank_.context(), rank_.mesh(), &good_, nullptr), "plan");
    EXPECT_INVALID(make_(Rank(rank_.backend()).context(), rank_.mesh(), &good_, &plan), "another context");
    refuses(&Desc::struct_size, size_t{0}, "struct_size");
    refuses(&Desc::cluster_axis, 3, "cluster_axis");

    EXPECT_OK(query_(&good_, &mesh_, &sizes));
    EXPECT_EQ(Plan(rank_, make_, good_).sizes().peer_bytes, sizes.peer_bytes);
  }

 private:
  const Rank& rank_;
  Query query_;
  Make make_;
  Desc good_;
  shunt_mesh_desc mesh_ = sized<shunt_mesh_desc>();
};

BACKEND_TEST(CollectiveArguments, ReduceScatterDescription) {
  using Desc = shunt_reduce_scatter_desc;
  const Rank rank(backend, 0, 2);
  const Describer<Desc> desc(rank, shunt_reduce_scatter_query_sizes, shunt_reduce_scatter_plan,
                             {.shape = kShape, .num_dims = 2, .has_dim = 1, .dim = 1});
  desc.check_common();
  desc.refuses(&Desc::shape, nullptr, "shape");
  desc.refuses(&Desc::shape, kNegativeShape, "shape[1] is -1");
  desc.refuses(&Desc::shape, kHugeShape, "shape");
  for (const int value : {0, -1, SHUNT_MAX_DIMS + 1}) desc.refuses(&Desc::num_dims, value, "num_dims");
  for (const int value : {2, -3}) desc.refuses(&Desc::dim, value, "dim");
  for (const int64_t value : {int64_t{-1}, int64_t{5}, kHuge}) desc.refuses(&Desc::granularity, value, "granularity");
  desc.refuses(&Desc::has_dim, 0, "has_dim");
  desc.refuses(&Desc::dtype, 3, "dtype");
  desc.refuses(&Desc::reserved, 1, "reserved");
}

BACKEND_TEST(CollectiveArguments, AllGatherDescription) {
  using Desc = shunt_all_gather_desc;
  const Rank rank(backend, 0, 2);
  const Describer<Desc> desc(rank, shunt_all_gather_query_sizes, shunt_all_gather_plan,
                             {.shape = kShape, .num_dims = 2, .element_bytes = 2});
  desc.check_common();
  desc.refuses(&Desc::shape, nullptr, "shape");
  desc.refuses(&Desc::shape, kNegativeShape, "shape[1] is -1");
  desc.refuses(&Desc::shape, kHugeShape, "shape");
  for (const int value : {0, SHUNT_MAX_DIMS + 1}) desc.refuses(&Desc::num_dims, value, "num_dims");
  for (const int value : {2, -3}) desc.refuses(&Desc::dim, value, "dim");
  for (const int value : {-1, 1 << 30}) {
    desc.refuses(&Desc::element_bytes, value, "element_bytes");
    desc.refuses(&Desc::topology, value, "topology");
    desc.refuses(&Desc::num_links, value, "num_links");
    desc.refuses(&Desc::num_workers, value, "num_workers");
    desc.refuses(&Desc::num_buffers_per_channel, value, "num_buffers_per_channel");
  }
  desc.refuses(&Desc::element_bytes, 0, "element_bytes");
  for (const Shape& lengths : {Shape{5, 6}, Shape{6, -1}, Shape{6, kHuge}, Shape{6, int64_t{1} << 46}}) {
    desc.refuses(&Desc::shard_lengths, lengths.data(), "shard_lengths");
  }
  for (const Shape& strides :
       {Shape{15, 1}, Shape{1, 11}, Shape{-16, 1}, Shape{kHuge, 1}, Shape{int64_t{1} << 45, 1}}) {
    const auto config = sized<shunt_memory_config>({.strides = strides.data()});
    desc.refuses(&Desc::memory_config, &config, "strides");
  }
  const auto unknown = sized<shunt_memory_config>({.memory = 2});
  desc.refuses(&Desc::memory_config, &unknown, "memory");
}

BACKEND_TEST(CollectiveArguments, GemmReduceScatterDescription) {
  using Desc = shunt_gemm_reduce_scatter_desc;
  const Rank rank(backend, 0, 2);
  const Describer<Desc> desc(rank, shunt_gemm_reduce_scatter_query_sizes, shunt_gemm_reduce_scatter_plan,
                             {.max_rows = 8, .n = 16, .k = 16});
  desc.check_common();
  for (const int64_t value : {int64_t{-8}, kHuge}) desc.refuses(&Desc::max_rows, value, "max_rows");
  for (const int64_t value : {int64_t{-8}, int64_t{12}, kHuge}) {
    desc.refuses(&Desc::n, value, "n is");
    desc.refuses(&Desc::k, value, "k is");
  }
  desc.refuses(&Desc::format, -1, "format");
  desc.refuses(&Desc::c_dtype, -1, "c_dtype");
  const auto split = sized<shunt_gemm_config>({.split_k = 2});
  desc.refuses(&Desc::config, &split, "split_k");
}

BACKEND_TEST(CollectiveArguments, Executions) {
  const Rank rank(backend);
  ScatterTrial scatter(rank, {.shape = {6, 16}, .dim = 1, .granularity = 8});
  GatherTrial gather(rank, {.shape = {6, 16}});
  FusedTrial fused(rank, {.rows = {6}, .n = 16, .k = 16});
  uint8_t* input = scatter.input().data();
  uint8_t* output = scatter.output().data();

  const auto reduce = [&](shunt_reduce_scatter_args args) {
    args = sized(args);
    return shunt_reduce_scatter_execute(scatter.plan().get(), &args, rank.stream());
  };
  EXPECT_INVALID(reduce({.output = output}), "input");
  EXPECT_INVALID(reduce({.input = input}), "output");
  EXPECT_INVALID(reduce({.input = input + 1, .output = output}), "aligned");
  EXPECT_INVALID(reduce({.input = input, .output = input + 16}), "overlaps");
  for (const Shape& shape : {Shape{7, 16}, Shape{6, -8}, Shape{6, 12}}) {
    EXPECT_INVALID(reduce({.input = input, .output = output, .shape = shape.data()}), "args.shape[");
  }

  const auto concatenate = [&](shunt_all_gather_args args) {
    args = sized(args);
    return shunt_all_gather_execute(gather.plan().get(), &args, rank.stream());
  };
  EXPECT_INVALID(concatenate({.output = output}), "input");
  EXPECT_INVALID(concatenate({.input = input}), "output");
  EXPECT_INVALID(concatenate({.input = input, .output = input + 16}), "overlaps");
  for (const int64_t length : {7, -1}) {
    EXPECT_INVALID(concatenate({.input = input, .output = output, .shard_lengths = &length}), "shard_lengths[0]");
  }

  const auto a = sized<shunt_rows>({.data = input});
  const auto b = sized<shunt_weights>({.data = input});
  const auto multiply = [&](shunt_gemm_reduce_scatter_args args) {
    args = sized(args);
    return shunt_gemm_reduce_scatter_execute(fused.plan().get(), &args, rank.stream());
  };
  for (const int64_t rows : {7, -1})
    EXPECT_INVALID(multiply({.num_rows = rows, .a = &a, .b = &b, .output = output}), "num_rows");
  EXPECT_INVALID(multiply({.num_rows = 6, .b = &b, .output = output}), "a is null");
  EXPECT_INVALID(multiply({.num_rows = 6, .a = &a, .output = output}), "b is null");
  EXPECT_INVALID(multiply({.num_rows = 6, .a = &a, .b = &b}), "output");
  EXPECT_INVALID(multiply({.num_rows = 6, .a = &a, .b = &b, .output = output + 2}), "aligned");
  EXPECT_INVALID(multiply({.num_rows = 6, .a = &a, .b = &b, .output = input}), "overlaps");

  auto schedule = sized<shunt_all_gather_schedule>();
  EXPECT_INVALID(shunt_all_gather_get_schedule(scatter.plan().get(), &schedule), "shunt_all_gather_plan");
  EXPECT_INVALID(shunt_all_gather_get_schedule(gather.plan().get(), nullptr), "schedule");
  EXPECT_INVALID(shunt_reduce_scatter_execute(scatter.plan().get(), nullptr, rank.stream()), "args");
  EXPECT_INVALID(shunt_all_gather_execute(gather.plan().get(), nullptr, rank.stream()), "args");
  EXPECT_INVALID(shunt_gemm_reduce_scatter_execute(fused.plan().get(), nullptr, rank.stream()), "args");

  for (Trial* trial : std::initializer_list<Trial*>{&scatter, &gather, &fused}) {
    trial->prepare(0);
    trial->queue();
    EXPECT_OK(trial->plan().finish());
    trial->check();
  }
}

CUDA_TEST(CollectiveArguments, OutputMustBeWhereTheMemoryConfigSays) {
  const Rank rank(backend);
  const GatherTrial gather(rank, {.shape = {64}, .output = Where::kPinned});
  const DeviceArray on_device(rank, 128);
  Bytes pageable(128);
  for (void* output : {static_cast<void*>(on_device.data()), static_cast<void*>(pageable.data())}) {
    const auto args = sized<shunt_all_gather_args>({.input = gather.input().data(), .output = output});
    EXPECT_INVALID(shunt_all_gather_execute(gather.plan().get(), &args, rank.stream()), "pinned host");
  }
}

}  // namespace
}  // namespace shunt::test
