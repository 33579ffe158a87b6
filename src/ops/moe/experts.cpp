#include "ops/moe/experts.h"

#include "ops/common/operands.h"

namespace shunt {

Experts::Experts(const Shape& shape, WorkspaceLayout& layout)
    : shape_(shape), activations_(layout.add<std::byte>(activations(shape.capacity).bytes())) {}

Experts::Configs Experts::configure(const Load& load, const shunt_context_info& device) const {
  const GemmShape gate_up{.format = shape_.format,
                          .num_matrices = 2,
                          .n = shape_.intermediate,
                          .k = shape_.hidden,
                          .num_groups = shape_.count,
                          .expected_rows = load.expected_rows,
                          .most_rows = load.most_rows_per_expert};
  GemmShape down = gate_up;
  down.num_matrices = 1;
  down.n = shape_.hidden;
  down.k = shape_.intermediate;
  down.max_split_k = load.max_split_k;
  return {choose_gemm_config(gate_up, device, shape_.gate_up_override),
          choose_gemm_config(down, device, shape_.down_override)};
}

Experts::Matrices Experts::checked_matrices(Named gate, Named up, Named down, OverlapCheck& overlaps) const {
  const auto checked = [&](const Named& matrix, int64_t n, int64_t k) {
    const Weights weights = checked_weights(matrix.weights, shape_.count, n, k, shape_.format, matrix.name);
    overlaps.reads(matrix.name, weights, shape_.count, n, k);
    return weights;
  };
  return {checked(gate, shape_.intermediate, shape_.hidden), checked(up, shape_.intermediate, shape_.hidden),
          checked(down, shape_.hidden, shape_.intermediate)};
}

void Experts::run(const Queue& queue, const Configs& configs, const Input& input, const Matrices& matrices,
                  const LinearOutput& output, const Workspace& workspace) const {
  Groups groups = input.groups;
  const EncodedRows activated = activations(groups.rows).at(activations_.in(workspace));
  const auto counter = [&](const GemmConfig& config, int index) {
    return input.tile_counters != nullptr && config.claims_tiles ? input.tile_counters + index : nullptr;
  };
  groups.n = shape_.intermediate;
  groups.k = shape_.hidden;
  queue.push(GemmParams{.config = configs.gate_up,
                        .groups = groups,
                        .a = input.rows,
                        .b = matrices.gate,
                        .up = matrices.up,
                        .activated = {shape_.activation, activated},
                        .early_weights = input.sizes_come_early,
                        .tile_counter = counter(configs.gate_up, 0)});
  groups.n = shape_.hidden;
  groups.k = shape_.intermediate;
  groups.split_k = configs.down.split_k;
  queue.push(GemmParams{.config = configs.down,
                        .groups = groups,
                        .a = activated,
                        .b = matrices.down,
                        .linear = output,
                        .early_weights = true,
                        .tile_counter = counter(configs.down, 1)});
}

}  // namespace shunt
