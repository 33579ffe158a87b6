#include "transport/window.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>

#include "core/base/error.h"
#include "core/base/per_process.h"
#include "transport/connect/identity.h"

namespace shunt {
namespace {

// How the ranks of one process find each other's blocks, by the serial in a ticket.
class Directory {
 public:
  void add(uint64_t serial, const std::shared_ptr<Block>& block) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(blocks_, [](const auto& entry) { return entry.second.expired(); });
    blocks_[serial] = block;
  }

  std::shared_ptr<Block> find(uint64_t serial) {
    const std::scoped_lock lock(mutex_);
    const auto entry = blocks_.find(serial);
    return entry != blocks_.end() ? entry->second.lock() : nullptr;
  }

 private:
  std::mutex mutex_;
  std::map<uint64_t, std::weak_ptr<Block>> blocks_;
};

}  // namespace

Window::Window(std::shared_ptr<Mesh> mesh, WindowSpec spec, std::function<void(const Window&)> on_connected)
    : mesh_(std::move(mesh)),
      spec_(std::move(spec)),
      on_connected_(std::move(on_connected)),
      group_(RankGroup::of(mesh_->desc(), spec_.settings.cluster_axis)),
      serial_(next_serial()),
      table_(mesh_->device(), SHUNT_MEMORY_DEVICE, group_.size * sizeof(std::byte*)) {
  mesh_->check_alive();
  allocate(spec_.bytes(mesh_->desc()));
  mesh_->add(*this);
}

Window::~Window() { mesh_->remove(*this); }

void Window::check_connected() const {
  require(connected_, "the mesh has not connected since this {} plan was made; every rank must connect first",
          spec_.settings.operation);
}

void Window::allocate(size_t bytes) {
  block_.reset();
  bytes_ = 0;
  block_ = mesh_->memory().allocate(std::max<size_t>(bytes, 1));
  bytes_ = bytes;
  if (const auto& words = spec_.first_words; !words.empty()) {
    mesh_->device()->upload(data(), words.data(), words.size() * sizeof(uint32_t));
  }
  PerProcess<Directory>::get().add(serial_, block_);
}

WindowRecord Window::record() const {
  WindowRecord record{.serial = serial_, .bytes = bytes_, .cluster_axis = spec_.settings.cluster_axis};
  std::strncpy(record.operation.data(), spec_.settings.operation, record.operation.size() - 1);
  if (!is_over_nccl()) record.handle = block_->handle();
  return record;
}

void Window::map_peers(std::span<const Ticket> tickets, int index) {
  std::vector<std::shared_ptr<Block>> peers;
  bool all_in_process = true;
  for (int member = 0; member < group_.size; ++member) {
    const int rank = group_.rank(member);
    const WindowRecord& record = tickets[rank].windows[index];
    if (tickets[rank].process == process_identity()) {
      peers.push_back(PerProcess<Directory>::get().find(record.serial));
      require(peers.back() != nullptr, "rank {} destroyed its {} before this rank connected", rank, record.name());
      continue;
    }
    all_in_process = false;
    if (record.handle == BlockHandle{}) {
      fail(SHUNT_ERROR_UNSUPPORTED, "rank {} cannot share its {} with other processes; set the transport to NCCL", rank,
           record.name());
    }
    try {
      peers.push_back(mesh_->memory().open(record.handle, std::max<size_t>(record.bytes, 1)));
    } catch (const Error& error) {
      fail(error.status(), "the {} of rank {} cannot be mapped, perhaps because that rank has gone: {}", record.name(),
           rank, error.what());
    }
  }
  if (all_in_process) block_->withdraw_handle();
  peers_ = std::move(peers);
}

void Window::use_nccl(nccl::Communicator* communicator) {
  if (bytes_ != spec_.nccl_bytes) allocate(spec_.nccl_bytes);
  if (communicator != nullptr)
    exchange_ = std::make_unique<nccl::Exchange>(*communicator, std::chrono::milliseconds(mesh_->desc().timeout_ms));
}

void Window::complete() {
  if (!is_over_nccl()) {
    std::vector<std::byte*> table(group_.size);
    for (int member = 0; member < group_.size; ++member) table[member] = at(member);
    mesh_->device()->upload(table_.get(), table.data(), table.size() * sizeof(std::byte*));
  }
  if (on_connected_) on_connected_(*this);
  connected_ = true;
}

}  // namespace shunt
