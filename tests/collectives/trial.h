// One rank's part in a checked operation. A rank derives every rank's input from seeds, so the same trial runs with the
// ranks in one process or in several.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "support/device_array.h"

namespace shunt::test {

class Trial {
 public:
  virtual ~Trial() = default;

  virtual const Plan& plan() const = 0;
  // Uploads the inputs of a round, and makes the output dirty.
  virtual void prepare(int round) = 0;
  virtual shunt_status try_queue() const = 0;
  // Queues the overwriting of the inputs, as a caller may do straight after a call.
  virtual void queue_overwrite() const = 0;
  // Checks the round last prepared, once the stream has run.
  virtual void check() const = 0;

  void queue() const { REQUIRE_OK(try_queue()); }
};

// Queues a fill with bytes that are finite in every format.
void overwrite(const Rank& rank, const void* data, size_t bytes);

struct TrialCase {
  std::string name;
  std::function<std::unique_ptr<Trial>(const Rank&)> make;
  int rounds = 3;  // enough to come back to each of two staging buffers
};

// For a case with a `name` and a `rounds`.
template <class Kind, class Case>
TrialCase trial_of(const Case& param) {
  return {param.name, [param](const Rank& rank) { return std::make_unique<Kind>(rank, param); }, param.rounds};
}

template <class Case>
std::vector<TrialCase> trials_of(const std::vector<Case>& cases) {
  std::vector<TrialCase> trials;
  trials.reserve(cases.size());
  for (const Case& param : cases) trials.push_back(trial(param));
  return trials;
}

// `ranks` are those of this process. `connect` is called for each batch of plans.
void run_trials(const std::vector<const Rank*>& ranks, const std::function<void()>& connect,
                const std::vector<TrialCase>& cases);
void run_trials(const Ranks& ranks, const std::vector<TrialCase>& cases);

// The ranks that a cluster axis groups with one rank, in order.
struct Group {
  std::vector<int> ranks;
  int own = 0;

  Group(const Rank& rank, shunt_cluster_axis axis);
  int size() const { return static_cast<int>(ranks.size()); }
};

enum class Where : uint8_t { kDevice, kPinned, kBuffer };

// Memory of any kind, between guard bytes. `skew` moves it off its alignment.
class Arena {
 public:
  Arena(const Rank& rank, Where where, size_t capacity, size_t skew = 0);

  uint8_t* data() const { return base_ + offset_; }
  size_t capacity() const;
  // The rest becomes dirty.
  void write(const Bytes& bytes = {}) const;
  // The first `count` bytes. It fails the test unless the rest, and the guards, are dirty.
  Bytes read(size_t count) const;

 private:
  const Rank& rank_;
  size_t offset_;
  size_t size_;
  DeviceArray array_;
  Handle<shunt_buffer, shunt_buffer_destroy> buffer_;
  uint8_t* base_ = nullptr;
};

using Shape = std::vector<int64_t>;

// Of dimensions [first, end); by default of all.
int64_t elements(const Shape& shape, size_t first = 0, size_t end = SHUNT_MAX_DIMS);
std::string shape_name(const Shape& shape);

}  // namespace shunt::test
