#include "ops/moe/experts.h"

#include <bit>
#include <climits>

#include "ops/common/operands.h"

namespace shunt {

Experts::Experts(const Shape& shape, WorkspaceLayout& layout)
    : shape_(shape), activations_(layout.add<std::byte>(activations(shape.capacity).bytes())) {}

Experts::Configs Experts::configure(const Load& load, const shunt_context_info& device) const {
  const GemmShape gate_up{.format = shape_.format,
                          .num_matrices = shape_.activation.has_gate() ? 2 : 1,
                          .n = shape_.intermediate,
                          .k = shape_.hidden,
                          .num_groups = shape_.count,
                          .expected_rows = load.expected_rows,
                          .most_rows = load.most_rows_per_expert};
  GemmShape down = gate_up;
  down.num_matrices = 1;
  down.n = shape_.hidden;
  down.k = shape_.intermediate;
  down.max_split_k = shape_.is_batch_invariant ? 1 : load.max_split_k;
  Configs configs{choose_gemm_config(gate_up, device, shape_.gate_up_override),
                  choose_gemm_config(down, device, shape_.down_override)};
  configs.gate_up.is_batch_invariant = configs.down.is_batch_invariant = shape_.is_batch_invariant;
  return configs;
}

Experts::Matrices Experts::checked_matrices(Named gate, Named up, Named down, OverlapCheck& overlaps) const {
  const auto checked = [&](const Named& matrix, int64_t n, int64_t k) {
    const Weights weights = checked_weights(matrix.weights, shape_.count, n, k, shape_.format, matrix.name);
    overlaps.reads(matrix.name, weights, shape_.count, n, k);
    return weights;
  };
  const bool has_gate = shape_.activation.has_gate();
  require(has_gate || gate.weights == nullptr, "{} is set, but experts with {} have no gate", gate.name,
          kActivationNames.of(shape_.activation.kind));
  return {has_gate ? checked(gate, shape_.intermediate, shape_.hidden) : Weights{},
          checked(up, shape_.intermediate, shape_.hidden), checked(down, shape_.hidden, shape_.intermediate)};
}

Experts::Launches Experts::launches(const Configs& configs, const Input& input, const Matrices& matrices,
                                    const LinearOutput& output, const Workspace& workspace) const {
  const EncodedRows activated = activations(input.groups.rows).at(activations_.in(workspace));
  const auto make = [&](const GemmOperands& operands, const GemmConfig& config, int32_t n, int32_t k, int index) {
    GemmParams gemm{operands, config, input.groups};
    gemm.groups.n = n;
    gemm.groups.k = k;
    gemm.groups.split_k = config.split_k;
    gemm.early_weights = index > 0 || input.sizes_come_early;
    if (input.signals != nullptr) gemm.tile_counter = &input.signals->tile_counters[index];
    return gemm;
  };
  const bool has_gate = shape_.activation.has_gate();
  return {make({.a = input.rows,
                .a_sources = input.sources,
                .b = has_gate ? matrices.gate : matrices.up,
                .up = has_gate ? matrices.up : Weights{},
                .activated = {shape_.activation, activated, input.row_weights}},
               configs.gate_up, shape_.intermediate, shape_.hidden, 0),
          make({.a = activated, .b = matrices.down, .linear = output}, configs.down, shape_.hidden, shape_.intermediate,
               1)};
}

void Experts::Launches::absorb(const Launches& others) {
  const auto as_group = [](const GemmParams& gemm) {
    const GemmOperands& operands = gemm;
    return ExtraGroup{{gemm.groups.rows, gemm.groups.n, gemm.groups.k, 1}, operands};
  };
  gate_up.extra = as_group(others.gate_up);
  down.extra = as_group(others.down);
}

void Experts::Launches::hand_over(GemmSignals& signals, int32_t free_rows) {
  if (gate_up.config.grid > GemmSignals::kMaxBlocks) return;
  const auto groups = static_cast<uint32_t>(gate_up.groups.num_groups + gate_up.extra.count());
  gate_up.handover = down.handover = {.finished_runs = signals.finished_runs.data(),
                                      .blocks = gate_up.config.grid,
                                      .run_shift = static_cast<int32_t>(std::bit_width((groups - 1) >> CHAR_BIT)),
                                      .free_rows = free_rows};
}

}  // namespace shunt
