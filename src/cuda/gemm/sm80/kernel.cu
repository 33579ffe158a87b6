// The grouped GEMM on any GPU from Ampere on: one persistent block per SM, with cp.async and mma.sync.
#include <bit>

#include "core/formats/per_format.h"
#include "cuda/code_paths.h"
#include "cuda/gemm/kernel_format.h"
#include "cuda/gemm/sm80/epilogue.cuh"
#include "cuda/gemm/sm80/mainloop.cuh"
#include "cuda/gemm/sm80/scheduler.cuh"
#include "cuda/launch.h"

namespace shunt::cuda::sm80 {
namespace {

// Says whether more jobs may follow.
template <shunt_format kFormat>
SHUNT_DEVICE bool run_queued_jobs(const Parameters& parameters) {
  Loader<kFormat> loader(parameters);
  Stage<kFormat> stage(parameters);
  PanelReader<kFormat> panels(parameters);
#pragma unroll 1
  for (int ahead = 1; ahead < parameters.gemm.config.pipeline_stages; ++ahead) loader.load_stage();
#pragma unroll 1
  for (int index = 0; index < kQueuedJobs; ++index) {
    const Job& job = queued_jobs()[index];
    const int rows = uniform(job.rows);
    if (rows == Job::kEnd) return false;
    if (rows == 0) continue;
    Accumulators sums = {};
    panels.open(job);
    multiply(parameters, job, rows, panels, loader, stage, sums);
    Epilogue<kFormat>(parameters, job, stage.previous()).run(sums);
  }
  return true;
}

template <shunt_format kFormat>
__global__ void __launch_bounds__(kBlockThreads, 1) grouped_gemm(const __grid_constant__ Parameters parameters) {
#pragma unroll 1
  for (uint32_t first = 0;; first += kQueuedJobs) {
    queue_jobs(parameters, first);
    __syncthreads();
    const bool has_more = run_queued_jobs<kFormat>(parameters);
    wait_for_copies(0);
    if (!has_more) break;
    __syncthreads();
  }
  if (warp_index() == 0) report_bad_groups(parameters.gemm.groups);
}

// A thread for each group checks its operands.
__global__ void prepare_general_groups(const __grid_constant__ Parameters parameters) {
  const GemmParams& gemm = parameters.gemm;
  const int group = block_index() * block_threads() + thread_index();
  if (group >= gemm.groups.num_groups) return;
  const Problem problem = gemm.groups[group];
  if (problem.m > 0 && problem.n > 0) parameters.prepared()[group] = {general_group(gemm, group, problem)};
}

const KernelEntry kPrepareGeneralGroups(prepare_general_groups, 0, Architecture::kSm80);

const PerFormat<KernelEntry> kKernels([]<shunt_format kFormat>(FormatConstant<kFormat>) {
  return KernelEntry(grouped_gemm<kernel_format({kFormat})>, kHopperSharedBytes, Architecture::kSm80);
});

}  // namespace

void launch(Device& device, Stream stream, const GemmParams& params) {
  const GemmConfig& config = params.config;
  const Ring ring{params.b.format, config.tile_m};
  const Parameters parameters{.gemm = params,
                              .tiling = params.tiling(),
                              .stage_bytes = ring.stage_bytes(),
                              .last_stage = (config.pipeline_stages - 1) * ring.stage_bytes(),
                              .scales_offset = ring.scales_offset(),
                              .group_shift = std::countr_zero(static_cast<uint32_t>(params.b.format.block()))};
  if (params.groups.layout == GroupLayout::kGeneral) {
    constexpr int kThreads = 64;
    launch_on(device, stream, kPrepareGeneralGroups,
              {.blocks = ceil_div(params.groups.num_groups, kThreads), .threads = kThreads}, parameters);
  }
  launch_on(device, stream, kKernels[params.b.format],
            {.blocks = config.grid,
             .threads = kBlockThreads,
             .shared_bytes = static_cast<size_t>(Ring::kOffset + config.pipeline_stages * ring.stage_bytes())},
            parameters);
}

}  // namespace shunt::cuda::sm80
