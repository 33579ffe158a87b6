"""The expert-parallel Mixture-of-Experts layer and its collectives for NVIDIA Hopper."""

from ._views import Tensor
from .arrays import Array
from .blocks import EpilogueInfo, Partition, RoleSplit, RoleSplitInfo, Scheduler, WorkItem, epilogue_info, partition
from .checkpoint import Checkpoint, CheckpointInfo, Layer, read_tensor, write_tensor
from .collectives import AllGather, AllGatherSchedule, GemmReduceScatter, ReduceScatter
from .context import Context, ContextInfo, device_count, version
from .descs import (
    AllGatherDesc,
    CombineDesc,
    DispatchDesc,
    GemmConfig,
    GemmDesc,
    GemmReduceScatterDesc,
    MemoryConfig,
    MeshDesc,
    MoeDesc,
    QuantizeDesc,
    ReduceScatterDesc,
    RouteDesc,
)
from .enums import (
    Activation,
    Backend,
    ClusterAxis,
    CombineMode,
    DType,
    Epilogue,
    Format,
    GemmLayout,
    GroupRanking,
    Memory,
    Phase,
    Scoring,
    Status,
    Toggle,
    TokenMode,
    Topology,
    Transport,
    Weighting,
)
from .errors import Error, FileError, InvalidArgumentError, OutOfMemoryError, PeerTimeoutError, UnsupportedError
from .formats import FormatInfo, format_info
from .gemm import Gemm
from .mesh import Mesh, PeerInfo, connect_local
from .moe import Moe
from .moe_weights import MoeWeights
from .operands import Router, Rows, Weights, convert_weights
from .plan import Plan, Sizes
from .steps import Combine, Dispatch, Ledger, Quantize, Route
from .streams import AnyStream, Event, Graph, Stream

__version__ = f"{version() // 10000}.{version() // 100 % 100}.{version() % 100}"

__all__ = [
    "Activation",
    "AllGather",
    "AllGatherDesc",
    "AllGatherSchedule",
    "AnyStream",
    "Array",
    "Backend",
    "Checkpoint",
    "CheckpointInfo",
    "ClusterAxis",
    "Combine",
    "CombineDesc",
    "CombineMode",
    "Context",
    "ContextInfo",
    "DType",
    "Dispatch",
    "DispatchDesc",
    "Epilogue",
    "EpilogueInfo",
    "Error",
    "Event",
    "FileError",
    "Format",
    "FormatInfo",
    "Gemm",
    "GemmConfig",
    "GemmDesc",
    "GemmLayout",
    "GemmReduceScatter",
    "GemmReduceScatterDesc",
    "Graph",
    "GroupRanking",
    "InvalidArgumentError",
    "Layer",
    "Ledger",
    "Memory",
    "MemoryConfig",
    "Mesh",
    "MeshDesc",
    "Moe",
    "MoeDesc",
    "MoeWeights",
    "OutOfMemoryError",
    "Partition",
    "PeerInfo",
    "PeerTimeoutError",
    "Phase",
    "Plan",
    "Quantize",
    "QuantizeDesc",
    "ReduceScatter",
    "ReduceScatterDesc",
    "RoleSplit",
    "RoleSplitInfo",
    "Route",
    "RouteDesc",
    "Router",
    "Rows",
    "Scheduler",
    "Scoring",
    "Sizes",
    "Status",
    "Stream",
    "Tensor",
    "Toggle",
    "TokenMode",
    "Topology",
    "Transport",
    "UnsupportedError",
    "Weighting",
    "Weights",
    "WorkItem",
    "connect_local",
    "convert_weights",
    "device_count",
    "epilogue_info",
    "format_info",
    "partition",
    "read_tensor",
    "version",
    "write_tensor",
]
