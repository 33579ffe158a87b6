"""A stack of DeepGEMM's grouped GEMM and three Triton passes, in its contiguous and its masked layout."""

from functools import partial

import deep_gemm
import torch
from clock import Step
from workload import BLOCK, DEVICE, FP8, Matrices

from . import Peer, StepMaker
from .kernels import activate, grid, spread, weighted_sum
from .sorting import Choices


class _Layout:
    """Groups padded to 128 rows: one after another or, masked, each as long as the longest."""

    def __init__(self, counts: torch.Tensor, masked: bool) -> None:
        self.room = (counts + BLOCK - 1) // BLOCK * BLOCK
        if masked:
            self.room = self.room.max().expand_as(counts)
        self._masked = masked
        self._counts = counts.int()
        self._expected = -(-int(counts.sum()) // len(counts))
        self._owners = torch.arange(len(counts), device=DEVICE, dtype=torch.int32).repeat_interleave(self.room)
        self.height = int(self.room[0] if masked else self.room.sum())
        self._shape = (len(counts), self.height) if masked else (self.height,)

    def operand(self, width: int) -> tuple[torch.Tensor, torch.Tensor]:
        scales = torch.ones(*self._shape[:-1], width // BLOCK, self.height, device=DEVICE)
        return torch.zeros(*self._shape, width, device=DEVICE, dtype=FP8), scales.mT

    def result(self, width: int) -> torch.Tensor:
        return torch.empty(*self._shape, width, device=DEVICE, dtype=torch.bfloat16)

    def multiply(self, a: tuple[torch.Tensor, torch.Tensor], b: Matrices, c: torch.Tensor) -> torch.Tensor:
        if self._masked:
            deep_gemm.m_grouped_fp8_gemm_nt_masked(a, (b.codes, b.scales), c, self._counts, self._expected)
        else:
            deep_gemm.m_grouped_fp8_gemm_nt_contiguous(a, (b.codes, b.scales), c, self._owners)
        return c


class DeepGemm(Peer):
    formats = ("fp8",)
    routes = False

    def variants(self, tokens: int) -> list[StepMaker]:
        return [partial(self._step, masked) for masked in (False, True)]

    def _step(self, masked: bool, x: torch.Tensor, logits: torch.Tensor) -> Step:
        model, choices = self.model, Choices(self.model, logits)
        # Under skew the masked layout pads every expert to the busiest, and may not fit.
        fits = int(choices.counts.max()) * model.experts <= max(8 * choices.weights.numel(), 1 << 16)
        layout = _Layout(choices.counts, masked and fits)
        rows, y = choices.rows(layout.room), torch.empty_like(x)
        inputs, activations = layout.operand(model.hidden), layout.operand(model.intermediate)
        both, results = layout.result(2 * model.intermediate), layout.result(model.hidden)

        def step() -> torch.Tensor:
            spread[grid(*x.shape)](x, rows, *inputs, layout.height, model.hidden, model.top_k)
            layout.multiply(inputs, self.experts.gate_up, both)
            activate[grid(len(rows), model.intermediate)](both, rows, *activations, layout.height, model.intermediate)
            layout.multiply(activations, self.experts.down, results)
            weighted_sum[grid(*x.shape)](results, rows, choices.weights, y, model.hidden, model.top_k)
            return y

        return step


def gemm_alone(a: Matrices, b: Matrices, masked: bool) -> Step:
    """A is as in layers.gemm_step."""
    (groups, rows, k), n = a.codes.shape, b.codes.shape[1]
    layout = _Layout(torch.full((groups,), rows, device=DEVICE), masked)
    (codes, scales), c = layout.operand(k), layout.result(n)
    assert a.scales is not None
    codes.copy_(a.codes.reshape(codes.shape))
    scales.copy_(a.scales.reshape(scales.shape))
    return lambda: layout.multiply((codes, scales), b, c).view(-1, n)


PEER = DeepGemm
