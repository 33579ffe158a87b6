// One rank's end of a group of ranks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "capi.h"
#include "core/device/device.h"
#include "core/peer/signal.h"
#include "core/peer/symmetric_tensor.h"
#include "transport/hosts.h"
#include "transport/nccl/library.h"

namespace shunt {

struct Agreement;
class Health;
class PeerMemory;
class Traffic;
class Window;
struct Ticket;

namespace nccl {
class Network;
struct Endpoint;
}  // namespace nccl

// Checks a mesh's description and fills in its defaults.
shunt_mesh_desc checked_mesh_desc(const shunt_mesh_desc& desc);

// `abort` and `check_alive` may be called from any thread at any time.
class Mesh {
 public:
  // Whether the ticket carries an id for a new NCCL communicator, which costs opening NCCL.
  enum class Offer : uint8_t { kNoId, kId };

  Mesh(std::shared_ptr<Device> device, std::shared_ptr<PeerMemory> memory, const shunt_mesh_desc& desc);
  ~Mesh();
  Mesh(const Mesh&) = delete;
  Mesh& operator=(const Mesh&) = delete;

  const std::shared_ptr<Device>& device() const { return device_; }
  PeerMemory& memory() const { return *memory_; }
  // Once the ranks have connected, these two tell what was found, and until then what is expected.
  const shunt_mesh_desc& desc() const { return desc_; }
  const Hosts& hosts() const { return hosts_; }
  Traffic& traffic() const { return *traffic_; }

  // How this rank reaches `rank`. Throws until the ranks have connected.
  shunt_peer_info peer(int rank) const;

  // Throws if a time-out or an abort has finished the mesh.
  void check_alive() const;
  void abort();
  SpinLimit spin_limit() const;

  // The blocks (on the CPU, threads) that may wait for peers at once. The same on all ranks, once they have connected.
  int budget() const { return budget_; }
  bool is_on_one_gpu() const { return is_on_one_gpu_; }

  SymmetricTensor find_shared(const void* tensor, int64_t bytes) const;

  void export_ticket(void* destination, Offer offer);
  // For a rank that has seen no tickets yet: an id, if a communicator is likely to need one from it.
  Offer likely_offer() const;
  void connect(const void* tickets, size_t bytes);
  void connect_through(nccl::Comm parent);

  // The two steps of `connect`. Every rank's `agree` has the same outcome, so the ranks of one process need only one.
  Agreement agree(const void* tickets, size_t bytes) const;
  void join(const Agreement& agreement);
  // True if joining would make communicators. The ranks must then meet again, with these offers.
  bool needs_nccl_ids(const Agreement& agreement) const;
  Offer needed_offer(const Agreement& agreement) const;

 private:
  friend class Window;

  nccl::Endpoint endpoint() const;
  void add(Window& window);
  void remove(Window& window);
  std::vector<Window*> unconnected() const;
  std::vector<Window*> windows_of(const Ticket& own) const;
  void check_same_ranks(std::span<const Ticket> tickets) const;
  void map_windows(const Agreement& agreement, std::span<Window* const> windows);

  std::shared_ptr<Device> device_;
  std::shared_ptr<PeerMemory> memory_;
  shunt_mesh_desc asked_;  // checked, with its defaults
  shunt_mesh_desc desc_;
  Hosts hosts_;
  std::shared_ptr<Health> health_;
  std::unique_ptr<Traffic> traffic_;
  uint64_t serial_;
  int budget_;
  bool is_on_one_gpu_ = false;

  mutable std::mutex mutex_;      // guards all that follows
  std::vector<Window*> windows_;  // in the order of their making
  int connects_ = 0;
  std::vector<uint64_t> members_;              // a digest of each rank's mesh, from the first connect
  std::vector<std::string> fallback_reasons_;  // [num_ranks] if AUTO took NCCL, and otherwise empty
  std::optional<nccl::UniqueId> nccl_id_;
  std::unique_ptr<nccl::Network> network_;
};

}  // namespace shunt
