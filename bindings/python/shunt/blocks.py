"""The kernels' own index arithmetic, readable with no GPU."""

import ctypes
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from . import _capi
from ._native import Record, host_array, struct
from .enums import DType
from .errors import require


@dataclass(frozen=True, kw_only=True)
class Partition(Record):
    _struct = "partition_info"
    axis_size: int
    unit_numel: int
    axis_part: int
    axis_remainder: int
    stride: int
    tail: int
    rank_unit_start: int
    rank_units: int
    rank_num_elements: int
    rank_part: int
    rank_start: int
    rank_end: int
    thr_local_start: int


def partition(
    axis_size: int,
    rank: int,
    num_ranks: int,
    *,
    unit_numel: int = 1,
    dtype: DType = DType.BF16,
    threads_per_gpu: int = 0,
    thread: int = 0,
) -> Partition:
    """A rank's share of `axis_size` units, such as experts or tokens. With `unit_numel` 0 the partition is flat."""
    desc = struct(
        "partition_desc",
        axis_size=axis_size,
        unit_numel=unit_numel,
        threads_per_gpu=threads_per_gpu,
        num_ranks=num_ranks,
        dtype=dtype,
    )
    return Partition._query(_capi.shunt_partition_query, desc, rank, thread)


@dataclass(frozen=True, kw_only=True)
class RoleSplitInfo(Record):
    _struct = "role_split_info"
    enabled: bool
    n_warps: int
    n_publisher_warps: int
    n_copy_warps: int
    n_copy_threads: int
    n_items: int
    n_trips: int
    is_copy_role: bool
    copy_role_index: int
    is_publisher_role: bool
    publisher_role_index: int


@dataclass(frozen=True, kw_only=True)
class RoleSplit(Record):
    """Divides a dispatch block into copy warps and publisher warps."""

    _struct = "role_split_desc"
    hidden: int
    block_size: int
    flag: bool
    n_trips: int = 0

    def query(self, thread: int = 0) -> RoleSplitInfo:
        return RoleSplitInfo._query(_capi.shunt_role_split_query, self._native([]), thread)


@dataclass(frozen=True, kw_only=True)
class WorkItem(Record):
    _struct = "work_item"
    group: int
    m: int
    n: int
    l: int  # noqa: E741
    k_tile_count: int
    group_changed: bool


@dataclass(frozen=True, kw_only=True)
class Scheduler(Record):
    """Walks the tiles of a grouped GEMM. Each problem is (M, N, K, L)."""

    _struct = "scheduler_desc"
    problems: Sequence[tuple[int, int, int, int]]
    tile_m: int
    tile_n: int
    tile_k: int
    max_groups: int = 0
    cta_group: int = 0
    num_stages: int = 0
    grid: int = 0
    band: int = 0

    def _fields(self, keep: list[object]) -> dict[str, Any]:
        require(all(len(problem) == 4 for problem in self.problems), "each of problems must be (M, N, K, L)")
        problems = host_array((size for problem in self.problems for size in problem), keep, ctypes.c_int32)
        return super()._fields(keep) | {"problems": problems, "num_groups": len(self.problems)}

    def count_tiles(self) -> int:
        keep: list[object] = []
        return int(_capi.shunt_scheduler_count_tiles(self._native(keep)))

    def walk(self, block: int) -> Iterator[WorkItem]:
        """The work of one block, in order."""
        keep: list[object] = []
        scheduler = _capi.shunt_scheduler_create(self._native(keep), block)
        item = struct("work_item")
        try:
            while True:
                _capi.shunt_scheduler_next(scheduler, item)
                if not item.valid:
                    return
                yield WorkItem._read(item)
        finally:
            _capi.shunt_scheduler_destroy(scheduler)


@dataclass(frozen=True, kw_only=True)
class EpilogueInfo(Record):
    _struct = "epilogue_info"
    tma_bm: int
    stage_n: int
    swizzle: int
    num_buffers: int


def epilogue_info(c_dtype: DType) -> EpilogueInfo:
    """How the GEMM's epilogue stages a tile for TMA."""
    return EpilogueInfo._query(_capi.shunt_epilogue_query, c_dtype)
