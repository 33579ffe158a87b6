// The kernels that move tokens: to local rows, to peers, and from peers to local rows.
#include "core/formats/per_format.h"
#include "cuda/launch.h"
#include "cuda/launchers.h"
#include "cuda/moe/encode.cuh"
#include "cuda/moe/sort.cuh"

namespace shunt::cuda {
namespace {

struct EncodeJob {
  static constexpr bool kSendsToPeers = false;

  EncodeParams params;

  SHUNT_HD const Matrix& input() const { return params.input; }
  SHUNT_HD int num_tokens() const { return params.num_tokens; }
  SHUNT_HD const RoleSplit& roles() const { return params.roles; }
  SHUNT_HD Format format() const { return params.rows.format; }
  SHUNT_DEVICE const float* tensor_scale() const { return params.rows.tensor_scale; }
  SHUNT_DEVICE int64_t scale_block_bytes() const { return params.rows.scale_block_bytes; }
  SHUNT_DEVICE const EncodedRows& tokens() const { return params.tokens; }

  SHUNT_DEVICE Target target(int token) const {
    if (lane_index() >= params.top_k) return {};
    const int32_t* rows = params.choice_rows;
    return Target::of(params.rows, rows != nullptr ? rows[token * params.top_k + lane_index()] : token);
  }

  SHUNT_DEVICE void begin() const { params.is_independent ? wait_unless(true) : follow_previous_kernel(); }

  // The kernel ends after the previous one in any case, since the next relies on both.
  SHUNT_DEVICE void finish() const {
    if (params.is_independent) follow_previous_kernel();
  }
};

struct SendJob {
  static constexpr bool kSendsToPeers = true;

  SendParams params;
  // The host works these out, so that the kernel looks nothing up in the format table.
  int64_t message_bytes = params.layout.message_bytes();
  int64_t code_bytes = format().code_bytes(params.layout.hidden);
  int64_t scale_bytes = format().scale_bytes();

  SHUNT_HD const Matrix& input() const { return params.input; }
  SHUNT_HD int num_tokens() const { return params.own.num_tokens; }
  SHUNT_HD const RoleSplit& roles() const { return params.roles; }
  SHUNT_HD Format format() const { return params.layout.format; }
  SHUNT_DEVICE const float* tensor_scale() const { return params.tensor_scale; }
  SHUNT_DEVICE int64_t scale_block_bytes() const { return scale_bytes; }
  SHUNT_DEVICE static EncodedRows tokens() { return {}; }

  // Of a token's choices that one rank serves, the first carries the message.
  SHUNT_DEVICE Target target(int token) const {
    const int top_k = params.layout.top_k;
    const int32_t route = lane_index() < top_k ? params.own.routes[token * top_k + lane_index()] : -1;
    const int peer = route >= 0 ? params.slots.owner(route) : -1;
    const bool is_first = __ffs(static_cast<int>(__match_any_sync(kAllLanes, peer))) - 1 == lane_index();
    if (peer < 0 || !is_first) return {};
    std::byte* message = params.all_to_all.to(peer) + params.layout.messages_offset() + token * message_bytes;
    return {message, message + code_bytes};
  }

  SHUNT_DEVICE static void begin() { follow_previous_kernel(); }

  // Every thread's writes reach the peer's acquire by one chain: the block barrier, the counter (release and acquire
  // at device scope), then the last block's system-scope release, which is cumulative over all of them. Publishers have
  // waited in full for their TMA stores, whose completion makes them ordinary writes of that thread.
  SHUNT_DEVICE void finish() const {
    send_tables();
    __syncthreads();
    if (!roles().publishes_completion(thread_index())) return;
    const Signals& signals = params.all_to_all.signals;
    const ::cuda::atomic_ref<uint32_t, ::cuda::thread_scope_device> arrivals(*signals.arrivals);
    const uint32_t before = lane_index() == 0 ? arrivals.fetch_add(1, order::memory_order_acq_rel) : 0;
    if (uniform(before) + 1 != gridDim.x) return;
    __syncwarp();  // orders lane 0's acquire before the other lanes' releases
    if (lane_index() == 0) arrivals.store(0, order::memory_order_relaxed);
    for (int peer = lane_index(); peer < signals.num_ranks; peer += kWarpSize) signals.publish(peer);
  }

 private:
  // A warp takes 128 choices for one peer. There is always a first task for each peer, to carry the count.
  SHUNT_DEVICE void send_tables() const {
    const int choices = num_tokens() * params.layout.top_k;
    const int num_ranks = params.all_to_all.signals.num_ranks;
    const int tasks = larger(ceil_div(choices, kItemsPerTask), 1) * num_ranks;
    for (int task = grid_warp_index(); task < tasks; task += grid_warps()) {
      std::byte* segment = params.all_to_all.to(task % num_ranks);
      if (task < num_ranks && lane_index() == 0) *reinterpret_cast<int32_t*>(segment) = num_tokens();
      const auto copy = [&]<class T>(const T* source, int64_t offset) {
        const int first = task / num_ranks * kItemsPerTask + lane_index();
        T values[kItemsInFlight];
#pragma unroll
        for (int i = 0; i < kItemsInFlight; ++i) {
          if (first + i * kWarpSize < choices) values[i] = source[first + i * kWarpSize];
        }
#pragma unroll
        for (int i = 0; i < kItemsInFlight; ++i) {
          if (first + i * kWarpSize < choices)
            reinterpret_cast<T*>(segment + offset)[first + i * kWarpSize] = values[i];
        }
      };
      copy(params.own.routes, DispatchBufferLayout::routes_offset());
      if (params.own.weights != nullptr) copy(params.own.weights, params.layout.weights_offset());
    }
  }
};

template <shunt_format kFormat, bool kSplit, class Job>
__global__ void __launch_bounds__(kWideBlock) encode(const __grid_constant__ Job job) {
  job.begin();
  if constexpr (kSplit) {
    encode_by_roles<kFormat>(job);
  } else {
    encode_directly<kFormat>(job);
  }
  job.finish();
}

constexpr int kMaxStagingBytes = RoleSplit::kPublisherWarps * RoleSplit::kMaxMessageBytes;

template <class Job>
struct EncodeKernels {
  PerActivationFormat<KernelEntry> direct{
      []<shunt_format kFormat>(FormatConstant<kFormat>) { return KernelEntry(encode<kFormat, false, Job>); }};
  PerActivationFormat<KernelEntry> split{[]<shunt_format kFormat>(FormatConstant<kFormat>) {
    return KernelEntry(encode<kFormat, true, Job>, kMaxStagingBytes);
  }};

  void launch(const Device& device, Stream stream, const Job& job) const {
    const RoleSplit& roles = job.roles();
    const int blocks_per_sm = std::max(kWideBlock / roles.block_size, 1);
    LaunchShape shape = warp_per_task(device, int64_t{job.num_tokens()} * ceil_div(roles.n_items(), kItemsPerTask));
    shape.threads = roles.block_size;
    shape.blocks *= blocks_per_sm;
    if (roles.enabled()) {
      const DispatchBufferLayout layout{.hidden = roles.hidden, .format = job.format()};
      shape.blocks = std::clamp(job.num_tokens(), 1, device.info().sm_budget * blocks_per_sm);
      shape.shared_bytes = RoleSplit::kPublisherWarps * layout.message_bytes();
    }
    shape.overlaps_previous = !Job::kSendsToPeers;  // see exchange_signals
    launch_on(device, stream, (roles.enabled() ? split : direct)[job.format()], shape, job);
  }
};

const EncodeKernels<EncodeJob> kEncodeKernels;
const EncodeKernels<SendJob> kSendKernels;

SHUNT_HD int vectors_per_message(const DispatchBufferLayout& layout) {
  return static_cast<int>(layout.format.code_bytes(layout.hidden) / kVectorBytes);
}

// A warp takes 2 KiB of one message's codes; the first also takes its scales.
template <shunt_format kFormat>
__global__ void __launch_bounds__(kWideBlock) spread(const __grid_constant__ SpreadParams params) {
  follow_previous_kernel();
  const Choices& choices = params.choices;
  DispatchBufferLayout layout = choices.layout;
  layout.format = {kFormat};  // as a constant
  const int vectors = vectors_per_message(layout);
  const int tasks_per_token = ceil_div(vectors, kItemsPerTask);
  const int longest = longest_source(choices);
  const int64_t tasks = int64_t{choices.num_sources()} * longest * tasks_per_token;
  for (int64_t task = grid_warp_index(); task < tasks; task += grid_warps()) {
    const auto message = static_cast<int>(task / tasks_per_token);
    const auto first = static_cast<int>(task % tasks_per_token) * kItemsPerTask;
    const int source = message / longest;
    const int token = message % longest;
    if (token >= choices.source(source).num_tokens) continue;
    const int32_t row =
        lane_index() < layout.top_k ? params.choice_rows[choices.table_index(source, token) + lane_index()] : -1;
    // A late peer may rewrite its count after a time-out, so this entry may be one that the sort never wrote.
    const Target mine = Target::of(params.rows, row < params.capacity ? row : -1);
    if (!__any_sync(kAllLanes, mine.exists())) continue;

    const EncodedRows messages = layout.messages(choices.all_to_all.from(source) + layout.messages_offset());
    const auto vector = [&](int i) { return first + i * kWarpSize + lane_index(); };
    uint4 codes[kItemsInFlight];
#pragma unroll
    for (int i = 0; i < kItemsInFlight; ++i) {
      if (vector(i) < vectors) codes[i] = reinterpret_cast<const uint4*>(messages.row(token))[vector(i)];
    }
    if (first == 0) {
      deliver_scales(messages.scale(token, 0), layout.format, layout.hidden, mine, params.rows.scale_block_bytes);
    }
    for_each_target(mine, [&](const Target& target) {
#pragma unroll
      for (int i = 0; i < kItemsInFlight; ++i) {
        if (vector(i) < vectors) reinterpret_cast<uint4*>(target.codes)[vector(i)] = codes[i];
      }
    });
  }
}

const PerActivationFormat<KernelEntry> kSpread([]<shunt_format kFormat>(FormatConstant<kFormat>) {
  return KernelEntry(spread<kFormat>);
});

}  // namespace

void launch(Device& device, Stream stream, const EncodeParams& params) {
  kEncodeKernels.launch(device, stream, EncodeJob{params});
}

void launch(Device& device, Stream stream, const SendParams& params) {
  kSendKernels.launch(device, stream, SendJob{params});
}

void launch(Device& device, Stream stream, const SpreadParams& params) {
  const int64_t messages = int64_t{params.choices.num_sources()} * params.expected_tokens;
  const int64_t tasks = messages * ceil_div(vectors_per_message(params.choices.layout), kItemsPerTask);
  launch_on(device, stream, kSpread[params.choices.layout.format], warp_per_task(device, tasks), params);
}

}  // namespace shunt::cuda
