// The grouped GEMM. Each of the kernel's blocks is one index of a parallel loop, and walks the same tiles.
#include <atomic>
#include <span>

#include "core/formats/elements.h"
#include "core/formats/encoding.h"
#include "core/formats/numbers.h"
#include "core/gemm/tile.h"
#include "cpu/device.h"
#include "cpu/launchers.h"
#include "cpu/product.h"

namespace shunt::cpu {
namespace {

// A tile's operands, whatever the layout.
struct Job {
  EncodedRows a;
  Weights b;
  Matrix c;  // from the tile's first row on
  Patch patch;
  int32_t n = 0;
  bool adds_bias = false;
};

// sums = row weight * A B^T + bias. `row_weights` may be null.
void compute_products(const Weights& b, const Job& job, const float* row_weights, Sums& sums) {
  const Patch& patch = job.patch;
  multiply(job.a, b, patch, sums);
  const int64_t first_bias = patch.expert * b.bias_expert_stride + patch.columns.first;
  for (int row = 0; row < patch.rows.count; ++row) {
    const std::span values = std::span(sums[row]).first(patch.columns.count);
    if (row_weights != nullptr) {
      for (float& value : values) value *= row_weights[patch.rows.first + row];
    }
    if (!job.adds_bias || b.bias == nullptr) continue;
    for (int i = 0; i < patch.columns.count; ++i) values[i] += load_real(b.bias, b.bias_dtype, first_bias + i);
  }
}

// As TMA does it: the addend is rounded to the element's type first, and the sum again.
template <class Code>
void add_atomically(std::span<const float> values, std::byte* destination, Code (*narrow)(float),
                    float (*widen)(Code)) {
  auto* element = reinterpret_cast<Code*>(destination);
  for (const float value : values) {
    const float addend = widen(narrow(value));
    const std::atomic_ref sum(*element++);
    Code old = sum.load(std::memory_order_relaxed);
    while (!sum.compare_exchange_weak(old, narrow(widen(old) + addend), std::memory_order_relaxed)) {
    }
  }
}

void add_values(std::span<const float> values, shunt_dtype dtype, std::byte* destination) {
  if (dtype == SHUNT_DTYPE_BF16) {
    add_atomically<uint16_t>(values, destination, to_bf16, from_bf16);
  } else if (dtype == SHUNT_DTYPE_F16) {
    add_atomically<uint16_t>(values, destination, to_f16, from_f16);
  } else {
    const auto same = [](float value) { return value; };
    add_atomically<float>(values, destination, same, same);
  }
}

void run_linear(const LinearOutput& output, const Job& job) {
  const Patch& patch = job.patch;
  Sums sums;
  compute_products(job.b, job, nullptr, sums);
  for (int row = 0; row < patch.rows.count; ++row) {
    const std::span values = std::span(sums[row]).first(patch.columns.count);
    if (output.row_weights != nullptr) {
      for (float& value : values) value *= output.row_weights[patch.rows.first + row];
    }
    std::byte* start = output.row_addresses != nullptr ? output.row_addresses[patch.rows.first + row] : job.c.row(row);
    std::byte* destination = start + int64_t{patch.columns.first} * bytes_of(job.c.dtype);
    (output.reduce ? add_values : store_values)(values, job.c.dtype, destination);
  }
}

void run_activated(const ActivatedOutput& output, const Weights& up_matrix, const Job& job) {
  const Patch& patch = job.patch;
  const auto rounded = [](float value) { return from_bf16(to_bf16(value)); };
  Sums gate;
  Sums second;
  compute_products(job.b, job, output.row_weights, gate);
  if (output.activation.has_gate()) compute_products(up_matrix, job, output.row_weights, second);
  const Sums& up = output.activation.has_gate() ? second : gate;
  for (int row = 0; row < patch.rows.count; ++row) {
    const std::span values = std::span(gate[row]).first(patch.columns.count);
    for (size_t i = 0; i < values.size(); ++i) values[i] = output.activation(rounded(values[i]), rounded(up[row][i]));
    encode(values, output.rows, patch.rows.first + row, patch.columns.first);
  }
}

// Its n is 0 if the group is invalid. The extra group is group -1.
Job make_job(const GemmParams& params, const Problem& problem, const Tile& tile) {
  const Groups& groups = params.groups;
  const GemmOperands& operands = params.operands(tile.group < 0);
  Job job{.a = operands.a, .b = operands.b, .c = operands.linear.c, .n = problem.n};
  Patch& patch = job.patch;
  patch.rows = tile.rows;
  patch.a_sources = operands.a_sources;
  if (groups.layout == GroupLayout::kGeneral) {
    const GeneralGroup group = general_group(params, tile.group, problem);
    if (!group.valid) return {};
    job.a = group.a;
    job.b = group.b;
    job.c = group.c;
    patch.rows.first += tile.batch * problem.m;
    patch.expert = tile.batch;
  } else if (tile.group >= 0) {
    patch.rows.first += groups.first_row(tile.group);
    patch.expert = groups.expert(tile.group);
  }

  const int32_t step = params.config.tile_k;
  patch.k.first = tile.k_tiles.first * step;
  patch.k.count = smaller(tile.k_tiles.count * step, problem.k - patch.k.first);
  job.adds_bias = tile.part == 0;

  if (params.linear.part_addresses != nullptr) {
    job.c.data = params.linear.part_addresses[groups.part(tile.group)] + tile.rows.first * job.c.stride_bytes;
  } else if (job.c.data != nullptr) {
    job.c.data = job.c.row(patch.rows.first + int64_t{tile.part} * params.linear.part_rows);
  }
  return job;
}

void run_block(const GemmParams& params, int64_t index) {
  const auto block = static_cast<int>(index);
  const Tiling tiling = params.tiling();
  const WithExtraGroup<Groups> problems{params.extra, params.groups};
  TileScheduler scheduler(tiling, problems, block, params.config.grid);
  for (WorkItem item = scheduler.next(); item.valid; item = scheduler.next()) {
    const Problem problem = problems[item.group];
    item.group -= params.extra.count();
    const GemmOperands& operands = params.operands(item.group < 0);
    const Tile tile = make_tile(tiling, problem, params.groups.split_k, item, block % tiling.cta_group);
    Job job = make_job(params, problem, tile);
    const int32_t end = smaller(tile.first_column + params.config.tile_n, job.n);
    for (int32_t column = tile.first_column; column < end; column += kPatchColumns) {
      job.patch.columns = {column, smaller(end - column, kPatchColumns)};
      if (params.is_activated()) {
        run_activated(operands.activated, operands.up, job);
      } else {
        run_linear(operands.linear, job);
      }
    }
  }
}

}  // namespace

void launch(Device& device, Stream stream, const GemmParams& params) {
  enqueue_loop(device, stream, params, params.config.grid, run_block);
}

}  // namespace shunt::cpu
