"""What Shunt is timed against. Each module drives one library, and counts only if that can be imported."""

import functools
import importlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import ClassVar

import torch
from clock import Step
from workload import FOUR_BIT_BLOCKS, Experts, Model

MODULES = ("vllm", "humming", "marlin", "mega_moe", "triton_kernels", "deepgemm", "pytorch")

# Takes the tokens and F32 logits. The step routes by softmax, and gives the routed experts' part of the output.
StepMaker = Callable[[torch.Tensor, torch.Tensor], Step]


class Peer(ABC):
    formats: ClassVar[tuple[str, ...]]
    w4a8_formats: ClassVar[tuple[str, ...]] = ()  # four-bit ones that it can multiply by FP8 activations
    routes: ClassVar[bool] = True  # or else its top-k and its sorting are done before the clock starts

    def __init__(self, model: Model, experts: Experts, is_w4a8: bool) -> None:
        self.model, self.experts, self.is_w4a8 = model, experts, is_w4a8
        if experts.format in FOUR_BIT_BLOCKS:
            sizes = zip((model.hidden, model.intermediate), self.four_bit_multiples(), strict=True)
            hidden, width = (-(-size // multiple) * multiple for size, multiple in sizes)
            self.model = replace(model, hidden=hidden, intermediate=width)
            self.experts = experts if self.model == model else experts.padded(hidden, width)
        self.prepare()

    def four_bit_multiples(self) -> tuple[int, int]:
        """Of the hidden size and of the experts' width. Other sizes are padded, as engines do for gpt-oss."""
        return 1, 1

    def prepare(self) -> None:  # noqa: B027  Most peers read the weights as they are.
        """Copies the weights into the library's own layout, which is not timed."""

    def unpadded(self, make_step: StepMaker, x: torch.Tensor, logits: torch.Tensor) -> Step:
        """A variant's step for tokens of the model's own size. Padding them is not timed."""
        hidden = x.shape[1]
        if hidden == self.model.hidden:
            return make_step(x, logits)
        step = make_step(torch.nn.functional.pad(x, (0, self.model.hidden - hidden)), logits)
        return lambda: step()[:, :hidden]

    @abstractmethod
    def variants(self, tokens: int) -> Sequence[StepMaker]:
        """The ways in which the library can be configured. The fastest one counts."""


@functools.cache
def _load(name: str) -> type[Peer] | None:
    try:
        peer: type[Peer] = importlib.import_module(f"{__name__}.{name}").PEER
    except Exception as error:  # A library that was built for another PyTorch may raise anything.
        print(f"going on without {name}: {error!r}", file=sys.stderr)
        return None
    return peer


def installed(left_out: Sequence[str]) -> dict[str, type[Peer]]:
    """Those that are left out are not imported, which can be slow or fatal."""
    return {name: peer for name in MODULES if name not in left_out and (peer := _load(name))}


def interleaved(gate_up: torch.Tensor, run: int) -> torch.Tensor:
    """A copy in which gate rows and up rows take turns, `run` at a time."""
    halves = gate_up.view(torch.uint8).unflatten(1, (2, -1, run))
    return halves.transpose(1, 2).flatten(1, 3).view(gate_up.dtype)
