"""The weights of a layer, in the caller's own tensors."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ._copies import Copyable
from ._launch import Launch
from ._native import struct, unique_name
from ._slices import require_current, watch
from ._views import Tensor, View, is_torch
from .enums import Format
from .errors import InvalidArgumentError, require
from .operands import Router, Weights

if TYPE_CHECKING:
    from .moe import Moe

_MATRICES = ("gate", "up", "down", "shared_gate", "shared_up", "shared_down", "latent_in", "latent_out")
_MATRIX_PARTS = ("scales", "tensor_scales", "bias", "zero_points")
_ROUTER_PARTS = ("matrix", "logit_bias", "choice_bias", "expert_scales", "id_table")
_VECTORS = ("shared_score", "router_norm", "latent_norm")


class _CheckedWeights:
    """A shunt_moe_weights, and the views that keep its memory alive."""

    def __init__(self, native: Any, launch: Launch) -> None:
        self._native = native
        self._launch = launch
        tensors: list[Any] = [tensor for tensor, _ in launch.used if is_torch(tensor)]
        bases = [tensor._base for tensor in tensors if tensor._base is not None]
        watched = {id(tensor): tensor for tensor in tensors + bases}.values()
        self._places = [(tensor, tensor.data_ptr(), tensor.stride(), tensor.dtype) for tensor in watched]

    def native(self) -> Any:
        """Refuses weights that have moved: Module.to and offloading replace a tensor's memory, but not its slices'."""
        for tensor, address, strides, dtype in self._places:
            if tensor.data_ptr() != address or tensor.stride() != strides or tensor.dtype is not dtype:
                raise InvalidArgumentError(
                    "the data of one of the weights has been replaced; make the MoeWeights again"
                )
        return self._native


@dataclass(frozen=True, kw_only=True, eq=False)
class MoeWeights(Copyable):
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
    _name: str = field(default="", init=False, repr=False)  # empty if all the tensors are PyTorch's

    def __post_init__(self) -> None:
        tensors = list(self._labelled().values())
        of_torch = [tensor for tensor in tensors if is_torch(tensor)]
        if len(of_torch) < len(tensors):
            object.__setattr__(self, "_name", unique_name(self))
        if of_torch:
            watch(of_torch)

    @cached_property
    def _tensors(self) -> tuple[Any, ...]:
        return tuple(self._labelled().values())

    def _labelled(self) -> dict[str, Any]:
        """Every tensor, under a label such as "gate:FP8", "gate.scales", "router.matrix" or "router_norm"."""
        tensors = {name: getattr(self, name) for name in _VECTORS}
        for name in _MATRICES:
            if getattr(self, name) is not None:
                weights = Weights._of(getattr(self, name))
                tensors[f"{name}:{Format(weights.format).name}"] = weights.data
                tensors.update({f"{name}.{part}": getattr(weights, part) for part in _MATRIX_PARTS})
        if self.router is not None:
            tensors.update({f"router.{part}": getattr(self.router, part) for part in _ROUTER_PARTS})
        return {label: tensor for label, tensor in tensors.items() if tensor is not None}

    @staticmethod
    def _from_labelled(tensors: dict[str, Any]) -> "MoeWeights":
        left = dict(tensors)
        fields = {name: left.pop(name, None) for name in _VECTORS}
        for name in _MATRICES:
            for format in Format:
                if name not in fields and f"{name}:{format.name}" in left:
                    parts = {part: left.pop(f"{name}.{part}", None) for part in _MATRIX_PARTS}
                    fields[name] = Weights(left.pop(f"{name}:{format.name}"), format, **parts)
        if any(label.startswith("router.") for label in left):
            fields["router"] = Router(**{part: left.pop(f"router.{part}", None) for part in _ROUTER_PARTS})
        require(not left, f"labels has {', '.join(left)}, for which the weights have no place")
        return MoeWeights(**fields)

    def _native(self, plan: "Moe") -> Any:
        key = plan._weights_key
        checked = self._checked.get(key)
        if checked is None:
            for label, tensor in self._labelled().items():
                if is_torch(tensor):
                    require_current(label, tensor)
            launch = Launch(plan.context, None, Weights._of(self.up).data if self.up is not None else None)
            checked = self._checked.setdefault(key, _CheckedWeights(self._check(plan, launch), launch))
        return checked.native()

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
