// The memory and the transport behind a Mailbox.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "core/mailbox.h"
#include "transport/mesh.h"
#include "transport/terms.h"

namespace shunt {

struct PostSpec {
  int64_t segment_bytes = 0;    // that one rank may write for one peer; a multiple of 128
  bool shared_segment = false;  // senders write disjoint bytes, or add, so over peer memory one segment serves them all
  // Needed unless the plan's own protocol keeps an exchange from overtaking the last one's readers.
  bool double_buffered = false;
};

class Post {
 public:
  // What a Post allocates on each rank. `mesh` has been checked.
  static size_t bytes(const PostSpec& spec, const shunt_mesh_desc& mesh);

  // `operation` and the settings' names are static strings.
  Post(std::shared_ptr<Mesh> mesh, const char* operation, const PostSpec& spec, std::vector<Setting> settings);
  Post(Post&&) noexcept;
  Post& operator=(Post&&) noexcept;
  ~Post();

  // Throws unless the mesh has connected since this was made.
  const Mailbox& mailbox() const;

  bool is_over_nccl() const;
  // NCCL only: the local buffer of num_ranks segments that Mailbox::to points into.
  std::byte* send_buffer() const;
  // NCCL only: queues the all-to-all of whole segments.
  void exchange(Stream stream) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shunt
