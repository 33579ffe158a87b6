// The loader warp claims the experts' tasks, streams their weights, and describes each pass to the other warps. Weights
// depend on nothing but the routing, so it runs ahead of every wait: the shared experts arrive while the router works,
// and `down` while the activations do.
#pragma once

#include "cuda/moe/decode/expert_tasks.cuh"
#include "cuda/ptx/global.cuh"

namespace shunt::cuda::SHUNT_ARCHITECTURE::decode {

// A lane's part of a pass: one half of one math warp's pieces.
class HalfRun {
 public:
  SHUNT_DEVICE HalfRun(const Parameters& parameters, const ExpertTasks& tasks, const Task& task, int pass)
      : parameters_(parameters),
        task_(task),
        tile_(task.is_down ? tasks.down_part(task, pass, warp()) : tasks.up_part(task, warp())),
        experts_(parameters.layer.experts[tile_.set]),
        tiling_(parameters.tilings[tile_.set]),
        group_(shared_memory().groups[tile_.group]) {
    const bool is_gated = !task.is_down && experts_.has_gate();
    matrix_ = task.is_down ? DecodeExperts::kDown : is_gated ? DecodeExperts::kGate + half() : DecodeExperts::kUp;
    first_row_ = tile_.column + (is_gated ? 0 : half() * kHalfRows);
    // Where few large copies are best, a box of `down` is a whole piece, and one of the others a half of several.
    const bool is_whole = task.is_down && Boxes::kAreLarge;
    const int box_pieces = task.is_down ? 1 : tiling_.up_box_pieces;
    const int in_box = warp() & (box_pieces - 1);
    row_step_ = box_pieces * tiling_.row_bytes;
    half_step_ = is_whole ? kHalfBytes : kStageBytes / 2;
    offset_ = is_whole ? warp() * 2 * kHalfBytes : (warp() - in_box) * kHalfBytes + in_box * tiling_.row_bytes;
    box_bytes_ = (is_whole ? half() : in_box) == 0 ? (is_whole ? 2 : box_pieces) * kHalfBytes : 0;
  }

  SHUNT_DEVICE void load(int round, const RingStage& stage) const {
    const int piece = tile_.part + round * tile_.parts;
    Boxes::fill(parameters_.maps[tile_.set][matrix_],
                {.destination = stage.start + offset_ + half() * half_step_,
                 .x = piece * (tiling_.row_bytes / kMapElementBytes),
                 .y = first_row_ >> tiling_.band_shift,
                 .expert = group_.slot,
                 .bytes = piece < tile_.pieces ? box_bytes_ : 0},
                stage);
    __syncwarp();
    // Scales need not be aligned as TMA would ask, so the math warps load them, and by then they should be in L2.
    if (piece >= tile_.pieces) return;
    const std::byte* scales = first_scales() + piece * tiling_.scale_bytes;
#pragma unroll 1
    for (int row = 0; row < tiling_.scale_rows; ++row) prefetch_line(scales + row * weights().scale_row_stride);
  }

  SHUNT_DEVICE void describe(Run& run) const {
    const bool is_down = task_.is_down;
    run.matrices[half()] = static_cast<uint8_t>(matrix_);
    run.scales[half()] = tile_.pieces > 0 ? first_scales() : nullptr;
    if (half() != 0) return;
    const int columns = parameters_.down_tiles.value() * kTileRows;
    run.activations = is_down ? experts_.activations.data : experts_.tokens.data;
    run.activations_stride =
        static_cast<uint32_t>(is_down ? experts_.activations.stride_bytes : experts_.tokens.stride_bytes);
    run.k = is_down ? experts_.intermediate : parameters_.layer.hidden;
    run.first = static_cast<int16_t>(tile_.part);
    run.step = static_cast<int16_t>(tile_.parts);
    run.end = static_cast<int16_t>(tile_.pieces);
    run.set = static_cast<uint8_t>(tile_.set);
    run.format = tiling_.format;
    run.group_shift = tiling_.group_shift;
    run.codes = static_cast<uint16_t>(offset_);
    run.row_step = static_cast<uint16_t>(row_step_);
    run.half_step = static_cast<uint16_t>(half_step_);
    run.size = 0;
    if (tile_.pieces == 0) return;
    run.sources = *reinterpret_cast<const uint64_t*>(is_down ? group_.rows : group_.tokens);
    run.rows = *reinterpret_cast<const uint64_t*>(group_.rows);
    run.size = group_.size;
    run.slot = group_.slot;
    run.partial =
        static_cast<int16_t>((tiling_.first_partial + tile_.part) * columns + tile_.column - task_.first_column);
    run.partial_step = static_cast<int16_t>(tile_.parts * columns);
  }

  SHUNT_DEVICE static int warp() { return lane_index() / 2; }

 private:
  SHUNT_DEVICE static int half() { return lane_index() % 2; }
  SHUNT_DEVICE const Weights& weights() const { return experts_.matrices[matrix_]; }

  // A width may end between a tile's halves. The second then borrows the scales of the first.
  SHUNT_DEVICE const std::byte* first_scales() const {
    const int n = task_.is_down ? parameters_.layer.hidden : experts_.intermediate;
    const int row = (first_row_ < n ? first_row_ : tile_.column) >> tiling_.scale_shift;
    return weights().scales + group_.slot * weights().scale_expert_stride + row * weights().scale_row_stride;
  }

  const Parameters& parameters_;
  const Task& task_;
  TilePart tile_;
  const DecodeExperts& experts_;
  const SetTiling& tiling_;
  const Group& group_;
  int matrix_;
  int first_row_;
  int offset_;
  int row_step_;
  int half_step_;
  int box_bytes_;  // 0 if another lane's box holds this half
};

class Loader {
 public:
  SHUNT_DEVICE explicit Loader(const Parameters& parameters) : parameters_(parameters), layer_(parameters.layer) {}

  // A draw takes nearly as long as a round, so the first tickets are drawn while the router works.
  SHUNT_DEVICE void run() {
    prefetch_maps();
    wait_for_previous_kernel();
    const int up = draw_up_ticket();
    int down = draw_down_ticket();
    // The shared experts' weights would hold up the router's, for which all blocks wait.
    constexpr int kHeadStartNanoseconds = 1500;
    if (parameters_.input.logit_tasks > 0) __nanosleep(kHeadStartNanoseconds);
    const ExpertTasks tasks(parameters_, load_up_tasks(up));
    // All blocks wait for the slowest up task, whose weights would otherwise queue in HBM behind the others' `down`.
    await_last_round();
#pragma unroll 1
    for (; uniform(down) < parameters_.down_tasks; down = draw_down_ticket()) {
      load(tasks, tasks.down_task(uniform(down)));
    }
    queue(Pass::Kind::kNone, {}, [](Pass&) {});
    await_last_round();  // the warps outlast their copies
    Boxes::close(shared_memory().stage(stage_));
  }

 private:
  SHUNT_DEVICE void prefetch_maps() const {
    const int set = lane_index() / 3;
    const int matrix = lane_index() % 3;
    if (set < 2 && layer_.experts[set].matrices[matrix].data != nullptr) Boxes::prefetch(parameters_.maps[set][matrix]);
    __syncwarp();
  }

  // Lane 0 gets the ticket, and waits for it only where it is used.
  SHUNT_DEVICE int draw_up_ticket() const {
    return lane_index() == 0 ? static_cast<int>(atomicAdd(&layer_.signals->up_tickets, 1)) : 0;
  }

  SHUNT_DEVICE int draw_down_ticket() const {
    return lane_index() == 0 ? draw_ticket(layer_.signals->down_tickets, parameters_.down_tasks) : 0;
  }

  // The first tickets, one for each block, stand for as many tasks as fill the least ring. Each later one stands for a
  // single task, since SMs differ in speed. Only a ticket with no task shows that all are claimed. It gives the routed
  // groups.
  SHUNT_DEVICE int load_up_tasks(int ticket) {
    const int last_lap = (kLeastStages - 1) * grid_blocks();
    const auto first_task = [&](int drawn) { return drawn < grid_blocks() ? drawn : drawn + last_lap; };
    int routed_groups = -1;
    int index = first_task(uniform(ticket));
#pragma unroll 1
    for (bool is_first = true;; index = is_first ? first_task(uniform(ticket)) : index + grid_blocks()) {
      if (routed_groups < 0 && index >= ExpertTasks(parameters_, 0).count_up(kShared)) {
        shared_memory().grouped.wait(0);
        routed_groups = shared_memory().groups.count_routed();
      }
      const ExpertTasks tasks(parameters_, larger(routed_groups, 0));
      const bool exists = index < tasks.count_up();
      if (is_first && !exists) return routed_groups;
      is_first = !exists || index >= last_lap;
      if (is_first) ticket = draw_up_ticket();
      if (exists) load(tasks, tasks.up_task(index));
    }
  }

  SHUNT_DEVICE void await_last_round() const {
    const bool wraps = stage_.slot == 0;
    shared_memory().full[wraps ? parameters_.stages() - 1 : stage_.slot - 1].wait(wraps ? stage_.empty_parity()
                                                                                        : stage_.full_parity());
  }

  // A pass is described once its first round is on its way, or else while that waits for its stage.
  SHUNT_DEVICE void load(const ExpertTasks& tasks, const Task& task) {
    using enum Pass::Kind;
#pragma unroll 1
    for (int pass = 0; pass < task.passes; ++pass) {
      const HalfRun half_run(parameters_, tasks, task, pass);
      const int rounds_before =
          uniform(shared_memory().empty[stage_.slot].has_completed(stage_.empty_parity()) ? 1 : 0);
#pragma unroll 1
      for (int round = 0;; ++round, stage_.advance(parameters_.stages())) {
        if (round == smaller(rounds_before, task.rounds)) {
          const Pass::Kind kind = !task.is_down ? kUp : pass + 1 < task.passes ? kDown : kLastDown;
          queue(kind, task, [&](Pass& queued) { half_run.describe(queued.runs[HalfRun::warp()]); });
        }
        if (round == task.rounds) break;
        half_run.load(round, shared_memory().stage(stage_));
        __syncwarp();
      }
    }
  }

  template <class Describe>
  SHUNT_DEVICE void queue(Pass::Kind kind, const Task& task, const Describe& describe) {
    SharedMemory& shared = shared_memory();
    Pass& pass = shared.passes[queued_.slot];
    shared.pass_empty[queued_.slot].wait(queued_.empty_parity());
    if (lane_index() == 0) {
      pass.kind = kind;
      pass.rounds = task.rounds;
      pass.first_column = task.first_column;
    }
    describe(pass);
    shared.pass_full[queued_.slot].arrive();
    queued_.advance(kQueuedPasses);
  }

  const Parameters& parameters_;
  const DecodeParams& layer_;
  RingCursor queued_;
  RingCursor stage_;
};

}  // namespace shunt::cuda::SHUNT_ARCHITECTURE::decode
