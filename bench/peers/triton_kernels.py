"""OpenAI's triton_kernels, in the version that vLLM 0.26 ships."""

import torch
import triton
import triton.language as tl
from clock import Step
from triton_kernels.matmul_ogs import FnSpecs, FusedActivation, PrecisionConfig, matmul_ogs
from triton_kernels.routing import routing
from workload import Experts, Model

from . import Peer, StepMaker, interleaved


# The library's own SwiGLU is gpt-oss's, which adds 1 to the up projection.
@triton.jit(repr=lambda _: "_silu_times_up")
def _silu_times_up(pairs: tl.tensor, slope: float) -> tl.tensor:
    gate, up = tl.split(tl.reshape(pairs.to(tl.float32), (pairs.shape[0], pairs.shape[1] // 2, 2)))
    return gate * up / (1 + tl.exp(-slope * gate))


SWIGLU = FusedActivation(FnSpecs("silu_times_up", _silu_times_up, ("slope",)), (1.0,), 2)


class TritonKernels(Peer):
    formats = ("bf16",)

    def __init__(self, model: Model, experts: Experts) -> None:
        super().__init__(model, experts)
        self._gate_up, self._down = interleaved(experts.gate_up.codes, 1).mT, experts.down.codes.mT

    def variants(self, tokens: int) -> list[StepMaker]:
        return [self._step]

    def _step(self, x: torch.Tensor, logits: torch.Tensor) -> Step:
        def step() -> torch.Tensor:
            routes, gather, scatter = routing(logits, self.model.top_k, sm_first=False)
            common = {"bias": None, "routing_data": routes, "precision_config": PrecisionConfig()}
            rows = matmul_ogs(x, self._gate_up, gather_indx=gather, fused_activation=SWIGLU, **common)
            return matmul_ogs(rows, self._down, scatter_indx=scatter, gammas=routes.gate_scal, **common)

        return step


PEER = TritonKernels
