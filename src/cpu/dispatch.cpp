// The launches that move tokens: to local rows, to peers, and from peers to local rows. A role split only decides which
// of a GPU's warps does what, so it does not appear here.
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

// Encodes a token into the first row that it is given, and copies that to the others.
class TokenWriter {
 public:
  TokenWriter(const Matrix& input, int64_t token, int32_t width) : input_(input), token_(token), width_(width) {}

  void write(const EncodedRow& row) {
    if (first_.rows.data != nullptr) {
      copy_row(first_, row, width_);
      return;
    }
    first_ = row;
    Piece piece;
    for_each_piece(width_, [&](int32_t column, int32_t count) {
      encode(load_piece(input_.row(token_), input_.dtype, column, count, piece), row.rows, row.index, column);
    });
  }

 private:
  Matrix input_;
  int64_t token_;
  int32_t width_;
  EncodedRow first_;
};

void encode_token(const EncodeParams& params, int64_t token) {
  TokenWriter writer(params.input, token, params.roles.hidden);
  for (int choice = 0; choice < params.top_k; ++choice) {
    const int64_t row = params.choice_rows != nullptr ? params.choice_rows[token * params.top_k + choice] : token;
    if (row >= 0) writer.write({params.rows, row});
  }
}

EncodedRows messages_in(const std::byte* segment, const DispatchBufferLayout& layout) {
  return layout.messages(segment + layout.messages_offset());
}

void send_message(const SendParams& params, int64_t token) {
  const int top_k = params.layout.top_k;
  TokenWriter writer(params.input, token, params.layout.hidden);
  std::array<bool, SHUNT_MAX_RANKS> sent{};
  for (const int32_t route : std::span(params.own.routes + token * top_k, top_k)) {
    if (route < 0) continue;
    const int peer = params.slots.owner(route);
    if (std::exchange(sent[peer], true)) continue;
    EncodedRows messages = messages_in(params.all_to_all.to(peer), params.layout);
    messages.tensor_scale = params.tensor_scale;
    writer.write({messages, token});
  }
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
    // Only now, since a peer's copy of a message may be the one that the others are copied from.
    for (int peer = 0; peer < params.all_to_all.signals.num_ranks; ++peer) {
      send_tables(params, peer);
      params.all_to_all.signals.publish(peer);
    }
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
