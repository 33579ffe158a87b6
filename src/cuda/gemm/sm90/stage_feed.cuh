// A scheduler has only two math warps, too few to hide each other's waits, and dequantising keeps them both busy. So a
// mainloop tests the next stage's barrier and reads from that stage while it still works on the current one.
#pragma once

#include "cuda/gemm/sm90/scale_panels.cuh"

namespace shunt::cuda::sm90 {

// A math warp's way through the stages of a job that has some. Reads go to the stage ahead. In the last iteration that
// is the current stage again, which spares them a branch.
template <shunt_format kFormat>
class StageFeed {
 public:
  // Waits for the first stage, which is then the one ahead.
  SHUNT_DEVICE StageFeed(Pipeline<kFormat>& pipeline, const Parameters& parameters, const Job& job, int half)
      : pipeline_(pipeline), panels_(parameters, job, half), left_(uniform(job.k_tiles.count)) {
    pipeline.wait_until_full();
  }

  SHUNT_DEVICE const Pipeline<kFormat>& ahead() const { return pipeline_; }
  SHUNT_DEVICE bool has_next() const { return left_ > 0; }

  // The stage ahead becomes the current one, which it gives.
  SHUNT_DEVICE Pipeline<kFormat> step() {
    const Pipeline<kFormat> current = pipeline_;
    --left_;
    if (has_next()) {
      panels_.advance(pipeline_, /*ends_job=*/false);
      pipeline_.advance();
    }
    is_ready_ = pipeline_.is_full();
    return current;
  }

  // Between a step and the next reads.
  SHUNT_DEVICE void wait() const {
    if (!is_ready_) [[unlikely]]
      pipeline_.wait_until_full();
  }

  SHUNT_DEVICE CodeScales<kFormat> scales(int row) const { return panels_.load(pipeline_, row); }

  SHUNT_DEVICE void finish() {
    panels_.advance(pipeline_, /*ends_job=*/true);
    pipeline_.advance();
  }

 private:
  Pipeline<kFormat>& pipeline_;
  PanelReader<kFormat> panels_;
  int left_;  // stages after the current one
  bool is_ready_ = true;
};

}  // namespace shunt::cuda::sm90
