"""One rank's share of a GPU or of the CPU, and its memory."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from . import _capi
from ._launch import Launch
from ._native import Handle, Record, struct
from ._views import CPU, CUDA, PINNED, Tensor
from .arrays import Array, Layout
from .enums import Backend, CodePath, DType, Memory
from .errors import require
from .streams import AnyStream


def version() -> int:
    """The library's version: major * 10000 + minor * 100 + patch."""
    return int(_capi.shunt_version())


def device_count() -> int:
    """The number of CUDA devices of any kind: 0 where there is no driver."""
    return int(_capi.shunt_device_count())


@dataclass(frozen=True, kw_only=True)
class ContextInfo(Record):
    """Only the fields of version 1.0 are compared, since its programs know no others."""

    _struct = "context_info"
    name: str
    memory_bytes: int
    backend: Backend
    device: int
    sm_count: int
    sm_budget: int
    fallback_reason: str = field(default="", compare=False)  # why AUTO took the CPU, or else empty
    code_path: CodePath = field(default=CodePath.HOPPER, compare=False)
    shared_bytes: int = field(default=0, compare=False)  # that a block may use


class _Allocation(Handle):
    def __init__(self, context: "Context", memory: Memory, size: int) -> None:
        address = _capi.shunt_memory_allocate(context._handle, memory, size)
        self._own(address, lambda handle: _capi.shunt_memory_free(context._handle, handle))


class Context(Handle):
    """One rank's share of a GPU or of the CPU. Ranks that share a GPU divide its SMs with `sm_budget`."""

    def __init__(
        self,
        backend: Backend = Backend.AUTO,
        *,
        device: int = 0,
        sm_budget: int = 0,
        cpu_threads: int = 0,
        code_path: CodePath = CodePath.AUTO,
        shared_bytes: int = 0,
    ):
        desc = struct(
            "context_desc",
            backend=backend,
            device=device,
            sm_budget=sm_budget,
            cpu_threads=cpu_threads,
            code_path=code_path,
            shared_bytes=shared_bytes,
        )
        self._own(_capi.shunt_context_create(desc), _capi.shunt_context_destroy)
        self.info = ContextInfo._query(_capi.shunt_context_get_info, self._handle)
        self._device = (CUDA, self.info.device) if self.info.backend == Backend.CUDA else (CPU, 0)

    def empty(self, shape: int | Sequence[int], dtype: DType | str, memory: Memory = Memory.DEVICE) -> Array:
        """Allocating and freeing may wait for all work on the device."""
        layout = Layout(shape, dtype)
        allocation = _Allocation(self, memory, layout.bytes)
        is_pinned = memory == Memory.PINNED_HOST and self._device[0] == CUDA
        return Array(layout, allocation._handle, (PINNED, 0) if is_pinned else self._device, allocation, self._copy_now)

    def upload(self, tensor: Tensor) -> Array:
        """A copy of a contiguous tensor in the context's memory, complete on return."""
        launch = Launch(self, None, tensor)
        source = launch.view("tensor", tensor, anywhere=True).dense()
        array = self.empty(source.shape, source.dtype)
        self._copy_now(array.address, source.address, source.bytes, launch.stream)
        return array

    def copy(self, destination: Tensor, source: Tensor, *, stream: AnyStream | None = None) -> None:
        """Queues a copy between contiguous tensors of one size in bytes, on the host or the device."""
        on_device = destination.__dlpack_device__()[0] == CUDA
        launch = Launch(self, stream, destination if on_device else source)
        to = launch.view("destination", destination, written=True, anywhere=True).dense()
        of = launch.view("source", source, anywhere=True).dense()
        require(to.bytes == of.bytes, f"destination has {to.bytes} bytes, but source has {of.bytes}")
        launch.run(_capi.shunt_memory_copy, self._handle, to.address, of.address, to.bytes)

    def fill(self, destination: Tensor, byte: int, *, stream: AnyStream | None = None) -> None:
        launch = Launch(self, stream, destination)
        to = launch.view("destination", destination, written=True).dense()
        launch.run(_capi.shunt_memory_fill, self._handle, to.address, byte, to.bytes)

    def _copy_now(self, destination: int, source: int, size: int, stream: int = 0) -> None:
        _capi.shunt_memory_copy(self._handle, destination, source, size, stream)
        _capi.shunt_stream_synchronize(self._handle, stream)
