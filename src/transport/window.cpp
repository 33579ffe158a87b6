#include "transport/window.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>

#include "core/base/error.h"
#include "core/base/per_process.h"
#include "transport/connect/hand_over.h"
#include "transport/connect/identity.h"
#include "transport/nccl/network.h"
#include "transport/traffic.h"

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

void Messages::add(Message::Direction direction, int member, const void* data, int64_t bytes) {
  if (bytes == 0) return;
  auto* address = static_cast<std::byte*>(const_cast<void*>(data));
  list_.push_back({direction, group_.rank(member), address, static_cast<size_t>(bytes)});
}

Window::Window(std::shared_ptr<Mesh> mesh, WindowSpec spec, std::function<void(const Window&)> on_connected)
    : mesh_(std::move(mesh)),
      spec_(std::move(spec)),
      on_connected_(std::move(on_connected)),
      group_(RankGroup::of(mesh_->desc(), spec_.settings.cluster_axis)),
      hosts_(mesh_->hosts().of(group_)),
      serial_(next_serial()),
      table_(mesh_->device(), SHUNT_MEMORY_DEVICE, group_.size * sizeof(std::byte*)),
      messages_(group_) {
  mesh_->check_alive();
  allocate();
  mesh_->add(*this);
}

Window::~Window() { mesh_->remove(*this); }

void Window::check_connected() const {
  require(connected_, "the mesh has not connected since this {} plan was made; every rank must connect first",
          spec_.settings.operation);
}

void Window::allocate() {
  const auto [bytes, words] = spec_.lay_out(*this);
  bytes_ = bytes;
  pipe_bytes_ = spans_hosts() && !spec_.holds_tensors ? mesh_->memory().pipe_bytes(group_.size) : 0;
  block_bytes_ = std::max(pipe_bytes_ + bytes, hand_over_bytes(group_.size));
  block_ = mesh_->memory().allocate(block_bytes_);
  block_serial_ = next_serial();
  mesh_->device()->upload(data(), words.data(), words.size() * sizeof(uint32_t));
  PerProcess<Directory>::get().add(block_serial_, block_);
}

WindowRecord Window::record() const {
  WindowRecord record{.serial = serial_,
                      .block_serial = block_serial_,
                      .bytes = block_bytes_,
                      .hosts = hosts_.digest(),
                      .handle = block_->handle(),
                      .cluster_axis = spec_.settings.cluster_axis};
  std::strncpy(record.operation.data(), spec_.settings.operation, record.operation.size() - 1);
  return record;
}

Host Window::mapped() const {
  const bool has_pipes = !spec_.holds_tensors && mesh_->memory().pipe_bytes(group_.size) > 0;
  return has_pipes ? Host{0, group_.size} : host();
}

std::vector<std::shared_ptr<Block>> Window::open(std::span<const Ticket> tickets, std::span<const WindowRecord> records,
                                                 Host among) const {
  std::vector<std::shared_ptr<Block>> blocks(group_.size);
  for (int member = among.first; member < among.end(); ++member) {
    const int rank = group_.rank(member);
    const WindowRecord& record = records[member];
    if (tickets[rank].process == process_identity()) {
      blocks[member] = PerProcess<Directory>::get().find(record.block_serial);
      require(blocks[member] != nullptr, "rank {} destroyed its {} before this rank connected", rank, record.name());
      continue;
    }
    if (record.handle == BlockHandle{}) {
      fail(SHUNT_ERROR_UNSUPPORTED, "rank {} cannot share its {} with other processes; set the transport to NCCL", rank,
           record.name());
    }
    try {
      blocks[member] = mesh_->memory().open(record.handle, record.bytes);
    } catch (const Error& error) {
      fail(error.status(), "the {} of rank {} cannot be mapped, perhaps because that rank has gone: {}", record.name(),
           rank, error.what());
    }
  }
  return blocks;
}

std::vector<WindowRecord> Window::hand_over(std::span<const Ticket> tickets, std::span<const WindowRecord> records) {
  const Host among = mapped();
  const std::vector<std::shared_ptr<Block>> boards = open(tickets, records, among);
  allocate();
  std::vector<WindowRecord> replaced(group_.size);
  std::ranges::copy(
      hand_over_records(*mesh_->device(), *mesh_->health_, std::span(boards).subspan(among.first, among.size),
                        records.subspan(among.first, among.size), group_.own - among.first, record()),
      replaced.begin() + among.first);
  return replaced;
}

void Window::map_peers(std::span<const Ticket> tickets, int index, const Hosts& hosts) {
  hosts_ = hosts.of(group_);
  std::vector<WindowRecord> records(group_.size);
  bool is_laid_out = true;
  for (int member = 0; member < group_.size; ++member) {
    const Ticket& ticket = tickets[group_.rank(member)];
    records[member] = ticket.windows[index];
    is_laid_out &= records[member].hosts == records.front().hosts;
    settings_differ_ |=
        spans_hosts() && !std::ranges::equal(ticket.settings_of(index), tickets[group_.rank(0)].settings_of(index));
  }
  is_laid_out &= records.front().hosts == hosts_.digest() && !settings_differ_;
  if (!is_laid_out && !spec_.holds_tensors) records = hand_over(tickets, records);
  const Host among = mapped();
  peers_ = open(tickets, records, among);
  bool all_in_process = true;
  for (int member = among.first; member < among.end(); ++member)
    all_in_process &= tickets[group_.rank(member)].process == process_identity();
  if (all_in_process) block_->withdraw_handle();
}

void Window::complete() {
  std::vector<std::byte*> table(group_.size);
  for (int member = host().first; member < host().end(); ++member) table[member] = at(member);
  mesh_->device()->upload(table_.get(), table.data(), table.size() * sizeof(std::byte*));
  if (pipe_bytes_ > 0) {
    exchange_ = mesh_->memory().open_pipes(peers_, group_, mesh_->spin_limit());
  } else if (spans_hosts() && !spec_.holds_tensors) {
    exchange_ = mesh_->network_->make_exchange();
  }
  if (on_connected_) on_connected_(*this);
  connected_ = true;
}

void Window::queue_messages(Stream stream) const {
  exchange_->queue(stream, messages_.list_);
  for (const Message& message : messages_.list_) {
    if (message.is_send()) mesh_->traffic().add(message.rank, static_cast<int64_t>(message.bytes));
  }
}

}  // namespace shunt
