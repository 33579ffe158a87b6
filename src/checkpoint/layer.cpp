#include "checkpoint/layer.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "checkpoint/storages.h"
#include "core/base/arguments.h"
#include "core/base/partition.h"
#include "core/formats/weight_conversion.h"

namespace shunt::checkpoint {
namespace {

// The experts in this rank's slots.
std::vector<int32_t> local_experts(const shunt_layer_desc& desc, int32_t num_experts) {
  check_range(desc.num_ranks, 0, SHUNT_MAX_RANKS, "desc.num_ranks");
  const int num_ranks = larger(desc.num_ranks, 1);
  check_range(desc.rank, 0, num_ranks - 1, "desc.rank", "it is one of num_ranks");

  std::vector<int32_t> slots(num_experts);
  if (desc.slot_experts != nullptr) {
    check_aligned(desc.slot_experts, alignof(int32_t), "desc.slot_experts");
    check_range(desc.num_slots, 1, SHUNT_MAX_EXPERTS, "desc.num_slots");
    slots.assign(desc.slot_experts, desc.slot_experts + desc.num_slots);
    for (const int32_t expert : slots) {
      check_range(expert, 0, num_experts - 1, "an entry of desc.slot_experts", "it is one of the model's experts");
    }
  } else {
    require(desc.num_slots == 0 || desc.num_slots == num_experts,
            "desc.num_slots is {} for {} experts, but desc.slot_experts is null", desc.num_slots, num_experts);
    std::iota(slots.begin(), slots.end(), 0);
  }
  const Partition partition(std::ssize(slots), num_ranks);
  return {slots.begin() + partition.rank_start(desc.rank), slots.begin() + partition.rank_end(desc.rank)};
}

template <class Pick>
auto from_each(std::span<const StoredExpert> experts, const Pick& pick) {
  std::vector<decltype(pick(experts[0]))> picked;
  for (const StoredExpert& expert : experts) picked.push_back(pick(expert));
  return picked;
}

// A layer has one format, and converting a matrix to it would change the model without the caller having asked.
void check_same_format(const StoredExpert& expert, const StoredMatrix& first) {
  for (const StoredMatrix* matrix : {&expert.gate, &expert.up, &expert.down}) {
    if (matrix->format.id == first.format.id || (matrix->is_lenient && first.is_lenient)) continue;
    unsupported(*matrix->path,
                "{} is {}, but {} is {}; a layer has one format, so ask for one (desc.has_format) to convert them",
                matrix->name, matrix->format.name(), first.name, first.format.name());
  }
}

// Such a tensor is copied whole, and gate and up become strided views of it.
bool can_stay_interleaved(const StoredMatrix& both, Format format) {
  return both.is_stored_as(format) && both.codes.is_dense() && format.weight_block_rows() == 1;
}

// The even or the odd rows of dense [2 * n, k] matrices.
shunt_weights alternate_rows(shunt_weights both, int parity, int64_t n, int64_t k) {
  const Format format{both.format};
  both.data = static_cast<const std::byte*>(both.data) + parity * format.code_bytes(k);
  both.row_stride = 2 * k;
  both.expert_stride = n * both.row_stride;
  both.scales = static_cast<const std::byte*>(both.scales) + parity * format.blocks(k) * format.scale_bytes();
  both.scale_row_stride = 2 * format.blocks(k);
  both.scale_expert_stride = n * both.scale_row_stride;
  return both;
}

}  // namespace

Layer::Layer(std::shared_ptr<Device> device, const Checkpoint& checkpoint, const shunt_layer_desc& desc)
    : device_(std::move(device)) {
  check_enum(desc.format, kFormatNames, "desc.format");
  const Format asked{desc.format};
  require(desc.has_format != 0 || desc.format == 0, "desc.format is {}, but desc.has_format is 0",
          kFormatNames.of(desc.format));
  const std::vector<int32_t> ids = local_experts(desc, checkpoint.config().moe.num_experts);

  StoredLayer stored(checkpoint, desc.layer);
  const StoredRouter& router = stored.router();
  const std::optional<StoredExpert>& shared = stored.shared_experts();
  std::vector<StoredExpert> experts;
  experts.reserve(ids.size());
  for (const int32_t id : ids) experts.push_back(stored.expert(id));
  if (desc.has_format != 0) {
    format_ = asked;
  } else {
    const StoredMatrix first = stored.first_matrix();
    format_ = first.format;
    for (const StoredExpert& expert : experts) check_same_format(expert, first);
    if (shared) check_same_format(*shared, first);
  }
  check_widths(checkpoint.config(), format_);

  router_ = {.struct_size = sizeof router_,
             .matrix = upload(router.matrix.data, router.matrix.extent().size()),
             .logit_bias = upload_floats({router.logit_bias}),
             .choice_bias = upload_floats({router.choice_bias}),
             .dtype = static_cast<shunt_dtype>(router.matrix.element)};
  weights_ = {.struct_size = sizeof weights_, .router = &router_};

  std::vector<Transfer> transfers;
  if (!experts.empty()) {
    routed_ = place(experts, transfers);
    weights_.gate = &routed_.gate;
    weights_.up = &routed_.up;
    weights_.down = &routed_.down;
  }
  if (shared) {
    shared_ = place({&*shared, 1}, transfers);
    weights_.shared_gate = &shared_.gate;
    weights_.shared_up = &shared_.up;
    weights_.shared_down = &shared_.down;
  }
  run_transfers(*device_, format_, transfers, {desc.progress, desc.user_data});
}

std::byte* Layer::allocate(size_t bytes) {
  return bytes > 0 ? memory_.emplace_back(device_, SHUNT_MEMORY_DEVICE, bytes).get() : nullptr;
}

const void* Layer::upload(const void* source, size_t bytes) {
  std::byte* destination = allocate(bytes);
  if (bytes > 0) device_->upload(destination, source, bytes);
  return destination;
}

// Uploads the grids one after another, as F32. Returns null if they are empty.
const float* Layer::upload_floats(const std::vector<Grid>& grids) {
  std::vector<float> all;
  for (const Grid& grid : grids) {
    const std::vector<float> values = grid.to_floats();
    all.insert(all.end(), values.begin(), values.end());
  }
  return static_cast<const float*>(upload(all.data(), all.size() * sizeof(float)));
}

// Makes room for the matrices, dense and one after another, and notes the transfers that will fill it.
shunt_weights Layer::stack(const std::vector<StoredMatrix>& matrices, std::vector<Transfer>& transfers) {
  const WeightBytes each = weight_bytes(format_, matrices[0].codes.rows, matrices[0].codes.columns);
  std::byte* data = allocate(matrices.size() * each.data);
  std::byte* scales = allocate(matrices.size() * each.scales);
  auto* tensor_scales =
      format_.has_tensor_scale() ? reinterpret_cast<float*>(allocate(matrices.size() * sizeof(float))) : nullptr;
  for (size_t slot = 0; slot < matrices.size(); ++slot) {
    transfers.push_back({matrices[slot], data + slot * each.data, scales + slot * each.scales,
                         tensor_scales != nullptr ? tensor_scales + slot : nullptr});
  }
  return {.struct_size = sizeof(shunt_weights),
          .data = data,
          .scales = scales,
          .tensor_scales = tensor_scales,
          .format = format_.id};
}

Layer::Matrices Layer::place(std::span<const StoredExpert> experts, std::vector<Transfer>& transfers) {
  const auto stack_of = [&](StoredMatrix StoredExpert::* member) {
    return stack(from_each(experts, [&](const StoredExpert& expert) { return expert.*member; }), transfers);
  };
  const auto bias_of = [&](StoredMatrix StoredExpert::* member) {
    return upload_floats(from_each(experts, [&](const StoredExpert& expert) { return (expert.*member).bias; }));
  };

  Matrices placed;
  const StoredExpert& first = experts[0];
  if (first.interleaved && can_stay_interleaved(*first.interleaved, format_)) {
    const shunt_weights both =
        stack(from_each(experts, [](const StoredExpert& expert) { return *expert.interleaved; }), transfers);
    placed.gate = alternate_rows(both, 0, first.gate.codes.rows, first.gate.codes.columns);
    placed.up = alternate_rows(both, 1, first.up.codes.rows, first.up.codes.columns);
  } else {
    placed.gate = stack_of(&StoredExpert::gate);
    placed.up = stack_of(&StoredExpert::up);
  }
  placed.down = stack_of(&StoredExpert::down);
  placed.gate.bias = bias_of(&StoredExpert::gate);
  placed.up.bias = bias_of(&StoredExpert::up);
  placed.down.bias = bias_of(&StoredExpert::down);
  return placed;
}

}  // namespace shunt::checkpoint
