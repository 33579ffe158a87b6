"""What Shunt is timed against. Each module drives one library, and counts only if that can be imported."""

import functools
import importlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar

import torch
from clock import Step
from workload import Experts, Model

MODULES = ("vllm", "humming", "mega_moe", "triton_kernels", "deepgemm", "pytorch")

# Takes the tokens and F32 logits. The step routes by softmax, and gives the routed experts' part of the output.
StepMaker = Callable[[torch.Tensor, torch.Tensor], Step]


class Peer(ABC):
    """Making one may copy the weights into the library's own layout, which is not timed."""

    formats: ClassVar[tuple[str, ...]]
    routes: ClassVar[bool] = True  # or else its top-k and its sorting are done before the clock starts

    def __init__(self, model: Model, experts: Experts) -> None:
        self.model = model
        self.experts = experts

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
