"""How ranks find each other."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from . import _capi
from ._native import Handle, Record, callback, host_array
from .arrays import Array, Layout
from .context import Context
from .descs import MeshDesc
from .enums import DType, Transport
from .errors import require

_ALL_GATHER = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)


@dataclass(frozen=True, kw_only=True)
class PeerInfo(Record):
    """How this rank reaches another."""

    _struct = "peer_info"
    transport: Transport  # never AUTO
    fallback_reason: str  # why AUTO took NCCL, or else empty
    host: int  # the number of that rank's host
    nccl_bytes_sent: int  # of data, by all the calls queued so far; a captured call counts once
    relayed_bytes: int  # passed on to a rank of this host, or collected from it, by operations that span hosts


class _PeerBuffer(Handle):
    def __init__(self, mesh: "Mesh", size: int) -> None:
        self._own(_capi.shunt_buffer_create(mesh._handle, size), _capi.shunt_buffer_destroy)


class Mesh(Handle):
    """One rank's end of a group. Create the mesh, then its plans and arrays, then connect, then execute."""

    def __init__(self, context: Context, desc: MeshDesc) -> None:
        self.context = context
        self._own(_capi.shunt_mesh_create(context._handle, desc._native([])), _capi.shunt_mesh_destroy)

    @property
    def desc(self) -> MeshDesc:
        """The settings in force. `transport` is the one chosen, once the ranks have connected."""
        return MeshDesc._query(_capi.shunt_mesh_get_desc, self._handle)

    def peer(self, rank: int) -> PeerInfo:
        """How this rank reaches `rank`, once the ranks have connected."""
        return PeerInfo._query(_capi.shunt_mesh_get_peer, self._handle, rank)

    def empty(self, shape: int | Sequence[int], dtype: DType | str) -> Array:
        """Collective. A peer-visible array, on which collectives skip their staging copy."""
        layout = Layout(shape, dtype)
        buffer = _PeerBuffer(self, layout.bytes)
        address = _capi.shunt_buffer_get_pointer(buffer._handle)
        return Array(layout, address, self.context._device, buffer, self.context._copy_now)

    def export(self) -> bytes:
        """This rank's ticket, for every rank's `connect`."""
        ticket = ctypes.create_string_buffer(_capi.SHUNT_TICKET_BYTES)
        _capi.shunt_mesh_export(self._handle, ctypes.addressof(ticket))
        return ticket.raw

    def connect(self, tickets: Sequence[bytes]) -> None:
        """Collective. Takes all ranks' tickets in rank order."""
        joined = b"".join(tickets)
        copy = ctypes.create_string_buffer(joined)
        _capi.shunt_mesh_connect(self._handle, ctypes.addressof(copy), len(joined))

    def connect_with(self, all_gather: Callable[[bytes], Sequence[bytes]]) -> None:
        """Collective. `all_gather` takes this rank's bytes and returns every rank's, as mpi4py's `allgather` does."""
        num_ranks = self.desc.num_ranks

        def gather(mine: int, everyone: int, size: int) -> None:
            joined = b"".join(all_gather(ctypes.string_at(mine, size)))
            require(len(joined) == num_ranks * size, f"all_gather gave {len(joined)} bytes, not {num_ranks} x {size}")
            ctypes.memmove(everyone, joined, len(joined))

        with callback(_ALL_GATHER, gather) as function:
            _capi.shunt_mesh_connect_with(self._handle, function, 0)

    def connect_nccl(self, comm: int) -> None:
        """Collective. Takes the address of an ncclComm_t whose ranks are the mesh's."""
        _capi.shunt_mesh_connect_nccl(self._handle, comm)

    def poll(self) -> None:
        """Raises the reason, once a time-out or an abort has finished the mesh."""
        _capi.shunt_mesh_poll(self._handle)

    def abort(self) -> None:
        """Ends this rank's waits and finishes the mesh. Any thread may call it."""
        _capi.shunt_mesh_abort(self._handle)


def connect_local(meshes: Sequence[Mesh]) -> None:
    """Connects all the ranks of one process."""
    keep: list[object] = []
    _capi.shunt_mesh_connect_local(host_array([mesh._handle for mesh in meshes], keep, ctypes.c_size_t), len(meshes))
