#include "ops/moe/call.h"

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "ops/common/operands.h"

namespace shunt {
namespace {

bool is_same(const Matrix& a, const Matrix& b) { return a.data == b.data && a.stride_bytes == b.stride_bytes; }

class CallChecker {
 public:
  CallChecker(const MoeLayout& layout, const shunt_moe_args& args, const Workspace& workspace)
      : layout_(layout),
        desc_(layout.desc),
        args_(args),
        overlaps_(workspace.checked(layout.workspace.bytes())),
        call_{.workspace = workspace, .num_tokens = static_cast<int32_t>(args.num_tokens)} {}

  const MoeCall& check(const Round& round, FaultSlots faults) {
    check_rows();
    const shunt_moe_weights weights = read_struct(args_.weights, "weights");
    check_matrices(weights);
    check_vectors(weights);
    check_routing(weights.router);

    Dispatcher::Step& dispatch = call_.dispatch;
    dispatch.round = round;
    if (layout_.combiner.records_weights() || round.spans_hosts()) dispatch.weights = call_.route_weights;
    layout_.dispatcher.prepare(dispatch, args_.expert_map, args_.expert_load, call_.workspace, faults, overlaps_);
    dispatch.route.map.num_identity_experts = desc_.num_identity_experts;
    dispatch.route.map.skips_unmapped = desc_.skips_unmapped != 0;
    return call_;
  }

 private:
  Matrix checked_input(const MatrixArgument& argument) const {
    return checked_matrix(argument, call_.num_tokens, desc_.hidden, desc_.dtype);
  }

  void check_rows() {
    call_.input = checked_input({args_.input, args_.input_stride, "input", "input_stride"});
    const auto input_or = [&](const MatrixArgument& own) {
      return own.data != nullptr ? checked_input(own) : call_.input;
    };
    router_input_ = input_or({args_.router_input, args_.router_input_stride, "router_input", "router_input_stride"});
    call_.shared_input =
        input_or({args_.shared_input, args_.shared_input_stride, "shared_input", "shared_input_stride"});
    require(args_.shared_input == nullptr || desc_.shared_intermediate > 0,
            "shared_input is set, but the plan's shared_intermediate is 0");

    const Span rows = layout_.scatters_output() ? layout_.own_tokens(call_.num_tokens) : Span{0, call_.num_tokens};
    call_.result = checked_matrix({args_.output, args_.output_stride, "output", "output_stride"}, rows.count,
                                  desc_.hidden, desc_.dtype);
    require(!layout_.scatters_output() || args_.output_stride == 0 || args_.output_stride == desc_.hidden,
            "output_stride is {}; with SHUNT_TOKENS_REPLICATED_SCATTER the output must be dense", args_.output_stride);
    check_row_overlaps(rows);

    const Workspace& workspace = call_.workspace;
    const bool has_latent = layout_.has_latent();
    call_.dispatch.input =
        has_latent ? dense_matrix(layout_.latent_rows.in(workspace), desc_.latent, SHUNT_DTYPE_BF16) : call_.input;
    call_.output = has_latent || layout_.scatters()
                       ? dense_matrix(layout_.sums.in(workspace), routed_width(desc_), desc_.dtype)
                       : call_.result;
  }

  // The output, which is these `rows` of the tokens, may start where an input does or where its own rows of it do. That
  // whole input then counts as the output.
  void check_row_overlaps(Span rows) {
    const auto inputs = std::to_array<std::pair<std::string_view, Matrix>>(
        {{"input", call_.input}, {"router_input", router_input_}, {"shared_input", call_.shared_input}});
    const Matrix& result = call_.result;
    const auto* const overwritten = std::ranges::find_if(inputs, [&](const auto& named) {
      const Matrix& input = named.second;
      return rows.count > 0 && input.stride_bytes == result.stride_bytes &&
             (input.data == result.data || input.row(rows.first) == result.data);
    });
    call_.overwrites_input = overwritten != inputs.end();
    const Matrix& written = call_.overwrites_input ? overwritten->second : result;
    overlaps_.writes("output", written, call_.overwrites_input ? call_.num_tokens : rows.count, desc_.hidden);
    for (const auto& [name, input] : inputs) {
      if (!is_same(input, written)) overlaps_.reads(name, input, call_.num_tokens, desc_.hidden);
    }
  }

  void check_matrices(const shunt_moe_weights& weights) {
    call_.routed = layout_.routed.checked_matrices({weights.gate, "weights.gate"}, {weights.up, "weights.up"},
                                                   {weights.down, "weights.down"}, overlaps_);
    const Experts::Named shared_gate{weights.shared_gate, "weights.shared_gate"};
    const Experts::Named shared_up{weights.shared_up, "weights.shared_up"};
    // Where there is a gate, 1.0 lets the other two be set.
    const Experts::Named& first = layout_.routed.shape().activation.has_gate() ? shared_gate : shared_up;
    require(desc_.shared_intermediate > 0 || first.weights == nullptr,
            "{} is set, but the plan's shared_intermediate is 0", first.name);
    if (layout_.has_shared()) {
      call_.shared = layout_.shared.checked_matrices(shared_gate, shared_up,
                                                     {weights.shared_down, "weights.shared_down"}, overlaps_);
    }
    call_.latent_in = checked_projection({weights.latent_in, "weights.latent_in"}, desc_.latent, desc_.hidden);
    call_.latent_out = checked_projection({weights.latent_out, "weights.latent_out"}, desc_.hidden, desc_.latent);
  }

  Weights checked_projection(const Experts::Named& matrix, int64_t n, int64_t k) {
    require(layout_.has_latent() || matrix.weights == nullptr, "{} is set, but the plan's latent is 0", matrix.name);
    if (!layout_.has_latent()) return {};
    const Weights weights = checked_weights(matrix.weights, 1, n, k, {desc_.shared_format}, matrix.name);
    overlaps_.reads(matrix.name, weights, 1, n, k);
    return weights;
  }

  void check_vectors(const shunt_moe_weights& weights) {
    const shunt_dtype dtype = checked_dtype(weights.vector_dtype, "weights.vector_dtype");
    const auto checked = [&](const void* data, std::string_view name, int32_t flag, std::string_view flag_name,
                             int64_t width) {
      require(flag != 0 || data == nullptr, "{} is set, but the plan's {} is 0", name, flag_name);
      if (flag == 0) return Matrix{};
      const Matrix vector = checked_matrix({data, 0, name, name}, 1, width, dtype);
      overlaps_.reads(name, vector, 1, width);
      return vector;
    };
    // A rank that does not run the shared experts needs nothing of them.
    if (layout_.has_shared() || desc_.has_shared_score == 0) {
      call_.shared_score = checked(weights.shared_score, "weights.shared_score", desc_.has_shared_score,
                                   "has_shared_score", desc_.hidden);
    }
    router_norm_ =
        checked(weights.router_norm, "weights.router_norm", desc_.has_router_norm, "has_router_norm", desc_.hidden);
    call_.latent_norm =
        checked(weights.latent_norm, "weights.latent_norm", desc_.has_latent_norm, "has_latent_norm", desc_.latent);
  }

  void check_routing(const shunt_router* given_router) {
    check_enum(args_.index_type, kIndexTypeNames, "index_type");
    const shunt_dtype weights_dtype = checked_real_type(args_.route_weights_type, "route_weights_type");
    RouteParams& route = call_.dispatch.route;
    route.num_tokens = call_.num_tokens;
    if (args_.route_weights != nullptr) {
      check_given_ids();
      check_given_weights(weights_dtype);
    } else {
      const shunt_router router = read_optional_struct(given_router, "router");
      check_scores(router);
      if (args_.ids != nullptr) {
        check_given_ids();
      } else if (router.id_table != nullptr || router.id_table_rows != 0) {
        check_id_table(router);
      }
    }
    if (call_.route_weights == nullptr) call_.route_weights = route.weights = layout_.route_weights.in(call_.workspace);
    if (desc_.num_identity_experts > 0 && layout_.adds_common_terms()) {
      route.identity_weights = layout_.identity_weights.in(call_.workspace);
    }
  }

  void check_scores(const shunt_router& router) {
    require(args_.ids == nullptr || args_.logits != nullptr || router.matrix != nullptr || call_.num_tokens == 0,
            "route_weights is null, and there are no scores to weigh ids by: logits is null, and so is router.matrix");
    const bool normalises = desc_.has_router_norm != 0;
    const Matrix normalised = dense_matrix(layout_.router_rows.in(call_.workspace), desc_.hidden, SHUNT_DTYPE_F32);
    const Router::Step step = layout_.router.prepare({.num_tokens = call_.num_tokens,
                                                      .logits = args_.logits,
                                                      .logits_stride = args_.logits_stride,
                                                      .logits_dtype = args_.logits_dtype,
                                                      .input = normalises ? normalised : router_input_,
                                                      .router = router},
                                                     call_.workspace, overlaps_);
    call_.dispatch.route = step.route;
    call_.logits = step.logits;
    call_.logits.is_batch_invariant = desc_.batch_invariant != 0;
    if (!normalises) return;
    call_.router_norm = {.input = router_input_,
                         .weights = router_norm_,
                         .output = normalised,
                         .num_rows = call_.logits.num_tokens,
                         .width = call_.logits.hidden,
                         .epsilon = desc_.norm_epsilon,
                         .factor = 1.0F / std::sqrt(static_cast<float>(desc_.hidden))};
  }

  void check_indices(const void* data, shunt_index_type type, int64_t rows, int64_t width, int64_t stride,
                     std::string_view name) {
    const int64_t bytes = index_bytes(type);
    if (rows > 0) check_pointer(data, bytes, name);
    overlaps_.reads(name,
                    Region{.data = data, .row_bytes = width * bytes, .rows = rows, .stride_bytes = stride * bytes});
  }

  void check_given_ids() {
    const int64_t stride = args_.ids_stride != 0 ? args_.ids_stride : desc_.top_k;
    check_range(stride, desc_.top_k, INT32_MAX, "ids_stride", "it must step over top_k ids");
    check_indices(args_.ids, args_.index_type, call_.num_tokens, desc_.top_k, stride, "ids");
    RouteParams& route = call_.dispatch.route;
    route.given_ids = args_.ids;
    route.id_rows = {
        .type = args_.index_type, .stride = stride, .absent_id = desc_.has_absent_id != 0 ? desc_.absent_id : -1};
  }

  void check_id_table(const shunt_router& router) {
    check_range(router.id_table_rows, 1, INT32_MAX, "router.id_table_rows");
    check_indices(router.id_table, SHUNT_INDEX_I32, router.id_table_rows, desc_.top_k, desc_.top_k, "router.id_table");
    check_indices(args_.token_ids, args_.index_type, call_.num_tokens, 1, 1, "token_ids");
    RouteParams& route = call_.dispatch.route;
    route.given_ids = router.id_table;
    route.id_rows = {.stride = desc_.top_k,
                     .token_ids = args_.token_ids,
                     .token_id_type = args_.index_type,
                     .num_rows = router.id_table_rows};
  }

  // The later launches take dense F32. Routing reads any other weights beside the ids, and leaves them so.
  void check_given_weights(shunt_dtype dtype) {
    const Matrix weights =
        checked_matrix({args_.route_weights, args_.route_weights_stride, "route_weights", "route_weights_stride"},
                       call_.num_tokens, desc_.top_k, dtype, bytes_of(dtype));
    overlaps_.reads("route_weights", weights, call_.num_tokens, desc_.top_k);
    const bool is_dense_f32 =
        dtype == SHUNT_DTYPE_F32 && weights.stride_bytes == int64_t{desc_.top_k} * bytes_of(dtype);
    if (is_dense_f32) call_.route_weights = args_.route_weights;
    if (!is_dense_f32 || desc_.num_identity_experts > 0) call_.dispatch.route.given_weights = weights;
  }

  const MoeLayout& layout_;
  const shunt_moe_desc& desc_;
  const shunt_moe_args& args_;
  OverlapCheck overlaps_;
  MoeCall call_;
  Matrix router_input_;
  Matrix router_norm_;
};

}  // namespace

MoeCall checked_moe_call(const MoeLayout& layout, const shunt_moe_args& args, const Workspace& workspace,
                         const Round& round, FaultSlots faults) {
  return CallChecker(layout, args, workspace).check(round, faults);
}

shunt_moe_args args_of_round(const MoeLayout& layout, shunt_moe_args args, const Round& round) {
  args.num_tokens = std::clamp<int64_t>(args.num_tokens - round.first_token, 0, round.most_tokens);
  if (args.num_tokens == 0) return args;
  const auto skip = [&]<class T>(T*& rows, int64_t stride, int64_t width, int64_t element_bytes) {
    if (rows == nullptr) return;
    using Byte = std::conditional_t<std::is_const_v<T>, const std::byte, std::byte>;
    const int64_t row_bytes = (stride != 0 ? stride : width) * element_bytes;
    rows = reinterpret_cast<T*>(reinterpret_cast<Byte*>(rows) + round.first_token * row_bytes);
  };
  const shunt_moe_desc& desc = layout.desc;
  const int token_bytes = bytes_of(desc.dtype);
  skip(args.input, args.input_stride, desc.hidden, token_bytes);
  skip(args.router_input, args.router_input_stride, desc.hidden, token_bytes);
  skip(args.shared_input, args.shared_input_stride, desc.hidden, token_bytes);
  skip(args.output, args.output_stride, desc.hidden, token_bytes);
  skip(args.ids, args.ids_stride, desc.top_k, index_bytes(args.index_type));
  skip(args.token_ids, 0, 1, index_bytes(args.index_type));
  skip(args.route_weights, args.route_weights_stride, desc.top_k,
       bytes_of(checked_real_type(args.route_weights_type, "route_weights_type")));
  if (args.route_weights == nullptr)
    skip(args.logits, args.logits_stride, layout.router.rule().num_experts, bytes_of(args.logits_dtype));
  return args;
}

}  // namespace shunt
