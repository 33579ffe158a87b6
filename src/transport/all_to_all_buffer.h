// The memory and the transport behind an AllToAll.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "core/peer/all_to_all.h"
#include "transport/connect/plan_settings.h"
#include "transport/mesh.h"

namespace shunt {

struct AllToAllSpec {
  int64_t segment_bytes = 0;    // that one rank may write for one peer; a multiple of 128
  bool shared_segment = false;  // senders write disjoint bytes, or add, so over peer memory they share one segment
  // Needed unless the plan's own protocol keeps an exchange from overtaking the last one's readers.
  bool double_buffered = false;
};

class AllToAllBuffer {
 public:
  // What an AllToAllBuffer allocates on each rank. `mesh` has been checked.
  static size_t bytes(const AllToAllSpec& spec, const shunt_mesh_desc& mesh);

  // `operation` and the settings' names are static strings.
  AllToAllBuffer(std::shared_ptr<Mesh> mesh, const char* operation, const AllToAllSpec& spec,
                 std::vector<Setting> settings);
  AllToAllBuffer(AllToAllBuffer&&) noexcept;
  AllToAllBuffer& operator=(AllToAllBuffer&&) noexcept;
  ~AllToAllBuffer();

  // Throws unless the mesh has connected since this was made.
  const AllToAll& all_to_all() const;

  bool is_over_nccl() const;
  // NCCL only: the local buffer of num_ranks segments that AllToAll::to points into.
  std::byte* send_buffer() const;
  // NCCL only: queues the all-to-all of whole segments.
  void exchange(Stream stream) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shunt
