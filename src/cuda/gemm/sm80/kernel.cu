// The grouped GEMM on any GPU from Ampere on: one persistent block per SM, in which four warps copy by cp.async and
// eight multiply by mma.sync.
#include <bit>

#include "core/formats/per_format.h"
#include "cuda/code_paths.h"
#include "cuda/gemm/kernel_format.h"
#include "cuda/gemm/sm80/epilogue.cuh"
#include "cuda/gemm/sm80/loader.cuh"
#include "cuda/gemm/sm80/mainloop.cuh"
#include "cuda/gemm/sm80/plain_epilogue.cuh"
#include "cuda/gemm/sm80/scheduler.cuh"
#include "cuda/launch.h"

namespace shunt::cuda::sm80 {
namespace {

template <shunt_format kFormat>
SHUNT_DEVICE void multiply_jobs(const Parameters& parameters) {
#pragma unroll 1
  for (int slot = 0; slot < parameters.gemm.config.pipeline_stages; ++slot)
    arrive_at(kFirstEmptyBarrier + slot, kBlockThreads);

  if (warp_index() == 0) report_bad_groups(parameters.gemm.groups);

  Mainloop<kFormat> mainloop(parameters);
  int rounds = 0;  // of the epilogue
  const auto work = [&](const Job& job) __attribute__((always_inline)) {
    Accumulators sums;
    mainloop.open(job);
    multiply(mainloop, job, Share<kFormat>(job), sums);
    const Share<kFormat> share(job);  // anew, which leaves its registers to the mainloop
    if (store_plainly(parameters, job, share, sums)) return;
#pragma unroll 1
    for (int strip = 0; strip < share.kStrips; ++strip) Epilogue(parameters, job, share, strip).run(sums, rounds);
  };
#pragma unroll 1
  for (uint32_t turn = 0;; ++turn) {
    sync_threads(kQueueFullBarrier, kBlockThreads);
    arrive_at(kQueueEmptyBarrier, kBlockThreads);  // of the turn before
    if (!for_each_queued_job(parameters, turn, work)) return;
  }
}

template <shunt_format kFormat>
SHUNT_DEVICE void load_jobs(const Parameters& parameters) {
  Loader<kFormat> loader(parameters);
  const auto work = [&](const Job& job) __attribute__((always_inline)) { loader.load(job); };
  bool has_more = true;
#pragma unroll 1
  for (uint32_t turn = 0; has_more; ++turn) {
    queue_jobs(parameters, turn);
    arrive_at(kQueueFullBarrier, kBlockThreads);
    sync_threads(kLoaderBarrier, kLoaderThreads);
    has_more = for_each_queued_job(parameters, turn, work);
    loader.hand_on_all();
    sync_threads(kQueueEmptyBarrier, kBlockThreads);
  }
  loader.finish();
}

template <shunt_format kFormat>
__global__ void __launch_bounds__(kBlockThreads, 1) grouped_gemm(const __grid_constant__ Parameters parameters) {
  if (thread_index() < Ring::kMaxStages) control().full[thread_index()].init(kLoaderThreads);
  __syncthreads();
  if (warp_index() < kMathWarps) return multiply_jobs<kFormat>(parameters);
  load_jobs<kFormat>(parameters);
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
  const Parameters parameters{
      .gemm = params,
      .tiling = params.tiling(),
      .stage_bytes = ring.stage_bytes(),
      .scales_offset = ring.scales_offset(),
      .group_shift = std::countr_zero(static_cast<uint32_t>(params.b.format.block())),
      .is_plain = {is_plain(params.groups, params), is_plain(params.groups, params.extra.operands)},
      .claims = params.tile_counter != nullptr && config.tiles_per_claim > 0};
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
