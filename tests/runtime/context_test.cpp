// Versions, errors, contexts and memory.
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <set>
#include <string>
#include <thread>

#include "arguments/probe.h"
#include "support/allocations.h"
#include "support/backend.h"
#include "support/device_array.h"
#include "support/exemptions.h"

namespace shunt::test {
namespace {

shunt_context_info info_of(const shunt_context* context) {
  auto info = sized<shunt_context_info>();
  REQUIRE_OK(shunt_context_get_info(context, &info));
  return info;
}

Context make_context(const shunt_context_desc* desc) {
  shunt_context* context = nullptr;
  REQUIRE_OK(shunt_context_create(desc, &context));
  return Context(context);
}

shunt_status create_and_destroy(const shunt_context_desc* desc) {
  shunt_context* context = nullptr;
  const shunt_status status = shunt_context_create(desc, &context);
  EXPECT_EQ(context != nullptr, status == SHUNT_OK);
  shunt_context_destroy(context);
  return status;
}

TEST(Library, HasTheHeadersVersion) { EXPECT_EQ(shunt_version(), SHUNT_VERSION); }

TEST(Library, NamesEveryStatus) {
  std::set<std::string> names;
  for (shunt_status status = SHUNT_OK; status <= SHUNT_ERROR_INTERNAL; ++status) {
    EXPECT_TRUE(names.emplace(shunt_status_name(status)).first->starts_with("SHUNT_"));
  }
  EXPECT_EQ(names.size(), SHUNT_ERROR_INTERNAL + 1);
  EXPECT_STREQ(shunt_status_name(-1), "unknown status");
}

TEST(Library, KeepsErrorsWithTheirThread) {
  EXPECT_INVALID(shunt_device_count(nullptr), "count");
  std::thread([] {
    EXPECT_STREQ(shunt_last_error(), "");
    EXPECT_INVALID(shunt_context_create(nullptr, nullptr), "context");
  }).join();
  EXPECT_STREQ(shunt_last_error(), "count is null");
}

TEST(Context, DefaultsToHopperOrElseTheCpu) {
  if (runs_portable()) GTEST_SKIP() << "the default is for Hopper's path";
  const bool is_on_hopper = has_hopper_card();
  const bool lacks_its_kernels = is_on_hopper && !runs_hopper_path();
  const Context context = make_context(nullptr);
  const shunt_context_info info = info_of(context.get());
  EXPECT_EQ(info.backend, is_on_hopper ? SHUNT_BACKEND_CUDA : SHUNT_BACKEND_CPU);
  EXPECT_EQ(info.code_path, lacks_its_kernels ? SHUNT_CODE_PATH_PORTABLE : SHUNT_CODE_PATH_HOPPER);
  EXPECT_EQ(std::strlen(info.fallback_reason) == 0, is_on_hopper);
}

TEST(Context, RefusesCudaWithoutAGpuForTheReasonThatAutoGives) {
  const auto desc = sized<shunt_context_desc>({.backend = SHUNT_BACKEND_CUDA});
  if (gpu_sm_count() > 0) GTEST_SKIP() << "this machine has one";
  const Context context = make_context(nullptr);
  EXPECT_STATUS(create_and_destroy(&desc), SHUNT_ERROR_UNSUPPORTED, "CUDA");
  EXPECT_STATUS(create_and_destroy(&desc), SHUNT_ERROR_UNSUPPORTED, info_of(context.get()).fallback_reason);
}

EXEMPT_TEST(Context, RefusesAForkedChildInsteadOfTakingTheCpu, kComputeSanitizer);  // it forks
CUDA_TEST(Context, RefusesAForkedChildInsteadOfTakingTheCpu) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(10);
    shunt_context* context = nullptr;
    _exit(shunt_context_create(nullptr, &context));
  }
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  ASSERT_TRUE(WIFEXITED(status));
  EXPECT_EQ(WEXITSTATUS(status), SHUNT_ERROR_BACKEND);
}

BACKEND_TEST(Context, TakesTheBudgetOfItsBackend) {
  const auto desc = sized<shunt_context_desc>({.backend = backend, .sm_budget = 5, .cpu_threads = 3});
  const Context context = make_context(&desc);
  const shunt_context_info info = info_of(context.get());
  EXPECT_EQ(info.backend, backend);
  EXPECT_GT(std::strlen(info.name), 0);
  EXPECT_STREQ(info.fallback_reason, "");
  EXPECT_GT(info.memory_bytes, size_t{1} << 28);
  EXPECT_EQ(info.sm_budget, backend == SHUNT_BACKEND_CUDA ? 5 : 3);
  EXPECT_EQ(info.sm_count, backend == SHUNT_BACKEND_CUDA ? gpu_sm_count() : 0);
}

BACKEND_TEST(Context, RefusesBadArguments) {
  auto desc = sized<shunt_context_desc>({.backend = backend});
  const shunt_context_desc* pointer = &desc;
  const Probe probe([&] { return create_and_destroy(pointer); });
  probe.optional_structure("desc", pointer);
  probe.accepts_other_sizes(pointer);
  probe.range("backend", desc.backend, SHUNT_BACKEND_AUTO, SHUNT_BACKEND_CPU);
  probe.range("cpu_threads", desc.cpu_threads, 0, 4096);
  probe.refuses("device", desc.device, {-1});
  probe.refuses("sm_budget", desc.sm_budget, {-1});
  if (backend == SHUNT_BACKEND_CUDA) {
    int32_t devices = 0;
    REQUIRE_OK(shunt_device_count(&devices));
    probe.refuses("device", desc.device, {devices});
    probe.refuses("sm_budget", desc.sm_budget, {gpu_sm_count() + 1});
  }
  auto info = sized<shunt_context_info>();
  EXPECT_INVALID(shunt_context_get_info(nullptr, &info), "context");
  EXPECT_INVALID(shunt_context_get_info(make_context(&desc).get(), nullptr), "info");
}

BACKEND_TEST(Context, FillsOnlyAsMuchInfoAsTheCallerHas) {
  const Rank rank(backend);
  shunt_context_info info{.struct_size = offsetof(shunt_context_info, sm_count), .sm_count = -7, .sm_budget = -7};
  EXPECT_OK(shunt_context_get_info(rank.context(), &info));
  EXPECT_EQ(info.struct_size, offsetof(shunt_context_info, sm_count));
  EXPECT_EQ(info.backend, backend);
  EXPECT_EQ(info.sm_count, -7);
  EXPECT_EQ(info.sm_budget, -7);
}

BACKEND_TEST(Context, SurvivesFailingAllocations) {
  const auto desc = sized<shunt_context_desc>({.backend = backend, .cpu_threads = 3});
  shunt_context* context = nullptr;
  void* memory = nullptr;
  void* stream = nullptr;
  shunt_event* event = nullptr;
  expect_to_survive_failing_allocations([&] {
    shunt_status status = shunt_context_create(&desc, &context);
    if (status == SHUNT_OK) status = shunt_memory_allocate(context, SHUNT_MEMORY_DEVICE, 64, &memory);
    if (status == SHUNT_OK) status = shunt_stream_create(context, &stream);
    if (status == SHUNT_OK) status = shunt_event_create(context, &event);
    if (status == SHUNT_OK) shunt_event_destroy(event);
    shunt_context_destroy(context);
    return status;
  });
}

BACKEND_TEST(Context, FinishesItsStreamsWhenDestroyed) {
  const auto desc = sized<shunt_context_desc>({.backend = backend});
  Context context = make_context(&desc);
  void* stream = nullptr;
  REQUIRE_OK(shunt_stream_create(context.get(), &stream));
  bool has_run = false;
  const auto run_late = [](void* flag) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    *static_cast<bool*>(flag) = true;
  };
  REQUIRE_OK(shunt_stream_call_host(context.get(), run_late, &has_run, stream));
  context.reset();
  EXPECT_TRUE(has_run);
}

BACKEND_TEST(Memory, IsAlignedAndCopiesBetweenAllKinds) {
  const Rank rank(backend);
  for (const size_t bytes : {1, 255, 257, 100'001}) {
    void* device = nullptr;
    void* pinned = nullptr;
    REQUIRE_OK(shunt_memory_allocate(rank.context(), SHUNT_MEMORY_DEVICE, bytes, &device));
    REQUIRE_OK(shunt_memory_allocate(rank.context(), SHUNT_MEMORY_PINNED_HOST, bytes, &pinned));
    EXPECT_EQ(reinterpret_cast<uintptr_t>(device) % 256, 0);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(pinned) % 256, 0);

    Bytes expected(bytes);
    for (size_t i = 0; i < bytes; ++i) expected[i] = i % 251;
    const Bytes source = expected;
    Bytes result(bytes);
    rank.copy(device, source.data(), bytes);
    EXPECT_OK(shunt_memory_fill(rank.context(), device, 0xFE, bytes / 2, rank.stream()));
    rank.copy(pinned, device, bytes);
    rank.copy(result.data(), pinned, bytes);
    rank.synchronize();
    std::memset(expected.data(), 0xFE, bytes / 2);
    EXPECT_EQ(result, expected);
    EXPECT_EQ(std::memcmp(pinned, expected.data(), bytes), 0);
    EXPECT_OK(shunt_memory_free(rank.context(), device));
    EXPECT_OK(shunt_memory_free(rank.context(), pinned));
  }
}

BACKEND_TEST(Memory, OfNoBytesIsNull) {
  const Rank rank(backend);
  void* pointer = &pointer;
  EXPECT_OK(shunt_memory_allocate(rank.context(), SHUNT_MEMORY_DEVICE, 0, &pointer));
  EXPECT_EQ(pointer, nullptr);
  EXPECT_OK(shunt_memory_copy(rank.context(), nullptr, nullptr, 0, rank.stream()));
  EXPECT_OK(shunt_memory_fill(rank.context(), nullptr, 0, 0, rank.stream()));
  EXPECT_OK(shunt_memory_free(rank.context(), nullptr));
}

BACKEND_TEST(Memory, ReportsThatItHasRunOut) {
  const Rank rank(backend);
  for (const size_t bytes : {size_t{1} << 50, SIZE_MAX}) {
    void* pointer = &pointer;
    EXPECT_STATUS(shunt_memory_allocate(rank.context(), SHUNT_MEMORY_DEVICE, bytes, &pointer),
                  SHUNT_ERROR_OUT_OF_MEMORY, std::to_string(bytes));
    EXPECT_EQ(pointer, nullptr);
  }
  EXPECT_EQ(DeviceArray(rank, Bytes{1, 2, 3}).read(), (Bytes{1, 2, 3}));
}

BACKEND_TEST(Memory, RefusesBadArguments) {
  const Rank rank(backend);
  const Rank other(backend);
  shunt_context* context = rank.context();
  void* memory = nullptr;
  EXPECT_INVALID(shunt_memory_allocate(nullptr, SHUNT_MEMORY_DEVICE, 64, &memory), "context");
  EXPECT_INVALID(shunt_memory_allocate(context, 2, 64, &memory), "kind");
  EXPECT_INVALID(shunt_memory_allocate(context, SHUNT_MEMORY_DEVICE, 64, nullptr), "pointer");
  REQUIRE_OK(shunt_memory_allocate(context, SHUNT_MEMORY_DEVICE, 64, &memory));
  void* middle = static_cast<char*>(memory) + 32;
  Bytes host(64);

  EXPECT_INVALID(shunt_memory_copy(context, nullptr, memory, 1, nullptr), "destination");
  EXPECT_INVALID(shunt_memory_copy(context, memory, nullptr, 1, nullptr), "source");
  EXPECT_INVALID(shunt_memory_copy(context, memory, middle, 33, nullptr), "overlaps");
  EXPECT_INVALID(shunt_memory_copy(context, middle, host.data(), 33, nullptr), "destination has only 32");
  EXPECT_INVALID(shunt_memory_copy(context, host.data(), middle, 33, nullptr), "source has only 32");
  EXPECT_INVALID(shunt_memory_copy(context, memory, host.data(), SIZE_MAX, nullptr), "bytes");
  EXPECT_INVALID(shunt_memory_fill(context, nullptr, 0, 1, nullptr), "destination");
  EXPECT_INVALID(shunt_memory_fill(context, memory, 256, 1, nullptr), "byte");
  EXPECT_INVALID(shunt_memory_fill(context, memory, 0, 65, nullptr), "bytes");

  EXPECT_INVALID(shunt_memory_free(context, host.data()), "pointer");
  EXPECT_INVALID(shunt_memory_free(context, middle), "pointer");
  EXPECT_INVALID(shunt_memory_free(other.context(), memory), "pointer");
  EXPECT_OK(shunt_memory_free(context, memory));
  EXPECT_INVALID(shunt_memory_free(context, memory), "already freed");
}

BACKEND_TEST(Memory, OutlastsTheWorkQueuedOnIt) {
  const Rank rank(backend);
  const DeviceArray result(rank, 4096);
  void* memory = nullptr;
  REQUIRE_OK(shunt_memory_allocate(rank.context(), SHUNT_MEMORY_DEVICE, result.size(), &memory));
  EXPECT_OK(shunt_memory_fill(rank.context(), memory, 7, result.size(), rank.stream()));
  rank.delay(20'000);
  rank.copy(result.data(), memory, result.size());
  EXPECT_OK(shunt_memory_free(rank.context(), memory));
  EXPECT_EQ(result.read(), Bytes(result.size(), 7));
}

}  // namespace
}  // namespace shunt::test
