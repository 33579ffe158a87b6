#include "checkpoint/layer.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <optional>
#include <utility>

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

void check_format(int32_t is_given, shunt_format format, std::string_view name) {
  check_enum(format, kFormatNames, text("desc.{}", name));
  require(is_given != 0 || format == 0, "desc.{} is {}, but desc.has_{} is 0", name, kFormatNames.of(format), name);
}

// Leaves out the experts that lack the matrix.
template <class Member>
std::vector<StoredMatrix> from_each(std::span<const StoredExpert> experts, Member member) {
  std::vector<StoredMatrix> picked;
  for (const StoredExpert& expert : experts) {
    if (const std::optional<StoredMatrix> matrix = expert.*member) picked.push_back(*matrix);
  }
  return picked;
}

// Such a tensor is copied whole, and gate and up become strided views of it.
bool can_stay_interleaved(const StoredMatrix& both, Format format) {
  return both.is_copied_to(format) && both.dense_codes() != nullptr && format.weight_block_rows() == 1 &&
         !format.is_packed();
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
  check_format(desc.has_format, desc.format, "format");
  check_format(desc.has_shared_format, desc.shared_format, "shared_format");
  const int32_t num_experts = checkpoint.config().describe(desc.layer).num_experts;
  const std::vector<int32_t> ids = local_experts(desc, num_experts);

  StoredLayer stored(checkpoint, desc.layer);
  std::vector<StoredExpert> experts;
  experts.reserve(ids.size());
  for (const int32_t id : ids) experts.push_back(stored.expert(id));
  const LayerFormats formats = formats_to_load(stored, experts, desc);

  upload_router(stored.router(), num_experts);
  const auto [gate, up, down] = place(experts, formats.routed);
  weights_ = {.struct_size = sizeof weights_,
              .gate = gate,
              .up = up,
              .down = down,
              .router = &router_,
              .shared_score = upload_floats({stored.shared().score}),
              .router_norm = upload_floats({stored.router().norm}),
              .latent_norm = upload_floats({stored.shared().latent_norm}),
              .vector_dtype = SHUNT_DTYPE_F32};
  place_shared(stored.shared(), formats.shared);
  if (is_of_version_1(desc)) shorten_to_version_1();
  run_transfers(*device_, stored.tensors(), std::exchange(transfers_, {}), {desc.progress, desc.user_data});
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

void Layer::upload_router(const StoredRouter& stored, int32_t num_experts) {
  router_ = {.struct_size = sizeof router_,
             .matrix = upload(stored.matrix.data, stored.matrix.extent().size()),
             .logit_bias = upload_floats({stored.logit_bias}),
             .choice_bias = upload_floats({stored.choice_bias}),
             .dtype = static_cast<shunt_dtype>(stored.matrix.element),
             .expert_scales = upload_floats({stored.expert_scales})};
  if (!stored.id_table) return;
  const std::vector<int32_t> table = stored.id_table->to_ids(num_experts - 1);
  router_.id_table = static_cast<const int32_t*>(upload(table.data(), table.size() * sizeof(int32_t)));
  router_.id_table_rows = stored.id_table->shape[0];
}

// Makes room for the matrices, dense and one after another, and notes the transfers that will fill it.
shunt_weights Layer::stack(std::span<const StoredMatrix> matrices, const Encoding& encoding) {
  const Format format = encoding.format;
  const WeightBytes each = weight_bytes(format, matrices[0].n, matrices[0].k);
  const size_t zero_points_each = encoding.has_zero_points ? each.scales / format.scale_bytes() : 0;
  std::byte* data = allocate(matrices.size() * each.data);
  std::byte* scales = allocate(matrices.size() * each.scales);
  std::byte* zero_points = allocate(matrices.size() * zero_points_each);
  auto* tensor_scales =
      format.has_tensor_scale() ? reinterpret_cast<float*>(allocate(matrices.size() * sizeof(float))) : nullptr;
  for (size_t slot = 0; slot < matrices.size(); ++slot) {
    transfers_.push_back({matrices[slot], encoding, data + slot * each.data, scales + slot * each.scales,
                          zero_points + slot * zero_points_each,
                          tensor_scales != nullptr ? tensor_scales + slot : nullptr});
  }
  return {.struct_size = sizeof(shunt_weights),
          .data = data,
          .scales = scales,
          .tensor_scales = tensor_scales,
          .format = format.id,
          .zero_points = reinterpret_cast<const uint8_t*>(zero_points),
          .scale_dtype = encoding.scale_dtype};
}

// Adds the matrices' biases, and gives the struct an address that lasts.
const shunt_weights* Layer::keep(shunt_weights stacked, std::span<const StoredMatrix> matrices) {
  std::vector<Grid> biases;
  for (const StoredMatrix& matrix : matrices) biases.push_back(matrix.bias);
  stacked.bias = upload_floats(biases);
  return &matrices_.emplace_back(stacked);
}

// Gate, up and down get one encoding, since a kernel may take two of them at once.
Layer::Matrices Layer::place(std::span<const StoredExpert> experts, Format format) {
  if (experts.empty()) return {};
  std::vector<StoredMatrix> all;
  for (const StoredExpert& expert : experts) std::ranges::copy(expert.matrices(), std::back_inserter(all));
  const Encoding encoding = choose_encoding(format, all);
  const auto stack_of = [&](const std::vector<StoredMatrix>& matrices) {
    return matrices.empty() ? nullptr : keep(stack(matrices, encoding), matrices);
  };

  const std::vector<StoredMatrix> gates = from_each(experts, &StoredExpert::gate);
  const std::vector<StoredMatrix> ups = from_each(experts, &StoredExpert::up);
  const std::vector<StoredMatrix> downs = from_each(experts, &StoredExpert::down);
  const std::vector<StoredMatrix> interleaved = from_each(experts, &StoredExpert::interleaved);
  if (interleaved.size() != experts.size() || !can_stay_interleaved(interleaved[0], format)) {
    return {stack_of(gates), stack_of(ups), stack_of(downs)};
  }
  const shunt_weights both = stack(interleaved, encoding);
  return {keep(alternate_rows(both, 0, ups[0].n, ups[0].k), gates),
          keep(alternate_rows(both, 1, ups[0].n, ups[0].k), ups), stack_of(downs)};
}

void Layer::place_shared(const StoredShared& shared, Format format) {
  if (shared.experts) {
    const auto [gate, up, down] = place({&*shared.experts, 1}, format);
    weights_.shared_gate = gate;
    weights_.shared_up = up;
    weights_.shared_down = down;
  }
  const auto place_one = [&](const std::optional<StoredMatrix>& matrix) -> const shunt_weights* {
    if (!matrix) return nullptr;
    const std::span one(&*matrix, 1);
    return keep(stack(one, choose_encoding(format, one)), one);
  };
  weights_.latent_in = place_one(shared.latent_in);
  weights_.latent_out = place_one(shared.latent_out);
}

// A program may copy these structs, and its copy must not claim more bytes than it has. Only INT4, which version 1.0
// lacks, can need a later field here.
void Layer::shorten_to_version_1() {
  weights_.struct_size = offsetof(shunt_moe_weights, latent_in);
  router_.struct_size = offsetof(shunt_router, expert_scales);
  for (shunt_weights& matrix : matrices_) {
    if (matrix.zero_points != nullptr || matrix.scale_dtype != SHUNT_DTYPE_BF16) continue;
    matrix.struct_size = offsetof(shunt_weights, zero_points);
  }
}

}  // namespace shunt::checkpoint
