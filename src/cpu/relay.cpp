// The launches that carry tokens between hosts.
#include <bitset>
#include <cstring>

#include "cpu/device.h"
#include "cpu/launchers.h"

namespace shunt::cpu {
namespace {

void pack_parcel(const PackParams& params, int64_t index) {
  const auto host = static_cast<int>(index);
  const Parcel parcel = params.relay.parcel(params.relay.box_for(host), {params.own.num_tokens});
  int32_t served = 0;
  for (int32_t token = 0; token < params.own.num_tokens; ++token) {
    const int first = params.first_choice(host, token);
    params.list(host, token, first, served);
    if (first < 0) continue;
    std::memcpy(parcel.message(served++), params.messages + token * parcel.message_bytes, parcel.message_bytes);
  }
  params.close(host, served);
}

void forward_token(const ForwardParams& params, int client, const Parcel& parcel, int32_t token) {
  const int32_t place = parcel.place_of(token);
  std::bitset<SHUNT_MAX_RANKS> has_message;
  for (int choice = 0; choice < params.relay.top_k; ++choice) {
    params.pass_on(client, parcel, token, choice);
    const int peer = place >= 0 ? params.peer_of(parcel, token, choice) : ForwardParams::kNoPeer;
    if (peer == ForwardParams::kNoPeer) continue;
    params.count(peer, !has_message[peer]);
    if (params.peers != nullptr && !has_message[peer])
      std::memcpy(params.message_at(peer, client, token), parcel.message(place), parcel.message_bytes);
    has_message.set(peer);
  }
}

void forward_parcel(const ForwardParams& params, int64_t index) {
  if (params.spin_limit.has_given_up()) return;
  const auto client = static_cast<int>(index);
  const Parcel parcel = params.arrived(client);
  for (int32_t token = 0; token < params.relay.most_tokens; ++token) forward_token(params, client, parcel, token);
}

}  // namespace

void launch(Device& device, Stream stream, const PackParams& params) {
  enqueue_loop(device, stream, params, params.relay.num_hosts, pack_parcel);
}

void launch(Device& device, Stream stream, const ForwardParams& params) {
  enqueue_loop(device, stream, params, params.relay.num_clients, forward_parcel);
}

}  // namespace shunt::cpu
