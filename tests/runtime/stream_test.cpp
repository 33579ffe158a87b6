// Streams, events and graphs.
#include <atomic>
#include <numeric>
#include <stdexcept>
#include <thread>
#include <vector>

#include "support/allocations.h"
#include "support/backend.h"
#include "support/device_array.h"

namespace shunt::test {
namespace {

constexpr int64_t kDelayMicroseconds = 30'000;

Event make_event(const Rank& rank) {
  shunt_event* event = nullptr;
  REQUIRE_OK(shunt_event_create(rank.context(), &event));
  return Event(event);
}

void queue_increment(const Rank& rank, int& counter, void* stream) {
  REQUIRE_OK(
      shunt_stream_call_host(rank.context(), [](void* value) { ++*static_cast<int*>(value); }, &counter, stream));
}

void queue_fill(const Rank& rank, const DeviceArray& array, int byte) {
  REQUIRE_OK(shunt_memory_fill(rank.context(), array.data(), byte, array.size(), rank.stream()));
}

BACKEND_TEST(Stream, RunsItsWorkInOrder) {
  struct Call {
    std::vector<int>* order;
    int index;
  };
  const Rank rank(backend);
  for (void* stream : {rank.stream(), static_cast<void*>(nullptr)}) {
    std::vector<int> order;
    std::vector<Call> calls(300);
    std::vector<int> expected(calls.size());
    std::iota(expected.begin(), expected.end(), 0);
    for (const int index : expected) {
      calls[index] = {&order, index};
      const auto note = [](void* call) { static_cast<Call*>(call)->order->push_back(static_cast<Call*>(call)->index); };
      REQUIRE_OK(shunt_stream_call_host(rank.context(), note, &calls[index], stream));
    }
    REQUIRE_OK(shunt_stream_synchronize(rank.context(), stream));
    EXPECT_EQ(order, expected);
  }
}

BACKEND_TEST(Stream, TakesWorkFromSeveralThreads) {
  const Rank rank(backend);
  int counter = 0;
  on_threads(4, [&](int /*thread*/) {
    for (int call = 0; call < 100; ++call) queue_increment(rank, counter, rank.stream());
    rank.synchronize();
  });
  EXPECT_EQ(counter, 400);
}

BACKEND_TEST(Stream, FinishesItsWorkWhenDestroyed) {
  const Rank rank(backend);
  void* stream = nullptr;
  REQUIRE_OK(shunt_stream_create(rank.context(), &stream));
  const Event late = make_event(rank);
  rank.delay(kDelayMicroseconds);
  REQUIRE_OK(shunt_event_record(late.get(), rank.stream()));
  REQUIRE_OK(shunt_event_wait(late.get(), stream));
  int counter = 0;
  queue_increment(rank, counter, stream);
  EXPECT_OK(shunt_stream_destroy(rank.context(), stream));
  EXPECT_EQ(counter, 1);
}

BACKEND_TEST(Stream, QueuesWithoutAllocating) {
  const Rank rank(backend);
  const DeviceArray array(rank, 64);
  const Event event = make_event(rank);
  const Graph graph = rank.capture([&] { queue_fill(rank, array, 1); });
  const std::function<void()> queue = [&] {
    for (int round = 0; round < 100; ++round) {
      shunt_memory_fill(rank.context(), array.data(), 2, array.size(), rank.stream());
      shunt_event_record(event.get(), rank.stream());
      shunt_graph_launch(graph.get(), rank.stream());
      shunt_stream_synchronize(rank.context(), rank.stream());
    }
  };
  EXPECT_EQ(count_allocations(queue), 0);
  EXPECT_EQ(array.read(), Bytes(array.size(), 1));
}

BACKEND_TEST(Stream, RefusesBadArguments) {
  const Rank rank(backend);
  const Rank other(backend);
  void* stream = nullptr;
  EXPECT_INVALID(shunt_stream_create(nullptr, &stream), "context");
  EXPECT_INVALID(shunt_stream_create(rank.context(), nullptr), "stream");
  EXPECT_INVALID(shunt_stream_synchronize(nullptr, nullptr), "context");
  EXPECT_INVALID(shunt_stream_call_host(rank.context(), nullptr, nullptr, nullptr), "function");
  EXPECT_OK(shunt_stream_destroy(rank.context(), nullptr));
  REQUIRE_OK(shunt_stream_create(rank.context(), &stream));
  EXPECT_INVALID(shunt_stream_destroy(other.context(), stream), "stream");
  EXPECT_OK(shunt_stream_destroy(rank.context(), stream));
  EXPECT_INVALID(shunt_stream_destroy(rank.context(), stream), "already destroyed");
}

TEST(CpuStream, IsRefusedIfUnknown) {
  const Rank rank(SHUNT_BACKEND_CPU);
  int no_stream = 0;
  EXPECT_INVALID(shunt_stream_synchronize(rank.context(), &no_stream), "stream");
  EXPECT_INVALID(shunt_memory_fill(rank.context(), &no_stream, 0, 1, &no_stream), "stream");
  EXPECT_INVALID(shunt_event_record(make_event(rank).get(), &no_stream), "stream");
  EXPECT_INVALID(shunt_graph_begin_capture(rank.context(), &no_stream), "stream");
}

TEST(CpuStream, HoldsUpNeitherTheCallerNorOtherStreams) {
  const Rank rank(SHUNT_BACKEND_CPU);
  std::atomic<bool> open = false;
  const auto wait = [](void* gate) { static_cast<std::atomic<bool>*>(gate)->wait(false); };
  REQUIRE_OK(shunt_stream_call_host(rank.context(), wait, &open, rank.stream()));
  int behind = 0;
  int beside = 0;
  for (int call = 0; call < 5000; ++call) queue_increment(rank, behind, rank.stream());
  queue_increment(rank, beside, nullptr);
  EXPECT_OK(shunt_stream_synchronize(rank.context(), nullptr));
  EXPECT_EQ(beside, 1);
  EXPECT_EQ(behind, 0);
  open = true;
  open.notify_one();
  rank.synchronize();
  EXPECT_EQ(behind, 5000);
}

TEST(CpuStream, ReportsAHostFunctionsExceptionOnce) {
  const Rank rank(SHUNT_BACKEND_CPU);
  const auto raise = [](void* /*user_data*/) { throw std::runtime_error("thrown by the caller"); };
  REQUIRE_OK(shunt_stream_call_host(rank.context(), raise, nullptr, rank.stream()));
  EXPECT_STATUS(shunt_stream_synchronize(rank.context(), rank.stream()), SHUNT_ERROR_INTERNAL, "thrown by the caller");
  EXPECT_OK(shunt_stream_synchronize(rank.context(), rank.stream()));
}

BACKEND_TEST(Event, HoldsBackAnotherContextsStream) {
  const Rank first(backend);
  const Rank second(backend);
  const DeviceArray source(first, 64);
  const DeviceArray result(second, 64);
  Event event = make_event(first);
  EXPECT_OK(shunt_event_wait(event.get(), second.stream()));  // never recorded, so it holds nothing back
  first.delay(kDelayMicroseconds);
  queue_fill(first, source, 7);
  EXPECT_OK(shunt_event_record(event.get(), first.stream()));
  EXPECT_OK(shunt_event_wait(event.get(), second.stream()));
  // Neither a later record nor the event's end changes what is awaited.
  EXPECT_OK(shunt_event_record(event.get(), nullptr));
  event.reset();
  second.copy(result.data(), source.data(), result.size());
  EXPECT_EQ(result.read(), Bytes(result.size(), 7));
}

BACKEND_TEST(Event, TimesTheWorkBetweenTwoRecords) {
  const Rank rank(backend);
  const Event start = make_event(rank);
  const Event end = make_event(rank);
  const auto before = std::chrono::steady_clock::now();
  EXPECT_OK(shunt_event_record(start.get(), rank.stream()));
  rank.delay(kDelayMicroseconds);
  EXPECT_OK(shunt_event_record(end.get(), rank.stream()));
  double elapsed = 0.0;
  EXPECT_OK(shunt_event_get_elapsed(start.get(), end.get(), &elapsed));
  const std::chrono::duration<double, std::micro> around = std::chrono::steady_clock::now() - before;
  // The GPU has a clock of its own.
  EXPECT_GE(elapsed, 0.99 * kDelayMicroseconds);
  EXPECT_LE(elapsed, 1.01 * around.count());
}

BACKEND_TEST(Event, RefusesBadArguments) {
  const Rank rank(backend);
  const Event recorded = make_event(rank);
  const Event fresh = make_event(rank);
  REQUIRE_OK(shunt_event_record(recorded.get(), nullptr));
  shunt_event* event = nullptr;
  double elapsed = 0.0;
  EXPECT_INVALID(shunt_event_create(nullptr, &event), "context");
  EXPECT_INVALID(shunt_event_create(rank.context(), nullptr), "event");
  EXPECT_INVALID(shunt_event_record(nullptr, nullptr), "event");
  EXPECT_INVALID(shunt_event_wait(nullptr, nullptr), "event");
  EXPECT_INVALID(shunt_event_get_elapsed(nullptr, recorded.get(), &elapsed), "start");
  EXPECT_INVALID(shunt_event_get_elapsed(recorded.get(), nullptr, &elapsed), "end");
  EXPECT_INVALID(shunt_event_get_elapsed(recorded.get(), recorded.get(), nullptr), "microseconds");
  EXPECT_INVALID(shunt_event_get_elapsed(fresh.get(), recorded.get(), &elapsed), "start has not been recorded");
  EXPECT_INVALID(shunt_event_get_elapsed(recorded.get(), fresh.get(), &elapsed), "end has not been recorded");
  shunt_event_destroy(nullptr);
}

BACKEND_TEST(Graph, RunsOnlyWhenLaunchedAndReadsMemoryAfresh) {
  const Rank rank(backend);
  const DeviceArray source(rank, 64);
  const DeviceArray result(rank, Bytes(64, 0));
  int counter = 0;
  Graph graph = rank.capture([&] {
    rank.copy(result.data(), source.data(), result.size());
    queue_increment(rank, counter, rank.stream());
  });
  EXPECT_EQ(result.read(), Bytes(64, 0));
  EXPECT_EQ(counter, 0);
  for (int launch = 1; launch <= 3; ++launch) {
    rank.delay(1000);
    queue_fill(rank, source, launch);
    rank.launch(graph);
    if (launch == 3) graph.reset();  // the launch stands
    EXPECT_EQ(result.read(), Bytes(64, launch));
    EXPECT_EQ(counter, launch);
  }
}

BACKEND_TEST(Graph, CaptureSurvivesRefusalsAndAllocations) {
  const Rank rank(backend);
  const DeviceArray result(rank, 64);
  const Event event = make_event(rank);
  const Graph empty = rank.capture([] {});
  void* memory = nullptr;
  const Graph graph = rank.capture([&] {
    EXPECT_INVALID(shunt_stream_synchronize(rank.context(), rank.stream()), "being captured");
    EXPECT_INVALID(shunt_graph_begin_capture(rank.context(), rank.stream()), "being captured");
    EXPECT_INVALID(shunt_graph_launch(empty.get(), rank.stream()), "being captured");
    EXPECT_INVALID(shunt_event_record(event.get(), rank.stream()), "being captured");
    EXPECT_INVALID(shunt_event_wait(event.get(), rank.stream()), "being captured");
    EXPECT_OK(shunt_memory_allocate(rank.context(), SHUNT_MEMORY_DEVICE, 64, &memory));
    EXPECT_OK(shunt_memory_free(rank.context(), memory));
    queue_fill(rank, result, 9);
  });
  rank.launch(empty);
  rank.launch(graph);
  EXPECT_EQ(result.read(), Bytes(64, 9));
}

BACKEND_TEST(Graph, RefusesBadArguments) {
  const Rank rank(backend);
  shunt_graph* graph = nullptr;
  EXPECT_INVALID(shunt_graph_begin_capture(nullptr, rank.stream()), "context");
  EXPECT_INVALID(shunt_graph_begin_capture(rank.context(), nullptr), "stream");
  EXPECT_INVALID(shunt_graph_end_capture(rank.context(), nullptr, &graph), "stream");
  EXPECT_INVALID(shunt_graph_end_capture(rank.context(), rank.stream(), &graph), "not being captured");
  EXPECT_INVALID(shunt_graph_end_capture(rank.context(), rank.stream(), nullptr), "graph");
  EXPECT_INVALID(shunt_graph_launch(nullptr, rank.stream()), "graph");
  shunt_graph_destroy(nullptr);
}

BACKEND_TEST(Graph, CaptureEndsWithItsStream) {
  const Rank rank(backend);
  void* stream = nullptr;
  int counter = 0;
  REQUIRE_OK(shunt_stream_create(rank.context(), &stream));
  REQUIRE_OK(shunt_graph_begin_capture(rank.context(), stream));
  queue_increment(rank, counter, stream);
  EXPECT_OK(shunt_stream_destroy(rank.context(), stream));
  EXPECT_EQ(DeviceArray(rank, Bytes{1, 2}).read(), (Bytes{1, 2}));
  EXPECT_EQ(counter, 0);
}

}  // namespace
}  // namespace shunt::test
