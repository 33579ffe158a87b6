// The grouped GEMM: one persistent block per SM, specialised by warp.
//
//   scheduler --jobs--> B loader, A loader --stages--> two math warpgroups --> epilogue
#pragma once

#include "cuda/kernels/gemm/bf16_mainloop.cuh"
#include "cuda/kernels/gemm/fp8_mainloop.cuh"
#include "cuda/kernels/gemm/gated_epilogue.cuh"
#include "cuda/kernels/gemm/kernels.h"
#include "cuda/kernels/gemm/linear_epilogue.cuh"
#include "cuda/kernels/gemm/loaders.cuh"
#include "cuda/kernels/gemm/scheduler.cuh"
#include "cuda/kernels/gemm/widening_mainloop.cuh"

namespace shunt::cuda::gemm {

// The block starts with 168 registers a thread, and shares them out. FP8 keeps two sets of sums.
template <shunt_format kFormat>
constexpr int kMathRegisters = kFormat == SHUNT_FORMAT_FP8 ? 232 : 216;
template <shunt_format kFormat>
constexpr int kProducerRegisters = 3 * 168 - 2 * kMathRegisters<kFormat>;

template <shunt_format kFormat>
SHUNT_DEVICE void set_up_block(const Parameters& parameters) {
  const GemmConfig& config = parameters.stage.config;
  Control& control = shared_memory().control;
  if (thread_index() < config.pipeline_stages) {
    control.full[thread_index()].init(kFullArrivals<kFormat>);
    control.empty[thread_index()].init(kMathWarps * config.cta_group);
    if (thread_index() < kSchedulerStages) {
      control.job_full[thread_index()].init(1);
      control.job_empty[thread_index()].init(kMathWarps + 2);
    }
    if (thread_index() == 0) control.nearly_loaded.init(1);
    Barrier::publish_inits();
  } else if (thread_index() == kWarpSize) {
    prefetch_map(parameters.b_maps[0]);
    prefetch_map(parameters.b_maps[1]);
    prefetch_map(parameters.a_map);
    if (parameters.has_c_map) prefetch_map(parameters.c_map);
  }
  __syncwarp();
  if (config.cta_group == 1) {
    __syncthreads();
  } else {
    sync_cluster();
  }
}

// A swapped FP8 row costs about a fifth more than an upright one, so the tallest tiles are padded instead.
template <shunt_format kFormat>
constexpr int kMostSwappedRows = kFormat == SHUNT_FORMAT_FP8 ? 96 : kMaxTileM;

// Runs the mainloop of the least height that holds the job's rows.
template <int kLeast, int kMost, shunt_format kFormat>
SHUNT_DEVICE void multiply_rows(Pipeline<kFormat>& pipeline, const Parameters& parameters, const Job& job, int rows,
                                int half, Accumulators& sums) {
  if constexpr (kLeast == kMost) {
    multiply<kMost>(pipeline, parameters, job, half, sums);
  } else {
    constexpr int kMiddle = (kLeast + kMost) / 2 / kRowQuantum * kRowQuantum;
    if (rows <= kMiddle) {
      multiply_rows<kLeast, kMiddle>(pipeline, parameters, job, rows, half, sums);
    } else {
      multiply_rows<kMiddle + kRowQuantum, kMost>(pipeline, parameters, job, rows, half, sums);
    }
  }
}

template <shunt_format kFormat, class Epilogue>
__global__ void __launch_bounds__(kBlockThreads, 1) grouped_gemm(const __grid_constant__ Parameters parameters) {
  set_up_block<kFormat>(parameters);
  const int warp = warp_index();
  if (warp < kMathWarps) {
    grow_registers<kMathRegisters<kFormat>>();
    wait_for_previous_kernel();
    const int half = warp / 4;
    Pipeline<kFormat> pipeline(parameters);
    for_each_job([&](const Job& job) {
      const int rows = uniform(job.rows);
      if constexpr (kMostSwappedRows<kFormat> < kMaxTileM) {
        if (rows > kMostSwappedRows<kFormat>) {
          UprightAccumulators sums;
          multiply<kMaxTileM>(pipeline, parameters, job, half, sums);
          return Epilogue::run(parameters, job, half, sums);
        }
      }
      Accumulators sums;
      multiply_rows<kRowQuantum, kMostSwappedRows<kFormat>>(pipeline, parameters, job, rows, half, sums);
      Epilogue::run(parameters, job, half, sums);
    });
    Epilogue::drain();
  } else {
    shrink_registers<kProducerRegisters<kFormat>>();
    if (warp == kCheckerWarp) {
      follow_previous_kernel();
    } else if (warp == kTokenWarp || !parameters.stage.early_weights) {
      wait_for_previous_kernel();
    } else {
      // Without the wait, nothing else promises that L1 holds no older copy of the sizes or the scales.
      asm volatile("fence.acquire.gpu;" ::: "memory");
    }
    if (warp == kSchedulerWarp) {
      schedule_jobs(parameters);
    } else if (warp == kWeightWarp) {
      load_weights<kFormat>(parameters);
    } else if (warp == kTokenWarp) {
      load_tokens<kFormat>(parameters);
    } else if (warp == kCheckerWarp) {
      report_bad_groups(parameters.stage.groups);
    }
  }
}

// Each format's pair is compiled in a file of its own.
template <shunt_format kFormat>
Kernels make_kernels() noexcept {
  using Gated = GatedEpilogue<Format{kFormat}.activations().id>;
  return {KernelEntry(grouped_gemm<kFormat, LinearEpilogue>, Ring::kSharedBytes),
          KernelEntry(grouped_gemm<kFormat, Gated>, Ring::kSharedBytes)};
}

}  // namespace shunt::cuda::gemm
