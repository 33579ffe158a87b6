"""The whole layer: y = sum(weight * down(act(gate(x), up(x)))) + shared(x)."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar, cast

from . import _capi
from ._launch import Launch
from ._native import struct
from ._views import F32, FLOATS, I32, Tensor, View, is_torch, library_of
from .arrays import Array
from .checkpoint import Layer, layer_shape
from .descs import GemmConfig, MoeDesc
from .enums import TokenMode
from .errors import InvalidArgumentError, require
from .operands import Router, Weights
from .steps import DispatchingPlan
from .streams import AnyStream

TensorT = TypeVar("TensorT", bound=Tensor)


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
    """A rank's own weights. A bare tensor stands for BF16 Weights. Make this once: it is checked on first use."""

    gate: Weights | Tensor | None = None  # [local slots, intermediate, hidden]
    up: Weights | Tensor | None = None
    down: Weights | Tensor | None = None  # [local slots, hidden, intermediate]
    shared_gate: Weights | Tensor | None = None  # [shared_intermediate, hidden]
    shared_up: Weights | Tensor | None = None
    shared_down: Weights | Tensor | None = None
    router: Router | None = None
    _checked: dict[object, _CheckedWeights] = field(default_factory=dict, init=False, repr=False)

    def _native(self, plan: "Moe") -> Any:
        key = (plan.context._device, *plan._shape.values())
        if key not in self._checked:
            desc = plan.desc
            launch = Launch(plan.context, None, Weights._of(self.gate).data if self.gate is not None else None)

            def matrices(name: str, *shape: int) -> Any:
                weights = getattr(self, name)
                return None if weights is None else Weights._of(weights)._native(launch, name, *shape)

            slots, hidden, width, shared = plan.local_slots, desc.hidden, desc.intermediate, desc.shared_intermediate
            native = struct(
                "moe_weights",
                gate=matrices("gate", slots, width, hidden),
                up=matrices("up", slots, width, hidden),
                down=matrices("down", slots, hidden, width),
                shared_gate=matrices("shared_gate", 1, shared, hidden),
                shared_up=matrices("shared_up", 1, shared, hidden),
                shared_down=matrices("shared_down", 1, hidden, shared),
                router=None if self.router is None else self.router._native(launch, desc.num_experts, hidden),
            )
            self._checked.setdefault(key, _CheckedWeights(native, launch))
        return self._checked[key].native()


class Moe(DispatchingPlan[MoeDesc]):
    """One plan serves every layer of a model, and any number of tokens up to `max_tokens`."""

    _desc_type = MoeDesc
    _create = _capi.shunt_moe_plan
    _query_sizes = _capi.shunt_moe_query_sizes

    def config(self, num_tokens: int) -> tuple[GemmConfig, GemmConfig]:
        """The configurations of the gate and up GEMM, and of the down GEMM."""
        gate_up, down = struct("gemm_config"), struct("gemm_config")
        _capi.shunt_moe_get_config(self._handle, num_tokens, gate_up, down)
        return GemmConfig._read(gate_up), GemmConfig._read(down)

    def __call__(
        self,
        input: TensorT,
        weights: Layer | MoeWeights,
        *,
        out: TensorT | None = None,
        ids: Tensor | None = None,
        route_weights: Tensor | None = None,
        logits: Tensor | None = None,
        expert_map: Tensor | None = None,
        expert_load: Tensor | None = None,
        workspace: Tensor | None = None,
        stream: AnyStream | None = None,
    ) -> TensorT:
        """Takes tokens [..., hidden] and returns `out`, which is by default a new tensor of the input's library.

        The routing is int32 `ids` and float32 `route_weights` if given, else from `logits`, else from the router.
        """
        desc = self.desc
        launch = Launch(self.context, stream, input)
        kinds = FLOATS[desc.dtype]
        view, input_stride = launch.matrix("input", input, kinds, None, desc.hidden)
        tokens = view.shape[0]
        rows = self._share(tokens) if desc.token_mode == TokenMode.REPLICATED_SCATTER else tokens
        if out is None:
            out = self._new_output(input, view, rows)
        output, output_stride = launch.matrix("out", out, kinds, rows, desc.hidden, written=True)
        args = struct(
            "moe_args",
            num_tokens=tokens,
            input=view.address,
            input_stride=input_stride,
            output=output.address,
            output_stride=output_stride,
            weights=self._native_weights(weights),
            ids=launch.array("ids", ids, I32, tokens, desc.top_k),
            route_weights=launch.array("route_weights", route_weights, F32, tokens, desc.top_k),
        )
        args.expert_map, args.expert_load = self._balancing(launch, expert_map, expert_load)
        if logits is not None:
            scores, args.logits_stride = launch.matrix("logits", logits, None, tokens, desc.num_experts)
            args.logits, args.logits_dtype = scores.address, scores.float_type
        launch.used.append((weights, None))
        self._run(launch, _capi.shunt_moe_execute, args, *self._lend(launch, workspace))
        return out

    @cached_property
    def _shape(self) -> dict[str, int]:
        return layer_shape(self.desc, self._ranks.rank, self._ranks.num_ranks)

    def _native_weights(self, weights: Layer | MoeWeights) -> Any:
        if isinstance(weights, MoeWeights):
            return weights._native(self)
        if not isinstance(weights, Layer):
            raise TypeError(f"weights is a {type(weights).__name__}; it must be a Layer or MoeWeights")
        require(weights._device == self.context._device, "the layer was loaded on another device")
        for name, value in weights._shape.items():
            if value != self._shape[name]:
                raise InvalidArgumentError(f"the layer's {name} is {value}, but the plan's is {self._shape[name]}")
        return weights._weights

    def _new_output(self, input: TensorT, view: View, rows: int) -> TensorT:
        tensor: Any = input
        shape = tuple(tensor.shape) if self.desc.token_mode != TokenMode.REPLICATED_SCATTER else (rows, view.shape[1])
        library = library_of(input)
        if library is None or view.device != self.context._device:
            require(isinstance(input, Array), "out must be given with this kind of input")
            return cast(TensorT, self.context.empty(shape, view.dtype))
        return cast(TensorT, tensor.new_empty(shape) if is_torch(input) else library.empty(shape, tensor.dtype))
