"""A stack of PyTorch's grouped GEMM and three Triton passes."""

import torch
from clock import Step

from . import Peer, StepMaker
from .kernels import activate, grid, spread, weighted_sum
from .sorting import Choices


class PyTorch(Peer):
    formats = ("bf16",)
    routes = False

    def variants(self, tokens: int) -> list[StepMaker]:
        return [self._step]

    def _step(self, x: torch.Tensor, logits: torch.Tensor) -> Step:
        model, choices = self.model, Choices(self.model, logits)
        rows, ends, y = choices.rows(choices.counts), choices.counts.cumsum(0, dtype=torch.int32), torch.empty_like(x)
        inputs, activations = x.new_empty(len(rows), model.hidden), x.new_empty(len(rows), model.intermediate)

        def step() -> torch.Tensor:
            spread[grid(*x.shape)](x, rows, inputs, None, 1, model.hidden, model.top_k)
            both = torch._grouped_mm(inputs, self.experts.gate_up.codes.mT, ends)
            activate[grid(*activations.shape)](both, rows, activations, None, 1, model.intermediate)
            results = torch._grouped_mm(activations, self.experts.down.codes.mT, ends)
            weighted_sum[grid(*x.shape)](results, rows, choices.weights, y, model.hidden, model.top_k)
            return y

        return step


PEER = PyTorch
