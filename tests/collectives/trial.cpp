#include "collectives/trial.h"

#include <algorithm>

namespace shunt::test {
namespace {

constexpr size_t kGuardBytes = 256;
constexpr size_t kCasesPerConnect = SHUNT_MAX_UNCONNECTED / 3;  // a plan and two buffers each

using Trials = std::vector<std::unique_ptr<Trial>>;

void run_rounds(const TrialCase& param, const Trials& trials) {
  for (int round = 0; round < param.rounds; ++round) {
    for (const auto& trial : trials) trial->prepare(round);
    for (const auto& trial : trials) trial->queue();
    for (const auto& trial : trials) REQUIRE_OK(trial->plan().finish());
    SCOPED_TRACE(param.name + ", round " + std::to_string(round));
    for (const auto& trial : trials) trial->check();
  }
}

}  // namespace

void overwrite(const Rank& rank, const void* data, size_t bytes) {
  if (bytes > 0) REQUIRE_OK(shunt_memory_fill(rank.context(), const_cast<void*>(data), 0x41, bytes, rank.stream()));
}

void run_trials(const std::vector<const Rank*>& ranks, const std::function<void()>& connect,
                const std::vector<TrialCase>& cases) {
  for (size_t first = 0; first < cases.size(); first += kCasesPerConnect) {
    std::vector<Trials> batch(std::min(kCasesPerConnect, cases.size() - first));
    for (size_t at = 0; at < batch.size(); ++at) {
      for (const Rank* rank : ranks) batch[at].push_back(cases[first + at].make(*rank));
    }
    connect();
    for (size_t at = 0; at < batch.size(); ++at) {
      try {
        run_rounds(cases[first + at], batch[at]);
      } catch (const std::exception& error) {
        throw std::runtime_error(cases[first + at].name + ": " + error.what());
      }
    }
  }
}

void run_trials(const Ranks& ranks, const std::vector<TrialCase>& cases) {
  std::vector<const Rank*> all;
  for (const Rank& rank : ranks) all.push_back(&rank);
  run_trials(all, [&] { ranks.connect(); }, cases);
}

Group::Group(const Rank& rank, shunt_cluster_axis axis) {
  auto mesh = sized<shunt_mesh_desc>({.columns = 1});
  if (rank.mesh() != nullptr) REQUIRE_OK(shunt_mesh_get_desc(rank.mesh(), &mesh));
  for (int other = 0; other < rank.count(); ++other) {
    if (axis == SHUNT_CLUSTER_AXIS_0 && other % mesh.columns != rank.index() % mesh.columns) continue;
    if (axis == SHUNT_CLUSTER_AXIS_1 && other / mesh.columns != rank.index() / mesh.columns) continue;
    if (other == rank.index()) own = size();
    ranks.push_back(other);
  }
}

Arena::Arena(const Rank& rank, Where where, size_t capacity, size_t skew)
    : rank_(rank), offset_(kGuardBytes + skew), size_(offset_ + capacity + kGuardBytes) {
  if (where == Where::kBuffer && rank.mesh() != nullptr) {
    shunt_buffer* buffer = nullptr;
    REQUIRE_OK(shunt_buffer_create(rank.mesh(), size_, &buffer));
    buffer_.reset(buffer);
    REQUIRE_OK(shunt_buffer_get_pointer(buffer, reinterpret_cast<void**>(&base_)));
  } else {
    array_ = DeviceArray(rank, size_, where == Where::kPinned ? SHUNT_MEMORY_PINNED_HOST : SHUNT_MEMORY_DEVICE);
    base_ = array_.data();
  }
}

size_t Arena::capacity() const { return size_ - offset_ - kGuardBytes; }

void Arena::write(const Bytes& bytes) const {
  REQUIRE_OK(shunt_memory_fill(rank_.context(), base_, kDirty, size_, rank_.stream()));
  rank_.copy(data(), bytes.data(), bytes.size());
  rank_.synchronize();
}

Bytes Arena::read(size_t count) const {
  Bytes all(size_);
  rank_.copy(all.data(), base_, size_);
  rank_.synchronize();
  const auto first = all.begin() + static_cast<ptrdiff_t>(offset_);
  const auto end = first + static_cast<ptrdiff_t>(count);
  EXPECT_EQ(std::count(all.begin(), first, kDirty), first - all.begin()) << "rank " << rank_.index() << " wrote before";
  EXPECT_EQ(std::count(end, all.end(), kDirty), all.end() - end) << "rank " << rank_.index() << " wrote past the end";
  return {first, end};
}

int64_t elements(const Shape& shape, size_t first, size_t end) {
  int64_t count = 1;
  for (size_t dim = first; dim < std::min(end, shape.size()); ++dim) count *= shape[dim];
  return count;
}

std::string shape_name(const Shape& shape) {
  std::string name;
  for (const int64_t extent : shape) name += (name.empty() ? "" : "x") + std::to_string(extent);
  return name;
}

}  // namespace shunt::test
