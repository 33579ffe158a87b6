"""Finds which of Shunt's activations a PyTorch function computes, by trying it.

Models spell the same few activations in many ways, and any of them may change in a release. Their values do not lie.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn import functional

from .enums import Activation

Gating = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # of gate and up, each [rows, width]

_SMALL, _HUGE = 2.0**-10, 2.0**30
_GRID = (-300, -40, -9, -4, -2, -0.7, -0.1, 0, 0.2, 0.9, 1.7, 3, 6, 8, 12, 25, 90, 700, 20000)
_TOLERANCE = 1e-4  # Some models compute in F32. The two kinds of GELU differ by twenty times this at -2.


def _reference(fields: dict[str, Any], g: torch.Tensor, u: torch.Tensor) -> torch.Tensor:
    activation, limit = fields["activation"], fields.get("activation_limit") or torch.inf
    if activation == Activation.RELU2:
        return u.clamp(min=0) ** 2
    if activation == Activation.SITU:
        a, b = fields["gate_bound"], fields["up_bound"]
        return a * (g / a).tanh() * g.sigmoid() * b * (u / b).tanh()
    u = u.clamp(-limit, limit)
    if activation == Activation.SWIGLU_CAPPED:
        return functional.silu(g).clamp(max=limit) * u
    g = g.clamp(max=limit)
    if activation == Activation.GPT_OSS:
        return g * (1.702 * g).sigmoid() * (u + 1)
    if activation == Activation.SWIGLU:
        return functional.silu(g) * u
    return functional.gelu(g, approximate="tanh" if activation == Activation.GEGLU_TANH else "none") * u


def _candidates(at: Callable[[float, float], torch.Tensor]) -> Iterator[dict[str, Any]]:
    """Every gated activation is linear in u near 0, so its limits can be read from its values at huge arguments."""

    def bound(ratio: torch.Tensor) -> float:
        return float(f"{ratio.item():.5g}") if 0 < ratio < _HUGE / 2 else 0.0

    slope = (at(1, _SMALL) - at(1, 0)) / _SMALL
    limit = bound((at(1, _HUGE) - at(1, 0)) / slope)
    for activation in (Activation.SWIGLU, Activation.GEGLU, Activation.GEGLU_TANH):
        yield {"activation": activation, "activation_limit": limit}
    if limit:
        yield {"activation": Activation.SWIGLU_CAPPED, "activation_limit": limit}
        yield {"activation": Activation.GPT_OSS, "activation_limit": limit}
        if gate_bound := bound(at(_HUGE, _SMALL) / _SMALL):
            yield {"activation": Activation.SITU, "gate_bound": gate_bound, "up_bound": limit}


def identify(gating: Gating, width: int, has_gate: bool) -> dict[str, Any] | None:
    """The fields of a MoeDesc that compute `gating`, or None."""

    def rows(values: Any) -> torch.Tensor:
        """Repeats the values to fill whole rows."""
        given = torch.as_tensor(values, dtype=torch.float64, device="cpu").flatten()
        count = -(-len(given) // width) * width
        return given.repeat(-(-count // len(given)))[:count].view(-1, width)

    def at(g: float, u: float) -> torch.Tensor:
        return gating(rows(g), rows(u))[0, 0].double()

    g, u = rows([g for g in _GRID for _ in _GRID]), rows(_GRID * len(_GRID))
    given = gating(g, u).double()
    for fields in _candidates(at) if has_gate else [{"activation": Activation.RELU2}]:
        expected = _reference(fields, g, u)
        floor = 1e-6 * u.abs()  # for the far tail of a gate
        if given.shape == g.shape and ((given - expected).abs() <= _TOLERANCE * expected.abs() + floor + 1e-6).all():
            return fields
    return None
