"""What all plans share."""

import threading
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from . import _capi
from ._launch import Launch
from ._native import Handle, Record
from ._views import Tensor
from .blocks import partition
from .context import Context
from .descs import MeshDesc
from .errors import require, require_type
from .mesh import Mesh

DescT = TypeVar("DescT", bound=Record)
ONE_RANK = MeshDesc(rank=0, num_ranks=1)


@dataclass(frozen=True, kw_only=True)
class Sizes(Record):
    _struct = "sizes"
    workspace_bytes: int
    peer_bytes: int


class Plan(Handle, Generic[DescT]):
    """A checked and configured operation; call it to queue the work.

    A plan allocates the workspace that it needs, which serves one stream at a time. With `own_workspace=False` each
    call is lent a `workspace`: any contiguous tensor of `sizes.workspace_bytes`.
    """

    _desc_type: ClassVar[type[Record]]

    def _start(self, context: Context, desc: DescT, handle: int, own_workspace: bool) -> None:
        self._own(handle, _capi.shunt_plan_destroy)
        self._context = context
        self._desc = desc
        self._turn = threading.Lock()  # calls release the GIL
        self.sizes = Sizes._query(_capi.shunt_plan_get_sizes, handle)
        self._workspace = context.empty(self.sizes.workspace_bytes if own_workspace else 0, "uint8")
        self._own_workspace = self._workspace.address, self._workspace.nbytes

    @classmethod
    def _native_desc(cls, desc: DescT, ranks: MeshDesc, keep: list[object]) -> Any:
        require_type("desc", desc, cls._desc_type)
        return desc._native(keep)

    @property
    def context(self) -> Context:
        return self._context

    @property
    def desc(self) -> DescT:
        return self._desc

    def poll(self) -> None:
        """Raises the first fault that queued work has met, such as a bad expert id. Synchronise the stream first."""
        _capi.shunt_plan_poll(self._handle)

    def _lend(self, launch: Launch, workspace: Tensor | None) -> tuple[int, int]:
        if workspace is None:
            return self._own_workspace
        view = launch.view("workspace", workspace, written=True).dense()
        return view.address, view.bytes

    def _run(self, launch: Launch, function: Any, *arguments: Any) -> None:
        launch.used.append((self, None))
        with self._turn:
            launch.run(function, self._handle, *arguments)
            if launch.waits:
                self.poll()


class LocalPlan(Plan[DescT]):
    """A plan that involves no other rank."""

    _create: ClassVar[Any]
    _query_sizes: ClassVar[Any] = None

    def __init__(self, context: Context, desc: DescT, *, own_workspace: bool = True) -> None:
        require_type("context", context, Context)
        keep: list[object] = []
        handle = self._create(context._handle, self._native_desc(desc, ONE_RANK, keep))
        self._start(context, desc, handle, own_workspace)

    @classmethod
    def query_sizes(cls, desc: DescT) -> Sizes:
        """Needs no context."""
        keep: list[object] = []
        if cls._query_sizes is None:
            return Sizes(workspace_bytes=0, peer_bytes=0)
        return Sizes._query(cls._query_sizes, cls._native_desc(desc, ONE_RANK, keep))


class MeshPlan(Plan[DescT]):
    """A plan that every rank of a mesh creates, and calls, in the same order. One rank needs no mesh."""

    _create: ClassVar[Any]
    _query_sizes: ClassVar[Any]

    def __init__(self, context: Context, desc: DescT, mesh: Mesh | None = None, *, own_workspace: bool = True) -> None:
        require_type("context", context, Context)
        require_type("desc", desc, self._desc_type)
        if mesh is not None:
            require_type("mesh", mesh, Mesh)
            require(mesh.context is context, "mesh was made on another context")
        keep: list[object] = []
        self._mesh = mesh
        self._ranks = mesh.desc if mesh else ONE_RANK
        native = self._native_desc(desc, self._ranks, keep)
        self._start(context, desc, self._create(context._handle, mesh._handle if mesh else 0, native), own_workspace)

    @classmethod
    def query_sizes(cls, desc: DescT, mesh: MeshDesc = ONE_RANK) -> Sizes:
        """Needs no context."""
        keep: list[object] = []
        return Sizes._query(cls._query_sizes, cls._native_desc(desc, mesh, keep), mesh._native(keep))

    def limit_tokens(self, tokens: int) -> None:
        """Promises that no rank has more tokens in the coming calls of a Moe, Dispatch or Combine; 0 lifts the promise.

        Between hosts the messages shrink to match. Every rank gives the same number, between the same two calls.
        """
        with self._turn:
            _capi.shunt_plan_limit_tokens(self._handle, tokens)

    def send_exact_sizes(self, enabled: bool = True) -> None:
        """Has a call that spans hosts exchange its counts first, and then send only the tokens that each host serves.

        Such a call synchronises the stream, and so cannot be captured. Every rank sets it alike.
        """
        with self._turn:
            _capi.shunt_plan_send_exact_sizes(self._handle, int(enabled))

    @property
    def _placement(self) -> MeshDesc:
        """The ranks among which experts and tokens are divided."""
        return self._ranks

    def _share(self, units: int) -> int:
        return partition(units, self._placement.rank, self._placement.num_ranks).rank_units
