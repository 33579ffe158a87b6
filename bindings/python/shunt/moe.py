"""The whole layer: y = sum(weight * down(act(gate(x), up(x)))) + shared(x)."""

import itertools
import math
from typing import Any, TypeVar, cast

from . import _capi
from ._given import Tensors, by_name
from ._launch import Launch
from ._native import named, struct
from ._plan_names import plan_name
from ._views import FLOATS, Kinds, Tensor, View, is_torch, library_of
from .arrays import Array
from .checkpoint import Layer, layer_shape
from .context import Context
from .descs import GemmConfig, MeshDesc, MoeDesc
from .enums import TokenMode
from .errors import InvalidArgumentError, require
from .moe_weights import MoeWeights
from .steps import DispatchingPlan
from .streams import AnyStream

TensorT = TypeVar("TensorT", bound=Tensor)

_serials = itertools.count()


class Moe(DispatchingPlan[MoeDesc]):
    """One plan serves every layer of a model, and any number of tokens up to `max_tokens`."""

    _desc_type = MoeDesc
    _create = _capi.shunt_moe_plan
    _query_sizes = _capi.shunt_moe_query_sizes

    def _start(self, context: Context, desc: MoeDesc, handle: int, own_workspace: bool) -> None:
        super()._start(context, desc, handle, own_workspace)
        ranks = self._placement
        self._shape = layer_shape(desc, ranks.rank, ranks.num_ranks)
        # What the weights' checks depend on. A string, unlike a tuple, remembers its hash.
        self._weights_key = str((context._device, desc.top_k, *self._shape.values()))
        self._checked_calls: dict[object, Any] = {}
        # The name is the same in every run of a program, so that PyTorch's caches of compiled code serve it again.
        self._name = plan_name(desc, self._ranks, f"{context._device[0]}.{context._device[1]}.{next(_serials)}")
        named[self._name] = self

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
        inputs = (ids, route_weights, logits, token_ids, router_input, shared_input, expert_map)
        given = (input, out, workspace, expert_load, *inputs)
        if is_torch(input):
            import shunt._torch_calls  # A relative import would cost each call a microsecond.

            result: TensorT = shunt._torch_calls.call(self, weights, given, stream)
        else:
            tensors = by_name(given)
            self._check_and_run(Launch(self.context, stream, input), weights, tensors)
            result = tensors["out"]
        return result

    def _check_and_run(
        self, launch: Launch, weights: Layer | MoeWeights, tensors: Tensors, *, once: bool = False
    ) -> Any:
        """Adds `out` to the tensors if they lack it, and returns the shunt_moe_args that it ran.

        With `once`, MoeWeights are checked for this launch alone, which then owns their structs.
        """
        desc = self.desc
        kinds = FLOATS[desc.dtype]
        view, input_stride = launch.matrix("input", tensors["input"], kinds, None, desc.hidden)
        tokens = view.shape[0]
        rows = self._share(tokens) if desc.token_mode == TokenMode.REPLICATED_SCATTER else tokens
        if "out" not in tensors:
            tensors["out"] = self._new_output(tensors["input"], view, rows)
        output, output_stride = launch.matrix("out", tensors["out"], kinds, rows, desc.hidden, written=True)
        args = struct(
            "moe_args",
            num_tokens=tokens,
            input=view.address,
            input_stride=input_stride,
            output=output.address,
            output_stride=output_stride,
            weights=weights._check(self, launch)
            if once and isinstance(weights, MoeWeights)
            else self._native_weights(weights),
        )

        def matrix(name: str, kinds: Kinds | None, width: int) -> tuple[View, int]:
            return launch.matrix(name, tensors[name], kinds, tokens, width)

        if "ids" in tensors:
            ids, args.ids_stride = matrix("ids", None, desc.top_k)
            args.ids, args.index_type = ids.address, ids.index_type
        if "token_ids" in tensors:
            keys = launch.view("token_ids", tensors["token_ids"]).dense()
            if math.prod(keys.shape) != tokens:
                raise keys.refuse(f"has shape {keys.shape}; it must have an entry for each of {tokens} tokens")
            require("ids" not in tensors or keys.dtype == ids.dtype, "token_ids and ids must be of one type")
            args.token_ids, args.index_type = keys.address, keys.index_type
        if "route_weights" in tensors:
            shares, args.route_weights_stride = matrix("route_weights", None, desc.top_k)
            args.route_weights, args.route_weights_type = shares.address, shares.real_type
        if "logits" in tensors:
            logits, args.logits_stride = matrix("logits", None, self._num_scores)
            args.logits, args.logits_dtype = logits.address, logits.float_type
        if "router_input" in tensors:
            other, args.router_input_stride = matrix("router_input", kinds, desc.hidden)
            args.router_input = other.address
        if "shared_input" in tensors:
            other, args.shared_input_stride = matrix("shared_input", kinds, desc.hidden)
            args.shared_input = other.address
        args.expert_map, args.expert_load = self._balancing(
            launch, tensors.get("expert_map"), tensors.get("expert_load")
        )
        launch.used.append((weights, None))
        self._run(launch, _capi.shunt_moe_execute, args, *self._lend(launch, tensors.get("workspace")))
        return args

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
        if weights._shape != self._shape:
            name, value = next(item for item in weights._shape.items() if item not in self._shape.items())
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
