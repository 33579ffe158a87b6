#include "transport/connect/rendezvous.h"

#include <future>
#include <utility>
#include <vector>

#include "core/base/error.h"
#include "transport/connect/agreement.h"
#include "transport/connect/ticket.h"

namespace shunt {

void connect_local(std::span<Mesh* const> meshes) {
  std::vector<std::byte> tickets(meshes.size() * SHUNT_TICKET_BYTES);
  const auto agree = [&](const auto& offer_of) {
    for (size_t at = 0; at < meshes.size(); ++at)
      meshes[at]->export_ticket(&tickets[at * SHUNT_TICKET_BYTES], offer_of(*meshes[at]));
    return meshes[0]->agree(tickets.data(), tickets.size());
  };
  for (size_t at = 0; at < meshes.size(); ++at) {
    const shunt_mesh_desc& desc = meshes[at]->desc();
    if (const int first = meshes[0]->desc().num_ranks; desc.num_ranks != first) {
      fail(SHUNT_ERROR_MISMATCH, "mesh: num_ranks is {} on rank 0 and {} on rank {}", first, desc.num_ranks, at);
    }
    require(std::cmp_equal(desc.num_ranks, meshes.size()), "num_ranks is {}, but the meshes were made for {}",
            meshes.size(), desc.num_ranks);
    require(std::cmp_equal(desc.rank, at), "meshes[{}] is rank {}; they must be in rank order", at, desc.rank);
  }
  Agreement agreement = agree([](const Mesh& /*mesh*/) { return Mesh::Offer::kNoId; });
  if (agreement.hosts.count() == 1) {
    for (Mesh* mesh : meshes) mesh->join(agreement);
    return;
  }
  if (meshes[0]->needs_nccl_ids(agreement))
    agreement = agree([&](const Mesh& mesh) { return mesh.needed_offer(agreement); });
  // Across hosts a rank waits for its peers, so each needs a thread.
  std::vector<std::future<void>> connects;
  for (Mesh* mesh : meshes) {
    connects.push_back(std::async(std::launch::async, [&, mesh] { mesh->join(agreement); }));
  }
  for (std::future<void>& connect : connects) connect.get();
}

void connect_with(Mesh& mesh, shunt_all_gather_function all_gather, void* user_data) {
  std::vector<std::byte> mine(SHUNT_TICKET_BYTES);
  std::vector<std::byte> all(mine.size() * mesh.desc().num_ranks);
  const auto meet = [&](Mesh::Offer offer) {
    try {
      mesh.export_ticket(mine.data(), offer);
    } catch (...) {
      write_refusal(mine.data());  // the caller's all-gather may have no time-out
      all_gather(user_data, mine.data(), all.data(), mine.size());
      throw;
    }
    if (const int32_t result = all_gather(user_data, mine.data(), all.data(), mine.size()); result != 0) {
      fail(SHUNT_ERROR_BACKEND, "all_gather returned {}", result);
    }
    return mesh.agree(all.data(), all.size());
  };
  Agreement agreement = meet(Mesh::Offer::kNoId);
  if (mesh.needs_nccl_ids(agreement)) agreement = meet(mesh.needed_offer(agreement));
  mesh.join(agreement);
}

}  // namespace shunt
