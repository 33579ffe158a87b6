"""What plans and meshes are made from. capi.h documents each field; as there, 0 is the default."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ._native import Record, host_array
from .enums import (
    Activation,
    ClusterAxis,
    CombineMode,
    DType,
    Epilogue,
    Format,
    GemmLayout,
    GroupRanking,
    Memory,
    Scoring,
    Toggle,
    TokenMode,
    Topology,
    Transport,
    Weighting,
)
from .errors import require


@dataclass(frozen=True, kw_only=True)
class MeshDesc(Record):
    _struct = "mesh_desc"
    rank: int
    num_ranks: int
    columns: int = 0
    transport: Transport = Transport.AUTO
    timeout_ms: int = 0
    # A mesh fills these in, which must not make its description unequal to one that version 1.0 would write.
    exchange_bytes: int = field(default=0, compare=False)
    ranks_per_host: int = field(default=0, compare=False)

    def group(self, cluster_axis: ClusterAxis) -> tuple[int, int]:
        """This rank's place in its group, and the group's size."""
        columns = self.columns or self.num_ranks
        if cluster_axis == ClusterAxis.AXIS_0:
            return self.rank // columns, self.num_ranks // columns
        if cluster_axis == ClusterAxis.AXIS_1:
            return self.rank % columns, columns
        return self.rank, self.num_ranks


@dataclass(frozen=True, kw_only=True)
class GemmConfig(Record):
    """A kernel configuration. As an override, a field left at 0 stays the planner's choice."""

    _struct = "gemm_config"
    tile_m: int = 0
    cta_group: int = 0
    pipeline_stages: int = 0
    split_k: int = 0
    band: int = 0
    grid: int = 0


@dataclass(frozen=True, kw_only=True)
class GemmDesc(Record):
    _struct = "gemm_desc"
    num_groups: int
    max_rows: int = 0
    n: int = 0
    k: int = 0
    layout: GemmLayout = GemmLayout.RAGGED
    format: Format = Format.BF16
    c_dtype: DType = DType.BF16
    epilogue: Epilogue = Epilogue.STORE
    config: GemmConfig | None = None


@dataclass(frozen=True, kw_only=True)
class _Routing(Record):
    max_tokens: int
    num_experts: int
    top_k: int
    dtype: DType = DType.BF16
    scoring: Scoring = Scoring.SOFTMAX
    renormalize: bool = False
    num_groups: int = 0
    top_groups: int = 0
    routed_scale: float = 0.0
    group_ranking: GroupRanking = GroupRanking.BEST_TWO


@dataclass(frozen=True, kw_only=True)
class RouteDesc(_Routing):
    _struct = "route_desc"
    hidden: int = 0


@dataclass(frozen=True, kw_only=True)
class QuantizeDesc(Record):
    _struct = "quantize_desc"
    max_rows: int
    width: int
    format: Format
    dtype: DType = DType.BF16


@dataclass(frozen=True, kw_only=True)
class _Dispatching(Record):
    hidden: int
    format: Format = Format.BF16
    receive_capacity: int = 0
    num_slots: int = 0
    max_replicas: int = 0
    role_split: Toggle = Toggle.AUTO
    block_size: int = 0
    n_trips: int = 0


@dataclass(frozen=True, kw_only=True)
class DispatchDesc(_Dispatching):
    _struct = "dispatch_desc"
    max_tokens: int
    num_experts: int
    top_k: int
    dtype: DType = DType.BF16


@dataclass(frozen=True, kw_only=True)
class CombineDesc(Record):
    _struct = "combine_desc"
    max_tokens: int
    hidden: int
    num_slots: int
    top_k: int
    receive_capacity: int = 0
    row_dtype: DType = DType.BF16
    dtype: DType = DType.BF16


@dataclass(frozen=True, kw_only=True)
class MoeDesc(_Dispatching, _Routing):
    """With None, the shared experts have the format or limit of the routed ones, and no id means "absent"."""

    _struct = "moe_desc"
    intermediate: int
    shared_intermediate: int = 0
    activation: Activation = Activation.SWIGLU
    activation_limit: float = 0.0
    combine: CombineMode = CombineMode.ORDERED
    token_mode: TokenMode = TokenMode.SHARDED
    gate_up_config: GemmConfig | None = None
    down_config: GemmConfig | None = None
    batch_invariant: bool = False
    weighting: Weighting = Weighting.OUTPUT
    num_identity_experts: int = 0
    gate_bound: float = 0.0
    up_bound: float = 0.0
    shared_format: Format | None = None
    shared_limit: float | None = None
    has_shared_score: bool = False
    has_router_norm: bool = False
    has_latent_norm: bool = False
    norm_epsilon: float = 0.0
    latent: int = 0
    absent_id: int | None = None
    skips_unmapped: bool = False
    partial_rank: int = 0
    partial_num_ranks: int = 0

    def _fields(self, keep: list[object]) -> dict[str, Any]:
        return super()._fields(keep) | {
            "has_shared_format": self.shared_format is not None,
            "shared_format": self.shared_format or 0,
            "has_shared_limit": self.shared_limit is not None,
            "shared_limit": self.shared_limit or 0.0,
            "has_absent_id": self.absent_id is not None,
            "absent_id": self.absent_id or 0,
        }

    @classmethod
    def _read(cls, native: Any) -> "MoeDesc":
        return replace(
            super()._read(native),
            shared_format=Format(native.shared_format) if native.has_shared_format else None,
            shared_limit=native.shared_limit if native.has_shared_limit else None,
            absent_id=native.absent_id if native.has_absent_id else None,
        )


@dataclass(frozen=True, kw_only=True)
class _Collective(Record):
    shape: Sequence[int]
    cluster_axis: ClusterAxis = ClusterAxis.NONE

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))

    def _fields(self, keep: list[object]) -> dict[str, Any]:
        return super()._fields(keep) | {"shape": host_array(self.shape, keep), "num_dims": len(self.shape)}


@dataclass(frozen=True, kw_only=True)
class ReduceScatterDesc(_Collective):
    """`shape` is each rank's input at its largest. With no `dim` the tensor is partitioned flat."""

    _struct = "reduce_scatter_desc"
    dim: int | None = None
    granularity: int = 0
    dtype: DType = DType.BF16

    def _fields(self, keep: list[object]) -> dict[str, Any]:
        return super()._fields(keep) | {"has_dim": self.dim is not None, "dim": self.dim or 0}


@dataclass(frozen=True, kw_only=True)
class AllReduceDesc(Record):
    _struct = "all_reduce_desc"
    max_elements: int
    dtype: DType = DType.BF16
    cluster_axis: ClusterAxis = ClusterAxis.NONE


@dataclass(frozen=True, kw_only=True)
class MemoryConfig(Record):
    """Where an all-gather's output lies. With no strides it is dense."""

    _struct = "memory_config"
    strides: Sequence[int] | None = None
    memory: Memory = Memory.DEVICE

    def _fields(self, keep: list[object]) -> dict[str, Any]:
        return super()._fields(keep) | {"strides": host_array(self.strides, keep)}


@dataclass(frozen=True, kw_only=True)
class AllGatherDesc(_Collective):
    """`shape` is this rank's input. `shard_lengths` has each rank's extent along `dim`, if they differ."""

    _struct = "all_gather_desc"
    element_bytes: int
    dim: int = 0
    shard_lengths: Sequence[int] | None = None
    memory_config: MemoryConfig | None = None
    topology: Topology = Topology.AUTO
    num_links: int = 0
    num_workers: int = 0
    num_buffers_per_channel: int = 0

    def _fields(self, keep: list[object]) -> dict[str, Any]:
        strides = self.memory_config.strides if self.memory_config else None
        require(strides is None or len(strides) == len(self.shape), "memory_config needs a stride for each dimension")
        return super()._fields(keep) | {"shard_lengths": host_array(self.shard_lengths, keep)}


@dataclass(frozen=True, kw_only=True)
class GemmReduceScatterDesc(Record):
    _struct = "gemm_reduce_scatter_desc"
    max_rows: int
    n: int
    k: int
    format: Format = Format.BF16
    c_dtype: DType = DType.BF16
    cluster_axis: ClusterAxis = ClusterAxis.NONE
    config: GemmConfig | None = None
