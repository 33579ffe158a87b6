// The launches that move tokens: to local rows, to peers, and from peers to local rows.
#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <utility>

#include "cpu/device.h"
#include "cpu/launchers.h"
#include "cpu/pieces.h"

namespace shunt::cpu {
namespace {

struct EncodedRow {
  EncodedRows rows;
  int64_t index = 0;
};

void copy_row(const EncodedRow& from, const EncodedRow& to, int32_t width) {
  const Format format = from.rows.format;
  std::memcpy(to.rows.row(to.index), from.rows.row(from.index), format.code_bytes(width));
  for (int64_t block = 0; block < format.blocks(width); ++block) {
    std::memcpy(to.rows.scale(to.index, block), from.rows.scale(from.index, block), format.scale_bytes());
  }
}

// The rows that one token goes to.
using Targets = std::array<EncodedRow, SHUNT_MAX_TOP_K + 1>;

// With the split off, the token is encoded straight into the first target, which the others then copy.
void write_directly(const Matrix& input, int64_t token, int32_t width, std::span<const EncodedRow> targets) {
  const EncodedRow& first = targets.front();
  Piece piece;
  for_each_piece(width, [&](int32_t column, int32_t count) {
    encode(load_piece(input.row(token), input.dtype, column, count, piece), first.rows, first.index, column);
  });
  for (const EncodedRow& target : targets.subspan(1)) copy_row(first, target, width);
}

// One trip of the copy warp that starts at thread `leader`. Each lane loads its own item, and they share the scales.
void copy_trip(const Matrix& input, int64_t token, const RoleSplit& roles, int leader, int trip,
               const EncodedRows& message) {
  std::array<float, kWarpSize * kItemElements> values;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const int64_t column = roles.copy_item(leader + lane, trip) * kItemElements;
    load_values(input.row(token) + column * bytes_of(input.dtype), input.dtype,
                std::span(values).subspan(lane * kItemElements, kItemElements));
  }
  encode(values, message, 0, roles.copy_item(leader, trip) * kItemElements);
}

// With the split on, the warps of a GPU's block run one after another. The copy warps fill a staging message, and the
// publisher whose turn it is delivers it.
void write_by_roles(const Matrix& input, int64_t token, const RoleSplit& roles, std::span<const EncodedRow> targets) {
  std::array<std::byte, RoleSplit::kMaxMessageBytes> staging{};
  const EncodedRows& rows = targets.front().rows;
  EncodedRows message = DispatchBufferLayout{.hidden = roles.hidden, .format = rows.format}.messages(staging.data());
  message.tensor_scale = rows.tensor_scale;
  for (int leader = 0; leader < roles.block_size; leader += kWarpSize) {
    if (roles.is_copy_role(leader)) {
      for (int trip = 0; trip < roles.n_trips; ++trip) copy_trip(input, token, roles, leader, trip, message);
    } else if (roles.is_publisher_role(leader) &&
               roles.publisher_role_index(leader) == token % RoleSplit::kPublisherWarps) {
      for (const EncodedRow& target : targets) copy_row({message}, target, roles.hidden);
    }
  }
}

void write_token(const Matrix& input, int64_t token, const RoleSplit& roles, std::span<const EncodedRow> targets) {
  if (targets.empty()) return;
  if (roles.enabled()) {
    write_by_roles(input, token, roles, targets);
  } else {
    write_directly(input, token, roles.hidden, targets);
  }
}

void encode_token(const EncodeParams& params, int64_t token) {
  Targets targets;
  size_t count = 0;
  if (params.tokens.data != nullptr) targets[count++] = {params.tokens, token};
  for (int choice = 0; choice < params.top_k; ++choice) {
    const int64_t row = params.choice_rows != nullptr ? params.choice_rows[token * params.top_k + choice] : token;
    if (row >= 0) targets[count++] = {params.rows, row};
  }
  write_token(params.input, token, params.roles, std::span(targets).first(count));
}

EncodedRows messages_in(const std::byte* segment, const DispatchBufferLayout& layout) {
  return layout.messages(segment + layout.messages_offset());
}

void send_message(const SendParams& params, int64_t token) {
  const int top_k = params.layout.top_k;
  Targets targets;
  size_t count = 0;
  std::array<bool, SHUNT_MAX_RANKS> sent{};
  for (const int32_t route : std::span(params.own.routes + token * top_k, top_k)) {
    if (route < 0) continue;
    const int peer = params.slots.owner(route);
    if (std::exchange(sent[peer], true)) continue;
    EncodedRows messages = messages_in(params.all_to_all.to(peer), params.layout);
    messages.tensor_scale = params.tensor_scale;
    targets[count++] = {messages, token};
  }
  write_token(params.input, token, params.roles, std::span(targets).first(count));
}

void send_tables(const SendParams& params, int peer) {
  const Choices::Source& own = params.own;
  const int32_t choices = own.num_tokens * params.layout.top_k;
  std::byte* segment = params.all_to_all.to(peer);
  *reinterpret_cast<int32_t*>(segment) = own.num_tokens;
  std::copy_n(own.routes, choices, reinterpret_cast<int32_t*>(segment + DispatchBufferLayout::routes_offset()));
  if (own.weights == nullptr) return;
  std::copy_n(own.weights, choices, reinterpret_cast<float*>(segment + params.layout.weights_offset()));
}

// The lanes of the warp that publishes completion divide the peers among them.
void publish_completion(const SendParams& params) {
  const Signals& signals = params.all_to_all.signals;
  for (int thread = 0; thread < params.roles.block_size; ++thread) {
    if (!params.roles.publishes_completion(thread)) continue;
    for (int peer = thread % kWarpSize; peer < signals.num_ranks; peer += kWarpSize) signals.publish(peer);
  }
}

void spread_message(const SpreadParams& params, int source, int32_t token) {
  const Choices& choices = params.choices;
  const EncodedRow message{messages_in(choices.all_to_all.from(source), choices.layout), token};
  for (const int32_t row : std::span(params.choice_rows + choices.table_index(source, token), choices.layout.top_k)) {
    // A late peer may rewrite its count after a time-out, so this entry may be one that the sort never wrote.
    if (row >= 0 && row < params.capacity) copy_row(message, {params.rows, row}, choices.layout.hidden);
  }
}

}  // namespace

void launch(Device& device, Stream stream, const EncodeParams& params) {
  enqueue_loop(device, stream, params, params.num_tokens, encode_token);
}

void launch(Device& device, Stream stream, const SendParams& params) {
  enqueue(device, stream, [params](ThreadPool& pool) {
    pool.parallel_for(params.own.num_tokens, [&](int64_t token) { send_message(params, token); });
    for (int peer = 0; peer < params.all_to_all.signals.num_ranks; ++peer) send_tables(params, peer);
    // No peer is told before all messages are written, since its copy may be the one that the others are copied from.
    publish_completion(params);
  });
}

void launch(Device& device, Stream stream, const SignalParams& params) {
  enqueue(device, stream, [params](ThreadPool& /*pool*/) {
    const Signals& signals = params.signals;
    if (params.publish) {
      for (int peer = 0; peer < signals.num_ranks; ++peer) signals.publish(peer);
    }
    if (!params.await) return;
    // After one wait has failed the rest return at once, but still acquire what the live peers have sent.
    for (int peer = 0; peer < signals.num_ranks; ++peer) signals.await(peer);
    signals.finish();
  });
}

void launch(Device& device, Stream stream, const SpreadParams& params) {
  enqueue(device, stream, [params](ThreadPool& pool) {
    for (int source = 0; source < params.choices.num_sources(); ++source) {
      pool.parallel_for(params.choices.source(source).num_tokens,
                        [&](int64_t token) { spread_message(params, source, static_cast<int32_t>(token)); });
    }
  });
}

}  // namespace shunt::cpu
