"""OpenAI's triton_kernels, in the version that vLLM 0.26 ships."""

from functools import partial
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from clock import Step
from triton_kernels.matmul_ogs import FlexCtx, FnSpecs, FusedActivation, PrecisionConfig, matmul_ogs
from triton_kernels.matmul_ogs_details import opt_flags
from triton_kernels.numerics import InFlexData
from triton_kernels.routing import routing
from triton_kernels.tensor import FP4, Storage, Tensor, convert_layout, wrap_torch_tensor
from triton_kernels.tensor_details.layout import HopperMXScaleLayout, HopperMXValueLayout

from . import Peer, StepMaker, interleaved


# The library's own SwiGLU is gpt-oss's, which adds 1 to the up projection.
@triton.jit(repr=lambda _: "_silu_times_up")
def _silu_times_up(pairs: tl.tensor, slope: float) -> tl.tensor:
    gate, up = tl.split(tl.reshape(pairs.to(tl.float32), (pairs.shape[0], pairs.shape[1] // 2, 2)))
    return gate * up / (1 + tl.exp(-slope * gate))


SWIGLU = FusedActivation(FnSpecs("silu_times_up", _silu_times_up, ("slope",)), (1.0,), 2)


class _Operand(NamedTuple):
    matrices: Any  # [experts, K, N]
    precision: PrecisionConfig


def _swizzled_mxfp4(codes: torch.Tensor, scales: torch.Tensor, warps: int) -> _Operand:
    experts, n, half_k = codes.shape
    layout = HopperMXValueLayout(codes.mT.shape, mx_axis=1)
    # Swizzling takes several times its input's memory, so it sees one expert at a time.
    data = torch.cat([layout.swizzle_data(matrix.mT).mT for matrix in codes.split(1)]).mT
    whole_words = torch.nn.functional.pad(scales, (0, -scales.shape[2] % 4))
    swizzled = convert_layout(wrap_torch_tensor(whole_words.mT), HopperMXScaleLayout, mx_axis=1, num_warps=warps)
    return _Operand(
        Tensor(Storage(data, layout), dtype=FP4, shape=[experts, 2 * half_k, n]),
        PrecisionConfig(weight_scale=swizzled, flex_ctx=FlexCtx(rhs_data=InFlexData())),
    )


class TritonKernels(Peer):
    formats = ("bf16", "mxfp4")

    def four_bit_multiples(self) -> tuple[int, int]:
        return 1, 64

    def prepare(self) -> None:
        gate_up, down = self.experts.gate_up, self.experts.down
        codes = interleaved(gate_up.codes, 1)
        if gate_up.scales is None or down.scales is None:
            self._layouts = [(_Operand(codes.mT, PrecisionConfig()), _Operand(down.codes.mT, PrecisionConfig()))]
            return
        scales = interleaved(gate_up.scales, 1)
        self._layouts = [  # The scales' layout fixes the tile: 128 columns for 4 warps, and 256 for 8.
            (_swizzled_mxfp4(codes, scales, warps), _swizzled_mxfp4(down.codes, down.scales, warps)) for warps in (4, 8)
        ]

    def variants(self, tokens: int) -> list[StepMaker]:
        return [partial(self._step, gate_up, down) for gate_up, down in self._layouts]

    def _step(self, gate_up: _Operand, down: _Operand, x: torch.Tensor, logits: torch.Tensor) -> Step:
        def step() -> torch.Tensor:
            opt_flags.reset_opt_flags_constraints()
            opt_flags.update_opt_flags_constraints({"split_k": 1} if self.experts.format == "mxfp4" else {})
            routes, gather, scatter = routing(logits, self.model.top_k, sm_first=False)

            def multiply(rows: torch.Tensor, by: _Operand, **more: Any) -> torch.Tensor:
                return matmul_ogs(rows, by.matrices, None, routes, precision_config=by.precision, **more)

            rows = multiply(x, gate_up, gather_indx=gather, fused_activation=SWIGLU)
            return multiply(rows, down, scatter_indx=scatter, gammas=routes.gate_scal)

        return step


PEER = TritonKernels
