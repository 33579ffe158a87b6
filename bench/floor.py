"""The card's ceilings, and the least time that they allow a layer."""

import statistics
from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from clock import Recording, Step, burst_microseconds
from workload import DEVICE, FP8, FP8_FORMATS, Block, Model, random_rows


@triton.jit
def _read_once(data: tl.tensor, maxima: tl.tensor, count: tl.constexpr) -> None:
    first = tl.program_id(0).to(tl.int64) * count
    tl.store(maxima + tl.program_id(0), tl.max(tl.load(data + first + tl.arange(0, count))))


@dataclass(frozen=True)
class Ceilings:
    """Per microsecond, in a burst on random data. The products are cuBLAS's."""

    read_bytes: float
    bf16_flop: float
    fp8_flop: float

    @staticmethod
    def measure() -> "Ceilings":
        def time(step: Step) -> float:
            step()
            return burst_microseconds(Recording([step] * 2))

        side = 8192
        data, maxima = torch.randn(1 << 17, side, device=DEVICE), torch.empty(1 << 17, device=DEVICE)
        a, b = random_rows(side, side), random_rows(side, side)
        a8, b8, unit = a.to(FP8), b.to(FP8), torch.ones((), device=DEVICE)
        return Ceilings(
            data.nbytes / time(lambda: _read_once[(len(data),)](data, maxima, side, num_warps=8)),
            2 * side**3 / time(lambda: torch.mm(a, b.T)),
            2 * side**3 / time(lambda: torch._scaled_mm(a8, b8.T, unit, unit, out_dtype=torch.bfloat16)),
        )

    def floor(self, model: Model, x: torch.Tensor, blocks: list[Block]) -> float:
        """The longer of moving the tokens and the weights in use once, and of the products."""
        block = blocks[0]
        in_use = statistics.fmean(len(each.choose(model, x)[1].unique()) for each in blocks)
        moved = 2 * x.nbytes + in_use * block.routed.bytes_each + (block.shared.bytes_each if block.shared else 0)
        rate = self.fp8_flop if block.routed.format in FP8_FORMATS else self.bf16_flop
        multiplying = 6 * x.numel() * (model.top_k * model.intermediate + model.shared) / rate
        if block.router is not None:
            moved += block.router.nbytes
            multiplying += 2 * len(x) * block.router.numel() / self.bf16_flop
        return float(max(moved / self.read_bytes, multiplying))
