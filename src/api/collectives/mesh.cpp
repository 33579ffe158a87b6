#include <vector>

#include "api/guard.h"
#include "api/handles.h"
#include "ops/collectives/make_mesh.h"
#include "transport/buffer.h"
#include "transport/connect/rendezvous.h"

using namespace shunt;
using api::guarded;

struct shunt_buffer {
  std::unique_ptr<Window> window;
};

namespace {

Mesh& mesh_of(const shunt_mesh* mesh) { return *not_null(mesh, "mesh").mesh; }

}  // namespace

shunt_status shunt_mesh_create(shunt_context* context, const shunt_mesh_desc* desc, shunt_mesh** mesh) {
  return api::create(mesh, "mesh", [&] {
    const auto& device = api::device_of(context);
    return make_mesh(device, read_struct(desc, "desc"));
  });
}

shunt_status shunt_mesh_export(shunt_mesh* mesh, void* ticket) {
  return guarded([&] {
    Mesh& own = mesh_of(mesh);
    check_pointer(ticket, 1, "ticket");
    own.export_ticket(ticket, own.likely_offer());
  });
}

shunt_status shunt_mesh_connect(shunt_mesh* mesh, const void* tickets, size_t bytes) {
  return guarded([&] {
    Mesh& own = mesh_of(mesh);
    check_pointer(tickets, 1, "tickets");
    own.connect(tickets, bytes);
  });
}

shunt_status shunt_mesh_connect_local(shunt_mesh* const* meshes, int32_t num_ranks) {
  return guarded([&] {
    check_pointer(static_cast<const void*>(meshes), alignof(shunt_mesh*), "meshes");
    check_range(num_ranks, 1, SHUNT_MAX_RANKS, "num_ranks");
    std::vector<Mesh*> all(num_ranks);
    for (int rank = 0; rank < num_ranks; ++rank) {
      require(meshes[rank] != nullptr, "meshes[{}] is null", rank);
      all[rank] = meshes[rank]->mesh.get();
    }
    connect_local(all);
  });
}

shunt_status shunt_mesh_connect_with(shunt_mesh* mesh, shunt_all_gather_function all_gather, void* user_data) {
  return guarded([&] {
    Mesh& own = mesh_of(mesh);
    require(all_gather != nullptr, "all_gather is null");
    connect_with(own, all_gather, user_data);
  });
}

shunt_status shunt_mesh_connect_nccl(shunt_mesh* mesh, void* nccl_comm) {
  return guarded([&] {
    Mesh& own = mesh_of(mesh);
    check_pointer(nccl_comm, 1, "nccl_comm");
    own.connect_through(nccl_comm);
  });
}

shunt_status shunt_mesh_get_desc(const shunt_mesh* mesh, shunt_mesh_desc* desc) {
  return guarded([&] { write_struct(mesh_of(mesh).desc(), desc, "desc"); });
}

shunt_status shunt_mesh_get_peer(const shunt_mesh* mesh, int32_t rank, shunt_peer_info* info) {
  return guarded([&] { write_struct(mesh_of(mesh).peer(rank), info, "info"); });
}

shunt_status shunt_mesh_poll(const shunt_mesh* mesh) {
  return guarded([&] { mesh_of(mesh).check_alive(); });
}

shunt_status shunt_mesh_abort(shunt_mesh* mesh) {
  return guarded([&] { mesh_of(mesh).abort(); });
}

void shunt_mesh_destroy(shunt_mesh* mesh) { delete mesh; }

shunt_status shunt_buffer_create(shunt_mesh* mesh, size_t bytes, shunt_buffer** buffer) {
  return api::create(buffer, "buffer", [&] { return make_buffer(not_null(mesh, "mesh").mesh, bytes); });
}

shunt_status shunt_buffer_get_pointer(const shunt_buffer* buffer, void** pointer) {
  return guarded([&] {
    const Window& window = *not_null(buffer, "buffer").window;
    not_null(pointer, "pointer") = window.data();
  });
}

void shunt_buffer_destroy(shunt_buffer* buffer) { delete buffer; }
