"""Routing, quantising, dispatch and combine, for engines that bring their own experts."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from . import _capi
from ._launch import Launch
from ._native import struct
from ._views import F32, FLOATS, I32, I64, Tensor
from .blocks import RoleSplit
from .descs import CombineDesc, DispatchDesc, MoeDesc, QuantizeDesc, RouteDesc
from .enums import Phase
from .errors import require
from .operands import Router, Rows
from .plan import LocalPlan, MeshPlan
from .streams import AnyStream

_DispatchingT = TypeVar("_DispatchingT", DispatchDesc, MoeDesc)


class Route(LocalPlan[RouteDesc]):
    _desc_type = RouteDesc
    _create = _capi.shunt_route_plan
    _query_sizes = _capi.shunt_route_query_sizes

    def __call__(
        self,
        *,
        ids: Tensor,
        weights: Tensor,
        input: Tensor | None = None,
        logits: Tensor | None = None,
        router: Router | None = None,
        workspace: Tensor | None = None,
        stream: AnyStream | None = None,
    ) -> None:
        """Writes int32 `ids` and float32 `weights` [tokens, top_k], from `logits` or from `input` and the router."""
        desc = self.desc
        require((input is None) != (logits is None), "give either input or logits")
        launch = Launch(self.context, stream, ids)
        args = struct("route_args")
        if router is not None:
            args.router = router._native(launch, desc.num_experts, desc.hidden, desc.top_k)
        if logits is not None:
            scores, args.logits_stride = launch.matrix("logits", logits, None, None, desc.num_experts)
            args.logits, args.logits_dtype, args.num_tokens = scores.address, scores.float_type, scores.shape[0]
        if input is not None:
            tokens, args.input_stride = launch.matrix("input", input, FLOATS[desc.dtype], None, desc.hidden)
            args.input, args.num_tokens = tokens.address, tokens.shape[0]
        args.ids = launch.array("ids", ids, I32, args.num_tokens, desc.top_k, written=True)
        args.weights = launch.array("weights", weights, F32, args.num_tokens, desc.top_k, written=True)
        self._run(launch, _capi.shunt_route_execute, args, *self._lend(launch, workspace))


class Quantize(LocalPlan[QuantizeDesc]):
    _desc_type = QuantizeDesc
    _create = _capi.shunt_quantize_plan

    def __call__(self, input: Tensor, out: Rows | Tensor, *, stream: AnyStream | None = None) -> None:
        desc = self.desc
        launch = Launch(self.context, stream, input)
        view, stride = launch.matrix("input", input, FLOATS[desc.dtype], None, desc.width)
        output, _ = Rows._of(out)._native(launch, "out", desc.format, view.shape[0], desc.width, written=True)
        args = struct("quantize_args", num_rows=view.shape[0], input=view.address, input_stride=stride, output=output)
        self._run(launch, _capi.shunt_quantize_execute, args)


@dataclass(frozen=True, eq=False)
class Ledger:
    """The int32 tensors that dispatch writes and combine reads."""

    offsets: Tensor  # [local slots + 1]: where each slot's rows start
    origins: Tensor  # [capacity, 3] of rank, token and position among its top_k
    routes: Tensor  # [tokens, top_k], opaque

    def _addresses(self, launch: Launch, slots: int, rows: int, tokens: int, k: int, written: bool) -> tuple[int, ...]:
        return (
            launch.array("offsets", self.offsets, I32, slots + 1, written=written),
            launch.array("origins", self.origins, I32, rows, 3, written=written, spare_rows=True),
            launch.array("routes", self.routes, I32, tokens, k, written=written, spare_rows=True),
        )


def _capacity(desc: DispatchDesc | CombineDesc, num_ranks: int) -> int:
    most = num_ranks * desc.max_tokens * desc.top_k
    return min(desc.receive_capacity or most, most)


class DispatchingPlan(MeshPlan[_DispatchingT]):
    """A plan that sends tokens to their experts' slots."""

    @cached_property
    def local_slots(self) -> int:
        """How many experts, or replicas of them, this rank holds."""
        return self._share(self.desc.num_slots or self.desc.num_experts)

    @property
    def role_split(self) -> RoleSplit:
        return RoleSplit._query(_capi.shunt_plan_get_role_split, self._handle)

    def _balancing(self, launch: Launch, expert_map: Tensor | None, expert_load: Tensor | None) -> tuple[int, int]:
        experts = self.desc.num_experts
        return (
            launch.array("expert_map", expert_map, I32, experts, self.desc.max_replicas),
            launch.array("expert_load", expert_load, I64, experts, written=True),
        )


class Dispatch(DispatchingPlan[DispatchDesc]):
    _desc_type = DispatchDesc
    _create = _capi.shunt_dispatch_plan
    _query_sizes = _capi.shunt_dispatch_query_sizes

    @property
    def capacity(self) -> int:
        """The rows that this rank must be able to receive."""
        return _capacity(self.desc, self._ranks.num_ranks)

    def __call__(
        self,
        input: Tensor,
        ids: Tensor,
        rows: Rows | Tensor,
        ledger: Ledger,
        *,
        expert_map: Tensor | None = None,
        expert_load: Tensor | None = None,
        phase: Phase = Phase.BOTH,
        workspace: Tensor | None = None,
        stream: AnyStream | None = None,
    ) -> None:
        """Writes `rows` [capacity, hidden], sorted by local slot, and the ledger. RECEIVE repeats SEND's arguments."""
        desc = self.desc
        launch = Launch(self.context, stream, input)
        view, stride = launch.matrix("input", input, FLOATS[desc.dtype], None, desc.hidden)
        tokens = view.shape[0]
        args = struct(
            "dispatch_args",
            num_tokens=tokens,
            input=view.address,
            input_stride=stride,
            ids=launch.array("ids", ids, I32, tokens, desc.top_k),
            rows=Rows._of(rows)._native(launch, "rows", desc.format, self.capacity, desc.hidden, written=True)[0],
            phase=phase,
        )
        args.offsets, args.origins, args.routes = ledger._addresses(
            launch, self.local_slots, self.capacity, tokens, desc.top_k, written=True
        )
        args.expert_map, args.expert_load = self._balancing(launch, expert_map, expert_load)
        self._run(launch, _capi.shunt_dispatch_execute, args, *self._lend(launch, workspace))


class Combine(MeshPlan[CombineDesc]):
    _desc_type = CombineDesc
    _create = _capi.shunt_combine_plan
    _query_sizes = _capi.shunt_combine_query_sizes

    def __call__(
        self,
        rows: Tensor,
        ledger: Ledger,
        weights: Tensor,
        out: Tensor,
        *,
        phase: Phase = Phase.BOTH,
        stream: AnyStream | None = None,
    ) -> None:
        """Sums the experts' `rows` into `out` [tokens, hidden], by float32 `weights` [tokens, top_k]."""
        desc = self.desc
        launch = Launch(self.context, stream, out)
        capacity = _capacity(desc, self._ranks.num_ranks)
        source, row_stride = launch.matrix("rows", rows, FLOATS[desc.row_dtype], capacity, desc.hidden, spare_rows=True)
        output, output_stride = launch.matrix("out", out, FLOATS[desc.dtype], None, desc.hidden, written=True)
        tokens = output.shape[0]
        args = struct(
            "combine_args",
            num_tokens=tokens,
            rows=source.address,
            row_stride=row_stride,
            weights=launch.array("weights", weights, F32, tokens, desc.top_k),
            output=output.address,
            output_stride=output_stride,
            phase=phase,
        )
        args.offsets, args.origins, args.routes = ledger._addresses(
            launch, self._share(desc.num_slots), capacity, tokens, desc.top_k, written=False
        )
        self._run(launch, _capi.shunt_combine_execute, args)
