// The combine that the combine plan and the layer share: how the experts' rows get back to their tokens and are added.
#pragma once

#include <cstdint>

#include "core/gemm/params.h"
#include "core/moe/combine.h"
#include "ops/common/queue.h"
#include "ops/common/workspace.h"
#include "ops/gemm/config.h"
#include "ops/moe/dispatcher.h"
#include "ops/moe/token_exchange.h"

namespace shunt {

class Combiner {
 public:
  // Across hosts, read "forwarder" for "token's rank". That rank then adds the hosts' sums.
  enum class Mode : uint8_t {
    kLocalSum,      // The rows stay in place, and a launch weighs and adds each token's, in order.
    kLocalReduce,   // The down GEMM weighs each row and adds it to the output.
    kRemoteSum,     // Each row goes back to its token's rank, where a launch weighs and adds them, in order.
    kRemoteReduce,  // The down GEMM weighs each row and adds it to a sum for its token's rank.
  };

  struct Shape {
    int64_t max_tokens = 0;
    int32_t hidden = 0;
    int32_t top_k = 0;
    Partition slots;
    shunt_dtype row_dtype = SHUNT_DTYPE_BF16;  // of the experts' rows, unless K is split or they are reduced
    shunt_dtype output_dtype = SHUNT_DTYPE_BF16;
    bool reduces = false;
    bool exchanges = false;
    bool weighs_inputs = false;  // the first GEMM applies the weights, and the rows are then added as they are
    int32_t gemm_rows = 0;       // that the layer's down GEMM may write; 0 if the caller brings the rows
  };

  // One call's operands.
  struct Arguments {
    int32_t num_tokens = 0;
    int32_t num_rows = 0;  // the most that this rank's experts can have
    Matrix rows;
    int32_t split_k = 1;
    const int32_t* routes = nullptr;          // [num_tokens, top_k]; read if ranks exchange
    const int32_t* choice_rows = nullptr;     // [num_tokens, top_k]; read if they do not
    const float* weights = nullptr;           // [num_tokens, top_k]
    Matrix shared_rows;                       // room for the shared experts' row for each token; may be null
    Matrix input;                             // read if there are identity weights
    const float* identity_weights = nullptr;  // [num_tokens]; may be null
    Matrix output;
    bool overwrites_input = false;  // the output may be written only after the first GEMMs
    Round round;
  };

  // What one call does. A launch with no rows or no tokens is left out.
  struct Step {
    ResultLayout destinations;   // of the rows, unless they stay in place
    LinearOutput shared_output;  // of the shared experts' down GEMM
    ClearParams output_clear;    // for the dispatch to do on its way
    SumParams output_start;      // in its place, between the GEMMs: it has no term but the identity experts'
    ClearParams sums_clear;      // of this rank's sums, which its peers add to
    Round round;
    SumParams sum;
  };

  Combiner(const Shape& shape, WorkspaceLayout& layout);

  bool reduces() const { return shape_.reduces; }
  bool records_weights() const { return shape_.reduces || shape_.weighs_inputs; }
  bool stores_rows_here() const { return mode_ == Mode::kLocalSum; }
  bool exchanges() const { return shape_.exchanges; }
  ExchangeSpec exchange_spec() const;

  // The type of the rows that the down GEMM writes, and the workspace that they need.
  shunt_dtype row_dtype(int32_t split_k) const;
  int64_t row_storage_bytes(int32_t forced_split_k) const;
  // How far an override may split the down GEMM's K, and how far the planner may for a batch of `rows`.
  SplitLimit split_limit(int32_t capacity) const;
  int32_t max_split_k(int64_t rows) const;

  Step prepare(const Arguments& arguments) const;
  // For the layer: has the dispatch record where each row belongs and, if a GEMM needs it, its weight. Returns the
  // output of a GEMM that writes there.
  LinearOutput gemm_output(const Step& step, Dispatcher::Step& dispatch, const Workspace& workspace) const;

  // It must come before the tokens are sent: a peer adds to this rank's sums as soon as it has them.
  static void clear_sums(const Queue& queue, const Step& step);
  // Sending follows the launches that write the rows. Without an exchange, it does all the work.
  static void finish(const Queue& queue, const Step& step, bool sends = true, bool receives = true);

 private:
  void prepare_exchange(const Arguments& arguments, Step& step) const;

  Shape shape_;
  Mode mode_;
  Place<std::byte*> row_addresses_;
  Place<float> row_weights_;
};

}  // namespace shunt
