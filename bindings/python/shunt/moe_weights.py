"""The weights of a layer, in the caller's own tensors."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ._launch import Launch
from ._native import struct
from ._views import Tensor, View, is_torch
from .errors import require
from .operands import Router, Weights

if TYPE_CHECKING:
    from .moe import Moe


def _place_of(tensor: Any) -> object:
    return tensor.data_ptr(), tensor.stride()


class _CheckedWeights:
    """A shunt_moe_weights, and the views that keep its memory alive."""

    def __init__(self, native: Any, launch: Launch) -> None:
        self._native = native
        self._launch = launch
        tensors: list[Any] = [tensor for tensor, _ in launch.used if is_torch(tensor)]
        bases = [tensor._base for tensor in tensors if tensor._base is not None]
        self._places = [(tensor, _place_of(tensor)) for tensor in tensors + bases]

    def native(self) -> Any:
        """Refuses weights that have moved: Module.to and offloading replace a tensor's memory, but not its slices'."""
        is_current = all(_place_of(tensor) == place for tensor, place in self._places)
        require(is_current, "the data of one of the weights has been replaced; make the MoeWeights again")
        return self._native


@dataclass(frozen=True, kw_only=True, eq=False)
class MoeWeights:
    """A rank's own weights. A bare tensor stands for BF16 Weights. Make this once: it is checked on first use.

    With latent experts, `latent` takes the place of `hidden` in gate, up and down.
    """

    gate: Weights | Tensor | None = None  # [local slots, intermediate, hidden]
    up: Weights | Tensor | None = None
    down: Weights | Tensor | None = None  # [local slots, hidden, intermediate]
    shared_gate: Weights | Tensor | None = None  # [shared_intermediate, hidden]
    shared_up: Weights | Tensor | None = None
    shared_down: Weights | Tensor | None = None
    router: Router | None = None
    latent_in: Weights | Tensor | None = None  # [latent, hidden]
    latent_out: Weights | Tensor | None = None  # [hidden, latent]
    shared_score: Tensor | None = None  # [hidden]; these three are of one float type
    router_norm: Tensor | None = None  # [hidden]
    latent_norm: Tensor | None = None  # [latent]
    _checked: dict[object, _CheckedWeights] = field(default_factory=dict, init=False, repr=False)

    def _native(self, plan: "Moe") -> Any:
        key = (plan.context._device, plan.desc.top_k, *plan._shape.values())
        if key not in self._checked:
            launch = Launch(plan.context, None, Weights._of(self.up).data if self.up is not None else None)
            self._checked.setdefault(key, _CheckedWeights(self._check(plan, launch), launch))
        return self._checked[key].native()

    def _check(self, plan: "Moe", launch: Launch) -> Any:
        """Makes a shunt_moe_weights, which lives as long as `launch.keep`."""
        desc = plan.desc
        vectors: list[View] = []

        def matrices(name: str, *shape: int) -> Any:
            weights = getattr(self, name)
            return None if weights is None else Weights._of(weights)._native(launch, name, *shape)

        def vector(name: str, length: int) -> int:
            tensor = getattr(self, name)
            if tensor is None:
                return 0
            view = launch.vector(name, tensor, length)
            if vectors and view.float_type != vectors[0].float_type:
                raise view.refuse(f"is {view.dtype}, but {vectors[0].name} is {vectors[0].dtype}")
            vectors.append(view)
            return view.address

        slots, hidden, width, shared = plan.local_slots, desc.hidden, desc.intermediate, desc.shared_intermediate
        routed = desc.latent or hidden
        native = struct(
            "moe_weights",
            gate=matrices("gate", slots, width, routed),
            up=matrices("up", slots, width, routed),
            down=matrices("down", slots, routed, width),
            shared_gate=matrices("shared_gate", 1, shared, hidden),
            shared_up=matrices("shared_up", 1, shared, hidden),
            shared_down=matrices("shared_down", 1, hidden, shared),
            latent_in=matrices("latent_in", 1, desc.latent, hidden),
            latent_out=matrices("latent_out", 1, hidden, desc.latent),
            shared_score=vector("shared_score", hidden),
            router_norm=vector("router_norm", hidden),
            latent_norm=vector("latent_norm", desc.latent),
        )
        if vectors:
            native.vector_dtype = vectors[0].float_type
        if self.router is not None:
            native.router = self.router._native(launch, plan._num_scores, hidden, desc.top_k)
        launch.keep.append(native)
        return native
