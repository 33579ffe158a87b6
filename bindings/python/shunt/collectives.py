"""Reduce-scatter, all-reduce, all-gather and the fused GEMM + reduce-scatter."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from . import _capi
from ._launch import Launch
from ._native import Record, host_array, struct
from ._views import FLOATS, Tensor
from .blocks import partition
from .descs import AllGatherDesc, AllReduceDesc, GemmReduceScatterDesc, MeshDesc, ReduceScatterDesc
from .enums import Topology
from .errors import require
from .operands import Rows, Weights, activation_format
from .plan import MeshPlan
from .streams import AnyStream


def _with_extent(shape: Sequence[int], dim: int, extent: int) -> tuple[int, ...]:
    extents = list(shape)
    extents[dim] = extent
    return tuple(extents)


def _check_shard_lengths(lengths: Sequence[int] | None, size: int) -> None:
    require(lengths is None or len(lengths) == size, f"shard_lengths needs an entry for each of {size} ranks")


class ReduceScatter(MeshPlan[ReduceScatterDesc]):
    """Sums the group's tensors in F32, in rank order, and leaves each rank its part."""

    _desc_type = ReduceScatterDesc
    _create = _capi.shunt_reduce_scatter_plan
    _query_sizes = _capi.shunt_reduce_scatter_query_sizes

    def output_shape(self, shape: Sequence[int] | None = None) -> tuple[int, ...]:
        """This rank's part of an input of `shape`, by default the planned one."""
        desc = self.desc
        shape = desc.shape if shape is None else shape
        require(len(shape) == len(desc.shape), f"input has shape {tuple(shape)}, but the plan's is {desc.shape}")
        group = self._ranks.group(desc.cluster_axis)
        if desc.dim is None:
            return (partition(math.prod(shape), *group, unit_numel=0, dtype=desc.dtype).rank_num_elements,)
        unit = desc.granularity or 1
        return _with_extent(shape, desc.dim, partition(shape[desc.dim] // unit, *group).rank_units * unit)

    def __call__(self, input: Tensor, out: Tensor, *, stream: AnyStream | None = None) -> None:
        """The input may be smaller than planned, if it has one shape on all ranks. `out` may be its part of it."""
        kinds = FLOATS[self.desc.dtype]
        launch = Launch(self.context, stream, input)
        source = launch.view("input", input).dense()
        args = struct(
            "reduce_scatter_args",
            input=source.fits(kinds, source.shape).address,
            output=launch.view("out", out, written=True).fits(kinds, self.output_shape(source.shape)).dense().address,
            shape=host_array(source.shape, launch.keep),
        )
        self._run(launch, _capi.shunt_reduce_scatter_execute, args)


class AllReduce(MeshPlan[AllReduceDesc]):
    """Sums the group's tensors in F32, in rank order, and gives every rank the same bits."""

    _desc_type = AllReduceDesc
    _create = _capi.shunt_all_reduce_plan
    _query_sizes = _capi.shunt_all_reduce_query_sizes

    def __call__(self, input: Tensor, out: Tensor, *, stream: AnyStream | None = None) -> None:
        """The input has the same number of elements in the whole group. `out` may be the input itself."""
        kinds = FLOATS[self.desc.dtype]
        launch = Launch(self.context, stream, input)
        source = launch.view("input", input).dense()
        args = struct(
            "all_reduce_args",
            num_elements=math.prod(source.shape),
            input=source.fits(kinds, source.shape).address,
            output=launch.view("out", out, written=True).fits(kinds, source.shape).dense().address,
        )
        self._run(launch, _capi.shunt_all_reduce_execute, args)


@dataclass(frozen=True, kw_only=True)
class AllGatherSchedule(Record):
    _struct = "all_gather_schedule"
    buffer_bytes: int
    bytes_per_link: int
    topology: Topology
    num_links: int
    num_workers: int
    num_buffers_per_channel: int
    num_steps: int
    num_peers: int


class AllGather(MeshPlan[AllGatherDesc]):
    """Concatenates the group's tensors along `dim`, in rank order, bit for bit."""

    _desc_type = AllGatherDesc
    _create = _capi.shunt_all_gather_plan
    _query_sizes = _capi.shunt_all_gather_query_sizes

    @classmethod
    def _native_desc(cls, desc: AllGatherDesc, ranks: MeshDesc, keep: list[object]) -> Any:
        native = super()._native_desc(desc, ranks, keep)
        _check_shard_lengths(desc.shard_lengths, ranks.group(desc.cluster_axis)[1])
        strides = desc.memory_config.strides if desc.memory_config else None
        require(strides is None or 0 not in strides, f"memory_config.strides is {strides}; none may be 0")
        return native

    @property
    def schedule(self) -> AllGatherSchedule:
        return AllGatherSchedule._query(_capi.shunt_all_gather_get_schedule, self._handle)

    def output_shape(self, shard_lengths: Sequence[int] | None = None) -> tuple[int, ...]:
        return _with_extent(self.desc.shape, self.desc.dim, sum(self._lengths(shard_lengths)))

    def __call__(
        self,
        input: Tensor,
        out: Tensor,
        *,
        shard_lengths: Sequence[int] | None = None,
        stream: AnyStream | None = None,
    ) -> None:
        """`shard_lengths` are this call's: the same in the whole group, and none larger than planned.

        `input` may be this rank's part of `out`.
        """
        desc = self.desc
        launch = Launch(self.context, stream, input)
        lengths = self._lengths(shard_lengths)
        own_shape = _with_extent(desc.shape, desc.dim, lengths[self._ranks.group(desc.cluster_axis)[0]])
        source = launch.view("input", input).fits(None, own_shape).dense()
        if source.element_bytes != desc.element_bytes:
            raise source.refuse(f"is {source.dtype}, but the plan's element_bytes is {desc.element_bytes}")
        output = launch.view("out", out, written=True).fits((source.dtype,), self.output_shape(lengths))
        strides = desc.memory_config.strides if desc.memory_config else None
        if strides is None:
            output.dense()
        elif not output.has_strides(strides):
            raise output.refuse(f"has strides {output.strides}, but the plan's are {tuple(strides)}")
        shards = host_array(lengths, launch.keep)
        args = struct("all_gather_args", input=source.address, output=output.address, shard_lengths=shards)
        self._run(launch, _capi.shunt_all_gather_execute, args)

    def _lengths(self, given: Sequence[int] | None) -> Sequence[int]:
        desc = self.desc
        _, size = self._ranks.group(desc.cluster_axis)
        lengths = desc.shard_lengths if given is None else given
        _check_shard_lengths(lengths, size)
        return [desc.shape[desc.dim]] * size if lengths is None else lengths


class GemmReduceScatter(MeshPlan[GemmReduceScatterDesc]):
    """Sums a @ b.T over the group, in arrival order, and leaves each rank its partition of the rows."""

    _desc_type = GemmReduceScatterDesc
    _create = _capi.shunt_gemm_reduce_scatter_plan
    _query_sizes = _capi.shunt_gemm_reduce_scatter_query_sizes

    def output_shape(self, num_rows: int) -> tuple[int, int]:
        return partition(num_rows, *self._ranks.group(self.desc.cluster_axis)).rank_units, self.desc.n

    def __call__(self, a: Rows | Tensor, b: Weights | Tensor, out: Tensor, *, stream: AnyStream | None = None) -> None:
        desc = self.desc
        launch = Launch(self.context, stream, out)
        rows, num_rows = Rows._of(a)._native(launch, "a", activation_format(desc.format), None, desc.k)
        args = struct(
            "gemm_reduce_scatter_args",
            num_rows=num_rows,
            a=rows,
            b=Weights._of(b)._native(launch, "b", 1, desc.n, desc.k),
            output=launch.array("out", out, FLOATS[desc.c_dtype], *self.output_shape(num_rows), written=True),
        )
        self._run(launch, _capi.shunt_gemm_reduce_scatter_execute, args)
