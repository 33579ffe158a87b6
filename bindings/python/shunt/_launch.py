"""One call that queues work: its stream, its tensors, and what must outlive it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import _capi
from ._views import CPU, CUDA, MANAGED, PINNED, UNORDERED, Kinds, Tensor, View, is_torch, library_of, view_of
from .streams import AnyStream, Stream, stream_handle

if TYPE_CHECKING:
    from .context import Context

_LEGACY_DEFAULT_STREAM = 1  # DLPack's name for the null stream


def _current_stream(tensor: object, device: int) -> int | None:
    library = library_of(tensor)
    if library is None or library.__name__ == "numpy":
        return None
    if library.__name__ == "cupy":
        return int(library.cuda.get_current_stream(device).ptr)
    return int(library.cuda.current_stream(device).cuda_stream) if library.cuda.is_initialized() else None


class Launch:
    """With no stream, work goes to the current stream of the library that owns `lead`, and a CPU call waits for it."""

    def __init__(self, context: "Context", stream: AnyStream | None, lead: object) -> None:
        self.context = context
        self.used: list[tuple[object, View | None]] = []
        self.keep: list[object] = []  # structs and host arrays, which the library reads during the call
        self._given = stream
        device_type, device = context._device
        self.waits = stream is None and device_type == CPU
        self._library = library_of(lead)
        self._current = _current_stream(lead, device) if device_type == CUDA else None
        self.stream = (self._current or 0) if stream is None else stream_handle(context, stream)

    def view(self, name: str, tensor: Tensor, *, written: bool = False, anywhere: bool = False) -> View:
        is_in_order = self.stream == self._current and library_of(tensor) is self._library
        view = view_of(name, tensor, UNORDERED if is_in_order else self.stream or _LEGACY_DEFAULT_STREAM)
        kind, (own_kind, own_device) = view.device[0], self.context._device
        is_addressable = view.device == (own_kind, own_device) or kind == PINNED or (kind, own_kind) == (MANAGED, CUDA)
        if not is_addressable and not (anywhere and kind in (CPU, own_kind)):
            given = "the CPU" if kind == CPU else f"device {view.device[1]}"
            own = "the CPU" if own_kind == CPU else f"CUDA device {own_device}"
            raise view.refuse(f"is on {given}, but the context is on {own}")
        if written and view.read_only:
            raise view.refuse("is read-only")
        if written and is_torch(tensor):  # Autograd must notice if it has saved the old values.
            library_of(tensor).autograd.graph.increment_version(tensor)
        self.used.append((tensor, view))
        return view

    def array(
        self,
        name: str,
        tensor: Tensor | None,
        kinds: Kinds,
        *shape: int,
        written: bool = False,
        spare_rows: bool = False,
    ) -> int:
        """The address of a contiguous tensor, or null."""
        if tensor is None:
            return 0
        view = self.view(name, tensor, written=written)
        return (view.matrix() if len(shape) == 2 else view).fits(kinds, shape, spare_rows).dense().address

    def vector(self, name: str, tensor: Tensor, length: int) -> View:
        """Contiguous elements of any type, as [length] or [1, length]."""
        view = self.view(name, tensor).dense()
        return view.fits(None, (1, length) if view.shape[:-1] == (1,) else (length,))

    def matrix(
        self,
        name: str,
        tensor: Tensor,
        kinds: Kinds | None,
        rows: int | None,
        width: int,
        *,
        written: bool = False,
        spare_rows: bool = False,
    ) -> tuple[View, int]:
        """A matrix of `rows`, or of any number, and its row stride."""
        view = self.view(name, tensor, written=written).matrix()
        view.fits(kinds, (view.shape[0] if rows is None else rows, width), spare_rows)
        return view, view.row_steps()[0]

    def run(self, function: Callable[..., None], *arguments: Any) -> None:
        function(*arguments, self.stream)
        if self.waits:
            _capi.shunt_stream_synchronize(self.context._handle, self.stream)
        elif isinstance(self._given, Stream):
            self._given._retain(self.used)
