"""Mega MoE on one rank. Its Hopper kernel is in the DeepGEMM that vLLM ships, as of 2.9.4."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import deep_gemm
import torch
from clock import Step
from deep_gemm import transform_fp8_block_sf_for_sm90_mega_moe as transform_scales
from workload import FP8, Matrices

from . import Peer, StepMaker, interleaved, kernels, vllm_ops

# All that it asks of a torch.distributed group of one.
ALONE = SimpleNamespace(rank=lambda: 0, size=lambda: 1, barrier=lambda: None)


def _fp4(matrices: Matrices) -> tuple[torch.Tensor, torch.Tensor]:
    """It takes the scales four to a word, with the rows adjacent."""
    assert matrices.scales is not None
    return matrices.codes.view(torch.int8), matrices.scales.view(torch.int32).mT.contiguous().mT


class MegaMoe(Peer):
    formats = ("fp8",)
    w4a8_formats = ("mxfp4",)

    def four_bit_multiples(self) -> tuple[int, int]:
        return 256, 128

    def prepare(self) -> None:
        if self.model.intermediate > 4096 or self.model.hidden % 256:
            raise ValueError("it takes experts up to 4,096 wide, and a hidden size that is a multiple of 256")
        gate_up, down = self.experts.gate_up, self.experts.down
        if self.is_w4a8:
            transform = deep_gemm.transform_weights_for_mega_moe
            self._gate_up, self._down = transform(_fp4(gate_up), _fp4(down), arch_major=9)
        else:
            codes = interleaved(gate_up.codes, 8)
            self._gate_up = codes, transform_scales(codes, gate_up.scales, True)
            self._down = down.codes, transform_scales(down.codes, down.scales, False)

    def variants(self, tokens: int) -> list[StepMaker]:
        model, unit = self.model, deep_gemm._C.get_token_alignment_for_mega_moe()
        sizes = model.experts, -(-tokens // unit) * unit, model.top_k, model.hidden, model.intermediate
        operands = "fp8xfp4" if self.is_w4a8 else "fp8xfp8"
        return [partial(self._step, deep_gemm.get_symm_buffer_for_mega_moe(ALONE, *sizes, mma_type=operands))]

    def _step(self, buffer: Any, x: torch.Tensor, logits: torch.Tensor) -> Step:
        codes, scales = buffer.x.view(FP8), buffer.x_sf.view(torch.float32)

        def step() -> torch.Tensor:
            vllm_ops.choose_into(buffer.topk_weights[: len(x)], buffer.topk_idx[: len(x)], logits)
            kernels.quantize[kernels.grid(*x.shape)](x, codes, scales, codes.stride(0), *scales.stride(), x.shape[1])
            y = torch.empty_like(x)
            deep_gemm.fp8_fp4_mega_moe(y, self._gate_up, self._down, buffer)
            return y

        return step


PEER = MegaMoe
