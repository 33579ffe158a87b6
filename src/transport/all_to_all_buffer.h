// The memory and the transport behind an AllToAll.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "core/peer/all_to_all.h"
#include "transport/all_to_all_spec.h"
#include "transport/connect/plan_settings.h"
#include "transport/mesh.h"

namespace shunt {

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
  // Later exchanges over NCCL carry only the sections' rows for so many tokens. With 0 they carry whole segments.
  void limit_tokens(int64_t tokens);
  // NCCL only: queues the all-to-all.
  void exchange(Stream stream) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shunt
