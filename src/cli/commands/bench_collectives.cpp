// Reduce-scatter, all-reduce and all-gather. Every element of every rank's result is compared, bit for bit.
#include <algorithm>
#include <functional>
#include <numeric>

#include "commands/bench.h"
#include "commands/commands.h"
#include "data/random.h"
#include "ranks/timing.h"
#include "support/errors.h"

namespace shunt::cli {
namespace {

// Each rank's input, seen as [outer, length, inner] around --dim. With no dim it is flat: [1, elements, 1].
struct Input {
  Input(const Team& team, const Options& options, std::optional<int> dim)
      : shape(options.shape), dtype(options.dtype.value_or(SHUNT_DTYPE_BF16)), values(dtype, options.seed) {
    if (shape.empty()) shape = team.on_gpu() ? std::vector<int64_t>{4096, 8192} : std::vector<int64_t>{256, 1024};
    const auto product = [](auto begin, auto end) {
      return std::accumulate(begin, end, int64_t{1}, std::multiplies());
    };
    elements = length = product(shape.begin(), shape.end());
    if (!dim) return;
    if (*dim < -num_dims() || *dim >= num_dims()) {
      fail<UsageError>("--dim is {}; with this shape it must be from {} to {}", *dim, -num_dims(), num_dims() - 1);
    }
    const auto axis = shape.begin() + (*dim + num_dims()) % num_dims();
    outer = product(shape.begin(), axis);
    length = *axis;
    inner = product(axis + 1, shape.end());
  }

  int num_dims() const { return static_cast<int>(shape.size()); }
  int64_t bytes() const { return elements * bytes_of(dtype); }

  std::vector<int64_t> shape;
  shunt_dtype dtype;
  RandomValues values;
  int64_t elements = 0;
  int64_t outer = 1;
  int64_t length = 0;
  int64_t inner = 1;
};

struct Part {
  Plan plan;
  Array input;
  Array output;
};

// Compares a rank's output from start to end. It downloads a piece at a time, which keeps host memory small.
class Comparison {
 public:
  Comparison(const Rank& rank, const Array& output, shunt_dtype dtype) : rank_(rank), output_(output), dtype_(dtype) {}

  // Checks the output's next range.count elements. `expected` computes them from any piece of `range` in the inputs.
  void next(Range range, const std::function<Bytes(Range)>& expected) {
    for (int64_t first = range.first; first < range.end(); first += kPiece) {
      compare(expected({first, std::min(kPiece, range.end() - first)}));
    }
  }

 private:
  static constexpr int64_t kPiece = 1 << 20;

  float value_at(const uint8_t* bytes, int64_t index) const {
    return static_cast<float>(from_bytes(bytes + index * bytes_of(dtype_), 1, 1, dtype_)[0][0]);
  }

  void compare(const Bytes& expected) {
    if (position_ + std::ssize(expected) > window_.end()) {
      window_ = {position_, std::min<int64_t>(kPiece * sizeof(float), std::ssize(output_) - position_)};
      held_ = rank_.download(output_, window_);
    }
    const auto got = std::span(held_).subspan(position_ - window_.first, expected.size());
    if (!std::ranges::equal(got, expected)) {
      const int64_t at = (std::ranges::mismatch(got, expected).in1 - got.begin()) / bytes_of(dtype_);
      fail("wrong result: element {} of rank {} is {} and should be {}", position_ / bytes_of(dtype_) + at,
           rank_.index(), value_at(got.data(), at), value_at(expected.data(), at));
    }
    position_ += std::ssize(expected);
  }

  const Rank& rank_;
  const Array& output_;
  shunt_dtype dtype_;
  int64_t position_ = 0;  // this and the window are in bytes
  Range window_;
  Bytes held_;
};

// Runs, checks, times, and checks again. `traffic` is the bytes that all ranks together read and write in a call.
Fields measure(Team& team, const PerRank<Part>& parts, const Input& input, double traffic,
               const std::function<void(const Rank&)>& queue,
               const std::function<void(const Rank&, Comparison&)>& compare) {
  const auto prepare = [&](const Rank& rank) { rank.poison(parts[rank.index()].output); };
  const auto check_output = [&](const Rank& rank) {
    rank.finish(parts[rank.index()].plan);
    Comparison comparison(rank, parts[rank.index()].output, input.dtype);
    compare(rank, comparison);
  };
  team.each([&](const Rank& rank) {
    input.values.fill(rank, parts[rank.index()].input, rank.index());
    prepare(rank);
  });
  team.barrier();
  team.each(queue);
  team.each(check_output);
  team.each(prepare);
  const double microseconds =
      time_calls(team, calls_per_graph(team, traffic / team.size()), [&](const Rank& rank, int) { queue(rank); });
  team.each(check_output);

  const double rate = traffic / microseconds;
  const double copy = copy_rate(team);
  return {{"bytes_per_rank", input.bytes()},
          {"us", microseconds, 2},
          {"gb_per_s", rate / 1e3, 1},
          {"copy_gb_per_s", copy / 1e3, 1},
          {"fraction_of_copy", rate / copy, 3}};
}

}  // namespace

void bench_reduce_scatter(const Options& options) {
  Team team(options.team, 8);
  const CollectiveOptions& collective = options.collective;
  const Input input(team, options, collective.dim);
  const auto desc = sized<shunt_reduce_scatter_desc>({.shape = input.shape.data(),
                                                      .num_dims = input.num_dims(),
                                                      .has_dim = collective.dim ? 1 : 0,
                                                      .dim = collective.dim.value_or(0),
                                                      .dtype = input.dtype,
                                                      .cluster_axis = cluster_axis_of(collective)});
  // A rank owns this part of each of the `outer` runs.
  const auto own_part = [&](const Group& group) {
    return share_of(input.length, group.position, group.size(), collective.dim ? input.inner : 0, input.dtype);
  };

  PerRank<Part> parts(team.size());
  team.each([&](const Rank& rank) {
    const int64_t output_bytes = input.outer * own_part({team, collective, rank.index()}).count * bytes_of(input.dtype);
    parts[rank.index()] = {Plan(shunt_reduce_scatter_plan, rank.context(), rank.mesh(), &desc),
                           allocate_tensor(rank, collective, input.bytes()), rank.allocate(output_bytes)};
  });
  team.connect();

  const auto queue = [&](const Rank& rank) {
    const Part& part = parts[rank.index()];
    const auto args = sized<shunt_reduce_scatter_args>({.input = part.input.data(), .output = part.output.data()});
    check(shunt_reduce_scatter_execute(part.plan.get(), &args, rank.stream()));
  };
  const auto compare = [&](const Rank& rank, Comparison& comparison) {
    const Group group(team, collective, rank.index());
    const Range own = own_part(group);
    for (int64_t run = 0; run < input.outer; ++run) {
      comparison.next({run * input.length * input.inner + own.first, own.count},
                      [&](Range range) { return input.values.sum(group.ranks, team.hosts_of(group.ranks), range); });
    }
  };

  Fields settings = mesh_fields(team, options, input.shape);
  settings.emplace_back("dim", collective.dim ? std::to_string(*collective.dim) : "flat");
  Report report = start_report(team, options, "reduce-scatter", settings);
  const double traffic =
      static_cast<double>(input.bytes()) * team.size() * (1 + 1.0 / Group(team, collective, 0).size());
  report.add_row(measure(team, parts, input, traffic, queue, compare));
  report.save();
}

void bench_all_reduce(const Options& options) {
  Team team(options.team, 8);
  const CollectiveOptions& collective = options.collective;
  const Input input(team, options, std::nullopt);
  const auto desc = sized<shunt_all_reduce_desc>(
      {.max_elements = input.elements, .dtype = input.dtype, .cluster_axis = cluster_axis_of(collective)});

  PerRank<Part> parts(team.size());
  team.each([&](const Rank& rank) {
    parts[rank.index()] = {Plan(shunt_all_reduce_plan, rank.context(), rank.mesh(), &desc),
                           allocate_tensor(rank, collective, input.bytes()),
                           allocate_tensor(rank, collective, input.bytes())};
  });
  team.connect();

  const auto queue = [&](const Rank& rank) {
    const Part& part = parts[rank.index()];
    const auto args = sized<shunt_all_reduce_args>(
        {.num_elements = input.elements, .input = part.input.data(), .output = part.output.data()});
    check(shunt_all_reduce_execute(part.plan.get(), &args, rank.stream()));
  };
  const auto compare = [&](const Rank& rank, Comparison& comparison) {
    const Group group(team, collective, rank.index());
    comparison.next({0, input.elements},
                    [&](Range range) { return input.values.sum(group.ranks, team.hosts_of(group.ranks), range); });
  };

  Report report = start_report(team, options, "all-reduce", mesh_fields(team, options, input.shape));
  report.add_row(measure(team, parts, input, 2.0 * static_cast<double>(input.bytes()) * team.size(), queue, compare));
  report.save();
}

void bench_all_gather(const Options& options) {
  Team team(options.team, 8);
  const CollectiveOptions& collective = options.collective;
  const int dim = collective.dim.value_or(0);
  const Input input(team, options, dim);
  const auto memory = sized<shunt_memory_config>({.memory = collective.memory});
  const auto desc = sized<shunt_all_gather_desc>({.shape = input.shape.data(),
                                                  .memory_config = &memory,
                                                  .num_dims = input.num_dims(),
                                                  .dim = dim,
                                                  .element_bytes = static_cast<int32_t>(bytes_of(input.dtype)),
                                                  .cluster_axis = cluster_axis_of(collective),
                                                  .topology = collective.topology,
                                                  .num_links = collective.num_links,
                                                  .num_workers = collective.num_workers,
                                                  .num_buffers_per_channel = collective.num_buffers_per_channel});
  const int64_t output_bytes = input.bytes() * Group(team, collective, 0).size();

  PerRank<Part> parts(team.size());
  team.each([&](const Rank& rank) {
    parts[rank.index()] = {Plan(shunt_all_gather_plan, rank.context(), rank.mesh(), &desc),
                           allocate_tensor(rank, collective, input.bytes()),
                           collective.memory == SHUNT_MEMORY_DEVICE ? allocate_tensor(rank, collective, output_bytes)
                                                                    : rank.allocate(output_bytes, collective.memory)};
  });
  team.connect();

  const auto queue = [&](const Rank& rank) {
    const Part& part = parts[rank.index()];
    const auto args = sized<shunt_all_gather_args>({.input = part.input.data(), .output = part.output.data()});
    check(shunt_all_gather_execute(part.plan.get(), &args, rank.stream()));
  };
  const auto compare = [&](const Rank& rank, Comparison& comparison) {
    const Group group(team, collective, rank.index());
    const int64_t run_length = input.length * input.inner;
    for (int64_t run = 0; run < input.outer; ++run) {
      for (const int source : group.ranks) {
        comparison.next({run * run_length, run_length}, [&](Range range) { return input.values.bytes(source, range); });
      }
    }
  };

  const Plan& plan = parts[team.first().index()].plan;
  const auto schedule = query<shunt_all_gather_schedule>(shunt_all_gather_get_schedule, plan.get());
  Fields settings = mesh_fields(team, options, input.shape);
  settings.insert(settings.end(), {{"dim", std::to_string(dim)},
                                   {"memory", kMemoryNames[collective.memory]},
                                   {"topology", kTopologyNames[schedule.topology]},
                                   {"num_links", schedule.num_links},
                                   {"num_workers", schedule.num_workers},
                                   {"num_buffers_per_channel", schedule.num_buffers_per_channel}});
  Report report = start_report(team, options, "all-gather", settings);
  report.add_row(measure(team, parts, input, 2.0 * static_cast<double>(output_bytes) * team.size(), queue, compare));
  report.save();
}

}  // namespace shunt::cli
