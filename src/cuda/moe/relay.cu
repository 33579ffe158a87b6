// The kernels that carry tokens between hosts: into parcels, and from those to the ranks of a host.
#include "cuda/launch.h"
#include "cuda/launchers.h"
#include "cuda/ptx/numbers.cuh"

namespace shunt::cuda {
namespace {

// 2 KiB of a message, in a warp's registers.
class MessagePiece {
 public:
  static constexpr int kVectorsPerLane = 4;
  static constexpr int kVectors = kVectorsPerLane * kWarpSize;

  // A message of no bytes still has one piece.
  SHUNT_HD static int count(int64_t message_bytes) {
    return larger(ceil_div(static_cast<int>(message_bytes / kVectorBytes), kVectors), 1);
  }

  SHUNT_DEVICE MessagePiece(const std::byte* message, int64_t message_bytes, int piece)
      : first_(piece * kVectors + lane_index()), end_(static_cast<int>(message_bytes / kVectorBytes)) {
#pragma unroll
    for (int i = 0; i < kVectorsPerLane; ++i) {
      if (index(i) < end_) vectors_[i] = reinterpret_cast<const uint4*>(message)[index(i)];
    }
  }

  SHUNT_DEVICE void store(std::byte* message) const {
#pragma unroll
    for (int i = 0; i < kVectorsPerLane; ++i) {
      if (index(i) < end_) reinterpret_cast<uint4*>(message)[index(i)] = vectors_[i];
    }
  }

 private:
  SHUNT_DEVICE int index(int i) const { return first_ + i * kWarpSize; }

  int first_;
  int end_;
  uint4 vectors_[kVectorsPerLane] = {};
};

// A warp for each piece of each token of each parcel. Calls visit(parcel's index, token, piece).
template <class Visit>
SHUNT_DEVICE void for_each_piece(int parcels, int tokens, int64_t message_bytes, const Visit& visit) {
  const int pieces = MessagePiece::count(message_bytes);
  for (int64_t task = grid_warp_index(); task < int64_t{parcels} * tokens * pieces; task += grid_warps()) {
    const auto message = static_cast<int>(task / pieces);
    visit(message / tokens, message % tokens, static_cast<int>(task % pieces));
  }
}

// A block for each host, and a thread for each token.
__global__ void __launch_bounds__(kWideBlock) list_tokens(const __grid_constant__ PackParams params) {
  static_assert(kWideBlock == kWarpSize * kWarpSize);
  __shared__ int32_t warp_totals[kWarpSize];
  follow_previous_kernel();
  const int warp = warp_index();
  for (int host = block_index(); host < params.relay.num_hosts; host += grid_blocks()) {
    int32_t served = 0;
    for (int32_t base = 0; base < params.own.num_tokens; base += kWideBlock) {
      const int32_t token = base + thread_index();
      const bool exists = token < params.own.num_tokens;
      const int first = exists ? params.first_choice(host, token) : -1;
      const uint32_t lanes = __ballot_sync(kAllLanes, first >= 0);
      if (lane_index() == 0) warp_totals[warp] = __popc(lanes);
      __syncthreads();
      const int32_t total = warp_totals[lane_index()];
      const int32_t earlier = served + __reduce_add_sync(kAllLanes, lane_index() < warp ? total : 0) +
                              __popc(lanes & ((1U << lane_index()) - 1));
      served += __reduce_add_sync(kAllLanes, total);
      if (exists) params.list(host, token, first, earlier);
      __syncthreads();
    }
    if (thread_index() == 0) params.close(host, served);
  }
}

__global__ void __launch_bounds__(kWideBlock) pack_messages(const __grid_constant__ PackParams params) {
  follow_previous_kernel();
  const RelayLayout& relay = params.relay;
  for_each_piece(relay.num_hosts, params.own.num_tokens, relay.message_bytes, [&](int host, int token, int piece) {
    const Parcel parcel = relay.written_parcel(relay.box_for(host));
    const int32_t place = parcel.place_of(token);
    if (place < 0) return;
    MessagePiece(params.messages + token * relay.message_bytes, relay.message_bytes, piece)
        .store(parcel.message(place));
  });
}

// A lane for each choice. Of those that one peer serves, the first carries the message. The launch that follows
// publishes these writes: see exchange_signals.
__global__ void __launch_bounds__(kWideBlock) forward_parcels(const __grid_constant__ ForwardParams params) {
  follow_previous_kernel();
  if (uniform(params.spin_limit.has_given_up() ? 1 : 0) != 0) return;
  const RelayLayout& relay = params.relay;
  for_each_piece(relay.num_clients, relay.most_tokens, relay.message_bytes, [&](int client, int token, int piece) {
    const Parcel parcel = params.arrived(client);
    const int32_t place = uniform(parcel.place_of(token));
    const bool has_choice = lane_index() < relay.top_k;
    const int peer = has_choice && place >= 0 ? params.peer_of(parcel, token, lane_index()) : ForwardParams::kNoPeer;
    const bool is_first = __ffs(static_cast<int>(__match_any_sync(kAllLanes, peer))) - 1 == lane_index();
    uint32_t carriers = __ballot_sync(kAllLanes, is_first && peer != ForwardParams::kNoPeer);
    if (piece == 0 && has_choice) {
      params.pass_on(client, parcel, token, lane_index());
      if (peer != ForwardParams::kNoPeer) params.count(peer, is_first);
    }
    if (carriers == 0 || params.peers == nullptr) return;
    const MessagePiece message(parcel.message(place), relay.message_bytes, piece);
    for (; carriers != 0; carriers &= carriers - 1) {
      const int target = __shfl_sync(kAllLanes, peer, __ffs(static_cast<int>(carriers)) - 1);
      message.store(params.message_at(target, client, token));
    }
  });
}

const KernelEntry kListTokens(list_tokens);
const KernelEntry kPackMessages(pack_messages);
const KernelEntry kForwardParcels(forward_parcels);

LaunchShape warp_per_piece(const Device& device, int parcels, int tokens, int64_t message_bytes) {
  return warp_per_task(device, int64_t{parcels} * tokens * MessagePiece::count(message_bytes));
}

}  // namespace

void launch(Device& device, Stream stream, const PackParams& params) {
  const RelayLayout& relay = params.relay;
  const LaunchShape block_per_host{.blocks = std::min(relay.num_hosts, device.info().sm_budget), .threads = kWideBlock};
  launch_on(device, stream, kListTokens, block_per_host, params);
  if (relay.message_bytes == 0 || params.own.num_tokens == 0) return;
  launch_on(device, stream, kPackMessages,
            warp_per_piece(device, relay.num_hosts, params.own.num_tokens, relay.message_bytes), params);
}

void launch(Device& device, Stream stream, const ForwardParams& params) {
  const RelayLayout& relay = params.relay;
  launch_on(device, stream, kForwardParcels,
            warp_per_piece(device, relay.num_clients, relay.most_tokens, relay.message_bytes), params);
}

}  // namespace shunt::cuda
