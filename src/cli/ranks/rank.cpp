#include "ranks/rank.h"

namespace shunt::cli {

Rank::Rank(const shunt_context_desc& context, const shunt_mesh_desc& mesh)
    : index_(mesh.rank), context_(shunt_context_create, &context) {
  if (mesh.num_ranks > 1) mesh_ = Mesh(shunt_mesh_create, context_.get(), &mesh);
  check(shunt_stream_create(context_.get(), &stream_));
}

Rank::~Rank() { shunt_stream_destroy(context(), stream_); }

int Rank::host_of(int rank) const {
  return mesh() != nullptr ? query<shunt_peer_info>(shunt_mesh_get_peer, mesh(), rank).host : 0;
}

Array Rank::allocate(size_t bytes, shunt_memory kind) const {
  void* pointer = nullptr;
  check(shunt_memory_allocate(context(), kind, bytes, &pointer));
  return {{pointer, [context = context()](void* memory) { shunt_memory_free(context, memory); }}, bytes};
}

Array Rank::allocate_peer_visible(size_t bytes) const {
  if (mesh() == nullptr || bytes == 0) return allocate(bytes);
  const auto buffer = std::make_shared<Buffer>(shunt_buffer_create, mesh(), bytes);
  void* pointer = nullptr;
  check(shunt_buffer_get_pointer(buffer->get(), &pointer));
  return {{buffer, pointer}, bytes};
}

Array Rank::workspace_for(const Plan& plan) const {
  return allocate(query<shunt_sizes>(shunt_plan_get_sizes, plan.get()).workspace_bytes);
}

void Rank::copy(void* destination, const void* source, size_t bytes) const {
  if (bytes > 0) check(shunt_memory_copy(context(), destination, source, bytes, stream_));
}

void Rank::fill(const Array& array, int byte) const {
  if (array.size() > 0) check(shunt_memory_fill(context(), array.data(), byte, array.size(), stream_));
}

void Rank::synchronize() const { check(shunt_stream_synchronize(context(), stream_)); }

void Rank::finish(const Plan& plan) const {
  synchronize();
  check(shunt_plan_poll(plan.get()));
}

void Rank::copy_now(void* destination, const void* source, size_t bytes) const {
  copy(destination, source, bytes);
  synchronize();
}

}  // namespace shunt::cli
