"""What Shunt is timed against: a layer built on DeepGEMM, one built on PyTorch, and the card's ceilings.

The peers get their top-k, counting and sorting free: those are done before the clock starts.
"""

import importlib
import importlib.util
from dataclasses import dataclass

import stack_kernels as kernels
import torch
from clock import Recording, Step, microseconds
from workload import BLOCK, FP8, Matrices, Model, random_rows

deep_gemm = importlib.import_module("deep_gemm") if importlib.util.find_spec("deep_gemm") else None


class Choices:
    """A batch's routing, sorted by expert."""

    def __init__(self, model: Model, logits: torch.Tensor) -> None:
        self.weights, ids = torch.topk(torch.softmax(logits, dim=1), model.top_k)
        self._sorted_ids, self._order = torch.sort(ids.view(-1), stable=True)
        self.counts = torch.bincount(self._sorted_ids, minlength=model.experts)

    def rows(self, room: torch.Tensor) -> torch.Tensor:
        """Each choice's row, if expert e has room[e] of them."""
        padding = room - self.counts
        rows = torch.empty_like(self._order)
        rows[self._order] = torch.arange(len(rows), device="cuda") + (padding.cumsum(0) - padding)[self._sorted_ids]
        return rows


def _grid(rows: int, width: int) -> tuple[int, int]:
    return rows, -(-width // kernels.PIECE)


def pytorch_stack(model: Model, x: torch.Tensor, gate_up: Matrices, down: Matrices, choices: Choices) -> Step:
    rows, ends, y = choices.rows(choices.counts), choices.counts.cumsum(0, dtype=torch.int32), torch.empty_like(x)
    inputs, activations = x.new_empty(len(rows), model.hidden), x.new_empty(len(rows), model.intermediate)

    def step() -> torch.Tensor:
        kernels.spread[_grid(*x.shape)](x, rows, inputs, None, 1, model.hidden, model.top_k)
        both = torch._grouped_mm(inputs, gate_up.codes.mT, ends)
        kernels.activate[_grid(*activations.shape)](both, rows, activations, None, 1, model.intermediate)
        results = torch._grouped_mm(activations, down.codes.mT, ends)
        kernels.weighted_sum[_grid(*x.shape)](results, rows, choices.weights, y, model.hidden, model.top_k)
        return y

    step()  # compiles, which a capture must not
    return step


class DeepGemmLayout:
    """Groups padded to 128 rows: one after another or, masked, each as long as the longest."""

    def __init__(self, counts: torch.Tensor, masked: bool) -> None:
        self.room = (counts + BLOCK - 1) // BLOCK * BLOCK
        if masked:
            self.room = self.room.max().expand_as(counts)
        self._masked = masked
        self._counts = counts.int()
        self._expected = -(-int(counts.sum()) // len(counts))
        self._owners = torch.arange(len(counts), device="cuda", dtype=torch.int32).repeat_interleave(self.room)
        self.height = int(self.room[0] if masked else self.room.sum())
        self._shape = (len(counts), self.height) if masked else (self.height,)

    def operand(self, width: int) -> tuple[torch.Tensor, torch.Tensor]:
        scales = torch.ones(*self._shape[:-1], width // BLOCK, self.height, device="cuda")
        return torch.zeros(*self._shape, width, device="cuda", dtype=FP8), scales.mT

    def result(self, width: int) -> torch.Tensor:
        return torch.empty(*self._shape, width, device="cuda", dtype=torch.bfloat16)

    def multiply(self, a: tuple[torch.Tensor, torch.Tensor], b: Matrices, c: torch.Tensor) -> torch.Tensor:
        assert deep_gemm is not None
        if self._masked:
            deep_gemm.m_grouped_fp8_gemm_nt_masked(a, (b.codes, b.scales), c, self._counts, self._expected)
        else:
            deep_gemm.m_grouped_fp8_gemm_nt_contiguous(a, (b.codes, b.scales), c, self._owners)
        return c


def deep_gemm_stack(
    model: Model, x: torch.Tensor, gate_up: Matrices, down: Matrices, choices: Choices, masked: bool
) -> Step:
    layout = DeepGemmLayout(choices.counts, masked)
    rows, y = choices.rows(layout.room), torch.empty_like(x)
    inputs, activations = layout.operand(model.hidden), layout.operand(model.intermediate)
    both, results = layout.result(2 * model.intermediate), layout.result(model.hidden)

    def step() -> torch.Tensor:
        kernels.spread[_grid(*x.shape)](x, rows, *inputs, layout.height, model.hidden, model.top_k)
        layout.multiply(inputs, gate_up, both)
        kernels.activate[_grid(len(rows), model.intermediate)](
            both, rows, *activations, layout.height, model.intermediate
        )
        layout.multiply(activations, down, results)
        kernels.weighted_sum[_grid(*x.shape)](results, rows, choices.weights, y, model.hidden, model.top_k)
        return y

    step()
    return step


def deep_gemm_alone(a: torch.Tensor, a_scales: torch.Tensor, b: Matrices, masked: bool) -> Step:
    """The groups have equal shares of A's rows."""
    groups, n, k = b.codes.shape
    layout = DeepGemmLayout(torch.full((groups,), len(a) // groups, device="cuda"), masked)
    operand, c = layout.operand(k), layout.result(n)
    for copy, source in zip(operand, (a, a_scales), strict=True):
        copy.copy_(source.reshape(copy.shape))

    def step() -> torch.Tensor:
        return layout.multiply(operand, b, c).view(-1, n)

    step()
    return step


@dataclass(frozen=True)
class Ceilings:
    """Per microsecond, on random data."""

    read_bytes: float
    bf16_flop: float
    fp8_flop: float

    def floor(self, model: Model, batches: list[Choices], weight_bytes: int) -> float:
        """The longer of moving the tokens and the experts in use once, and of the products at cuBLAS's rate."""
        tokens = len(batches[0].weights)
        parameters = 3 * model.hidden * model.intermediate
        in_use = sum(int(choices.counts.count_nonzero()) for choices in batches) / len(batches)
        moving = (in_use * parameters * weight_bytes + 4 * tokens * model.hidden) / self.read_bytes
        return max(
            moving, 2 * tokens * model.top_k * parameters / (self.fp8_flop if weight_bytes == 1 else self.bf16_flop)
        )


def measure_ceilings() -> Ceilings:
    side = 8192
    data, maxima = torch.randn(1 << 17, side, device="cuda"), torch.empty(1 << 17, device="cuda")
    a, b = random_rows(side, side), random_rows(side, side)
    a8, b8, unit = a.to(FP8), b.to(FP8), torch.tensor(1.0, device="cuda")
    steps: dict[str, Step] = {
        "read": lambda: kernels.read_once[(len(data),)](data, maxima, side, num_warps=8),
        "bf16": lambda: torch.mm(a, b.T),
        "fp8": lambda: torch._scaled_mm(a8, b8.T, unit, unit, out_dtype=torch.bfloat16),
    }
    times: dict[str, float] = {}
    for name, step in steps.items():
        step()
        times |= microseconds({name: Recording([step] * 2)})
    return Ceilings(data.nbytes / times["read"], 2 * side**3 / times["bf16"], 2 * side**3 / times["fp8"])
