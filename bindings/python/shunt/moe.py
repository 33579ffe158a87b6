"""The whole layer: y = sum(weight * down(act(gate(x), up(x)))) + shared(x)."""

import math
from functools import cached_property
from typing import Any, TypeVar, cast

from . import _capi
from ._launch import Launch
from ._native import struct
from ._views import FLOATS, Tensor, View, is_torch, library_of
from .arrays import Array
from .checkpoint import Layer, layer_shape
from .descs import GemmConfig, MeshDesc, MoeDesc
from .enums import TokenMode
from .errors import InvalidArgumentError, require
from .moe_weights import MoeWeights
from .steps import DispatchingPlan
from .streams import AnyStream

TensorT = TypeVar("TensorT", bound=Tensor)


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
        token_ids: Tensor | None = None,
        router_input: Tensor | None = None,
        shared_input: Tensor | None = None,
        expert_map: Tensor | None = None,
        expert_load: Tensor | None = None,
        workspace: Tensor | None = None,
        stream: AnyStream | None = None,
    ) -> TensorT:
        """Takes tokens [..., hidden] and returns `out`, which is by default a new tensor of the input's library.

        `ids` and `route_weights` [..., top_k] are the routing. What is not given comes from `logits`, or else from the
        router, which reads `router_input` if there is one. `out` may be the input.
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
        )
        args.expert_map, args.expert_load = self._balancing(launch, expert_map, expert_load)
        if ids is not None:
            chosen, args.ids_stride = launch.matrix("ids", ids, None, tokens, desc.top_k)
            args.ids, args.index_type = chosen.address, chosen.index_type
        if token_ids is not None:
            keys = launch.view("token_ids", token_ids).dense()
            if math.prod(keys.shape) != tokens:
                raise keys.refuse(f"has shape {keys.shape}; it must have an entry for each of {tokens} tokens")
            require(ids is None or keys.dtype == chosen.dtype, "token_ids and ids must be of one type")
            args.token_ids, args.index_type = keys.address, keys.index_type
        if route_weights is not None:
            shares, args.route_weights_stride = launch.matrix("route_weights", route_weights, None, tokens, desc.top_k)
            args.route_weights, args.route_weights_type = shares.address, shares.real_type
        if router_input is not None:
            other, args.router_input_stride = launch.matrix("router_input", router_input, kinds, tokens, desc.hidden)
            args.router_input = other.address
        if shared_input is not None:
            other, args.shared_input_stride = launch.matrix("shared_input", shared_input, kinds, tokens, desc.hidden)
            args.shared_input = other.address
        if logits is not None:
            scores, args.logits_stride = launch.matrix("logits", logits, None, tokens, self._num_scores)
            args.logits, args.logits_dtype = scores.address, scores.float_type
        launch.used.append((weights, None))
        self._run(launch, _capi.shunt_moe_execute, args, *self._lend(launch, workspace))
        return out

    @cached_property
    def _shape(self) -> dict[str, int]:
        return layer_shape(self.desc, self._placement.rank, self._placement.num_ranks)

    @property
    def _placement(self) -> MeshDesc:
        desc = self.desc
        return (
            MeshDesc(rank=desc.partial_rank, num_ranks=desc.partial_num_ranks)
            if desc.partial_num_ranks > 1
            else self._ranks
        )

    @property
    def _num_scores(self) -> int:
        return self.desc.num_experts + self.desc.num_identity_experts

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
