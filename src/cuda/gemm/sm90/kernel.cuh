// The grouped GEMM: one persistent block per SM, specialised by warp.
//
//   scheduler --jobs--> B loader, A loader --stages--> two math warpgroups --chunks--> sender
//
// Each format's file includes its mainloop too, so an edit to one rebuilds no other.
#pragma once

#include "cuda/gemm/sm90/gated_epilogue.cuh"
#include "cuda/gemm/sm90/kernels.h"
#include "cuda/gemm/sm90/linear_epilogue.cuh"
#include "cuda/gemm/sm90/loaders.cuh"
#include "cuda/gemm/sm90/row_scales.cuh"
#include "cuda/gemm/sm90/scheduler.cuh"
#include "cuda/gemm/sm90/sender.cuh"

namespace shunt::cuda::sm90 {

// The block starts with 168 registers a thread, and shares them out.
template <shunt_format kFormat>
constexpr int kMathRegisters = kHasFp8Rows<kFormat> ? 232 : 216;
template <shunt_format kFormat>
constexpr int kProducerRegisters = 3 * 168 - 2 * kMathRegisters<kFormat>;

template <shunt_format kFormat, class Epilogue>
SHUNT_DEVICE void set_up_block(const Parameters& parameters) {
  const GemmConfig& config = parameters.gemm.config;
  const bool gathers = !Epilogue::kHasSender && parameters.gemm.gathers();
  Control& control = shared_memory().control;
  if (thread_index() < config.pipeline_stages) {
    control.full[thread_index()].init(count_full_arrivals<kFormat>(gathers));
    control.empty[thread_index()].init(kMathThreads + (config.cta_group == 2 ? kMathWarps : 0));
  }
  if (thread_index() < kSchedulerStages) {
    control.job_full[thread_index()].init(1);
    control.job_empty[thread_index()].init(kMathThreads + (Epilogue::kHasSender || gathers ? 3 : 2) * kWarpSize);
  }
  if (thread_index() < Panel::kNumBuffers) control.panel_empty[thread_index()].init(kMathThreads);
  if (thread_index() == 0) {
    control.nearly_loaded.init(config.cta_group);
    control.claimed.init(1);
    control.staged.init(kMathThreads);
    control.sent.init(kWarpSize);
  }
  if (thread_index() < kWarpSize) {
    Barrier::publish_inits();
  } else if (const int side = thread_index() - kWarpSize; side <= parameters.gemm.extra.count()) {
    const Maps& maps = parameters.maps[side];
    prefetch_map(maps.b[0]);
    prefetch_map(maps.b[1]);
    if (!gathers) prefetch_map(maps.a);
    if (parameters.has_c_map[side]) prefetch_map(maps.c);
  }
  __syncwarp();
  if (config.cta_group == 1) {
    __syncthreads();
  } else {
    sync_cluster();
  }
}

template <shunt_format kFormat>
constexpr int kMostSwapAbRows = most_swap_ab_rows({kFormat});

// Tiles up to this height have an epilogue of their own, without the other rows' accumulators. With a short K, the
// common one's code would not stay in the instruction cache from one such tile to the next.
constexpr int kShortRows = 32;

// Runs the mainloop of the least height that holds the job's rows.
template <int kLeast, int kMost, shunt_format kFormat>
SHUNT_DEVICE void multiply_rows(Pipeline<kFormat>& pipeline, const Parameters& parameters, const Job& job, int rows,
                                int warpgroup, Accumulators& sums) {
  // Streaming takes K in another order than the other mainloops do.
  if constexpr (kMost == kRowQuantum && Format{kFormat}.code_bits() == 4 && !kHasFp8Rows<kFormat>) {
    if (parameters.gemm.config.is_batch_invariant) {
      multiply<kMost>(pipeline, parameters, job, warpgroup, sums);
    } else if (rows <= kMost / 2) {
      stream<kMost / 2>(pipeline, parameters, job, warpgroup, sums);
    } else {
      stream<kMost>(pipeline, parameters, job, warpgroup, sums);
    }
  } else if constexpr (kLeast == kMost) {
    multiply<kMost>(pipeline, parameters, job, warpgroup, sums);
  } else {
    constexpr int kMiddle = (kLeast + kMost) / 2 / kRowQuantum * kRowQuantum;
    if (rows <= kMiddle) {
      multiply_rows<kLeast, kMiddle>(pipeline, parameters, job, rows, warpgroup, sums);
    } else {
      multiply_rows<kMiddle + kRowQuantum, kMost>(pipeline, parameters, job, rows, warpgroup, sums);
    }
  }
}

template <shunt_format kFormat, class Epilogue>
__global__ void __launch_bounds__(kBlockThreads, 1) grouped_gemm(const __grid_constant__ Parameters parameters) {
  set_up_block<kFormat, Epilogue>(parameters);
  const int warp = warp_index();
  // After a handover, the loader of A holds up all that depends on the previous kernel.
  const bool takes_over = Epilogue::kHasSender && parameters.gemm.takes_over();
  if (warp < kMathWarps) {
    grow_registers<kMathRegisters<kFormat>>();
    wait_unless(takes_over);
    const int warpgroup = warp / 4;
    Pipeline<kFormat> pipeline(parameters);
    Epilogue epilogue;
    // nvcc would leave so large a body as a call, and then ptxas serialises the wgmmas (its message C7510).
    for_each_job([&](const Job& job) __attribute__((always_inline)) {
      const int rows = uniform(job.rows);
      const auto finish = [&](auto& sums) __attribute__((always_inline)) {
        if constexpr (kHasRowScales<kFormat>) apply_row_scales<kFormat>(parameters, job, warpgroup, sums);
        epilogue.run(pipeline, parameters, job, rows, warpgroup, sums);
      };
      if constexpr (kHasRowScales<kFormat>) prefetch_row_scales<kFormat>(parameters, job, warpgroup);
      if (rows <= kShortRows) {
        Accumulators sums;
        multiply_rows<kRowQuantum, kShortRows>(pipeline, parameters, job, rows, warpgroup, sums);
        return finish(sums);
      }
      if constexpr (kMostSwapAbRows<kFormat> < kMaxTileM) {
        if (rows > kMostSwapAbRows<kFormat>) {
          UnswappedAccumulators sums;
          multiply<kMaxTileM>(pipeline, parameters, job, warpgroup, sums);
          return finish(sums);
        }
      }
      Accumulators sums;
      multiply_rows<kShortRows + kRowQuantum, kMostSwapAbRows<kFormat>>(pipeline, parameters, job, rows, warpgroup,
                                                                        sums);
      finish(sums);
    });
  } else {
    shrink_registers<kProducerRegisters<kFormat>>();
    if (warp == kSenderWarp && !takes_over) {
      follow_previous_kernel();
    } else {
      wait_unless(takes_over || (warp != kTokenWarp && parameters.gemm.early_weights));
    }
    if (warp == kSchedulerWarp) {
      schedule_jobs(parameters);
      if (takes_over) follow_previous_kernel(kSchedulerWarp * kWarpSize);
    } else if (warp == kWeightWarp) {
      load_weights<kFormat>(parameters);
    } else if (!Epilogue::kHasSender && parameters.gemm.gathers()) {
      gather_tokens<kFormat>(parameters, thread_index() % kGatheringThreads);
    } else if (warp == kTokenWarp) {
      load_tokens<kFormat>(parameters);
    } else if (warp == kSenderWarp) {
      report_bad_groups(parameters.gemm.groups);
      if constexpr (Epilogue::kHasSender) send_tiles<kFormat>(parameters);
    }
  }
}

template <shunt_format kFormat>
const Kernels KernelsFor<kFormat>::kKernels = {
    KernelEntry(grouped_gemm<kFormat, LinearEpilogue>, Ring::kSharedBytes, Architecture::kSm90),
    KernelEntry(grouped_gemm<kFormat, GatedEpilogue<Format{kFormat}.activations().id>>, Ring::kSharedBytes,
                Architecture::kSm90)};

}  // namespace shunt::cuda::sm90
