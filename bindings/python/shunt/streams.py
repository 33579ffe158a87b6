"""Streams, events and graphs, for the CPU backend and for programs with no other CUDA library."""

import ctypes
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Protocol

from . import _capi
from ._native import Handle, destroy_with, function_address, stream_threads
from ._views import View
from .enums import Backend
from .errors import Error, require

if TYPE_CHECKING:
    from .context import Context

_HOST_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_InUse = dict[tuple[int, int], object]


def _destroy_stream(context: "Context", handle: int, in_use: list[_InUse]) -> None:
    _capi.shunt_stream_destroy(context._handle, handle)
    in_use.clear()


class Stream(Handle):
    """Keeps what its work uses alive until `synchronize`."""

    def __init__(self, context: "Context") -> None:
        self.context = context
        self._handle = _capi.shunt_stream_create(context._handle)
        self._in_use: list[_InUse] = [{}]  # the queued work's, then that of a graph being captured
        # The finaliser holds these too, so that they outlast the work even in a garbage cycle or at exit.
        destroy_with(self, _destroy_stream, context, self._handle, self._in_use, at_exit=True)

    @property
    def cuda_stream(self) -> int:
        """The cudaStream_t, as torch.cuda.ExternalStream takes it."""
        return self._handle

    def synchronize(self) -> None:
        finished = dict(self._in_use[0])
        _capi.shunt_stream_synchronize(self.context._handle, self._handle)
        for key, entry in finished.items():
            if self._in_use[0].get(key) is entry:  # another thread may have queued it again
                self._in_use[0].pop(key, None)

    def call_host(self, function: Callable[[], object]) -> None:
        """Runs `function` on another thread, in stream order. It must not call Shunt or CUDA."""

        def call(_user_data: int) -> None:
            stream_threads.add(threading.get_ident())
            function()

        native = _HOST_FUNCTION(call)
        _capi.shunt_stream_call_host(self.context._handle, function_address(native), 0, self._handle)
        self._retain([(native, None)])

    @contextmanager
    def capture(self) -> Iterator["Graph"]:
        """Records the work that the block queues on this stream, instead of running it."""
        graph = Graph()
        _capi.shunt_graph_begin_capture(self.context._handle, self._handle)
        self._in_use.append(graph._in_use)
        try:
            yield graph
        except BaseException:
            with suppress(Error):
                self._end_capture(graph)
            raise
        self._end_capture(graph)

    def _end_capture(self, graph: "Graph") -> None:
        self._in_use.pop()
        graph._own(_capi.shunt_graph_end_capture(self.context._handle, self._handle), _capi.shunt_graph_destroy)

    def _retain(self, used: Iterable[tuple[object, View | None]]) -> None:
        """Keeps objects, and tensors with their views, alive. Repeating a call on the same tensors adds no entry."""
        self._in_use[-1].update(((id(key), view.address if view else 0), (key, view)) for key, view in used)


class _TorchStream(Protocol):
    @property
    def cuda_stream(self) -> int: ...


class _CupyStream(Protocol):
    @property
    def ptr(self) -> int: ...


AnyStream = Stream | _TorchStream | _CupyStream | int


def stream_handle(context: "Context", stream: AnyStream) -> int:
    if isinstance(stream, Stream):
        require(stream.context._device == context._device, "stream is on another device than the context")
        return stream._handle
    require(context.info.backend == Backend.CUDA, "on the CPU, stream must be a shunt.Stream")
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int):
        raise TypeError(f"stream is a {type(stream).__name__}; it must be a CUDA stream or its address")
    return handle


class Graph(Handle):
    """Work that Stream.capture recorded. It keeps the plans and tensors of that work alive."""

    def __init__(self) -> None:
        self._handle = 0
        self._in_use: _InUse = {}

    def launch(self, stream: Stream) -> None:
        _capi.shunt_graph_launch(self._handle, stream._handle)
        stream._retain([(self, None)])


class Event(Handle):
    """A point in a stream's work."""

    def __init__(self, context: "Context") -> None:
        self.context = context
        self._own(_capi.shunt_event_create(context._handle), _capi.shunt_event_destroy)

    def record(self, stream: AnyStream) -> None:
        _capi.shunt_event_record(self._handle, stream_handle(self.context, stream))

    def wait(self, stream: AnyStream) -> None:
        """Holds back `stream`, which may be another context's, until the last record has happened."""
        context = stream.context if isinstance(stream, Stream) else self.context
        require(context.info.backend == self.context.info.backend, "stream is on another backend than the event")
        _capi.shunt_event_wait(self._handle, stream_handle(context, stream))

    def microseconds_since(self, start: "Event") -> float:
        """Waits for both events."""
        return float(_capi.shunt_event_get_elapsed(start._handle, self._handle))
