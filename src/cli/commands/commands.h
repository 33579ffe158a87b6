// The tool's commands. Each throws if it fails, or if a result is wrong.
#pragma once

#include "support/options.h"

namespace shunt::cli {

void run(const Options& options);
void info(const Options& options);
// info() calls this if it is given a folder.
void model_info(const Options& options);

void check_machine(const Options& options);

void bench_moe(const Options& options);
void bench_gemm(const Options& options);
void bench_dispatch(const Options& options);
void bench_reduce_scatter(const Options& options);
void bench_all_gather(const Options& options);
void bench_all_reduce(const Options& options);
void bench_gemm_reduce_scatter(const Options& options);

}  // namespace shunt::cli
