"""Shunt's own tensors, for programs that have no other library on the GPU."""

import ctypes
import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from . import _capi
from ._views import CPU, CUDA, FLOATS, TYPES
from .enums import Backend, DType, Memory
from .errors import require

if TYPE_CHECKING:
    from numpy.typing import NDArray

Copy = Callable[[int, int, int], None]  # destination, source, bytes


class Layout:
    """A dense shape, and the name of an element type as NumPy or PyTorch spells it."""

    def __init__(self, shape: int | Sequence[int], dtype: DType | str) -> None:
        self.shape = tuple(map(operator.index, shape)) if isinstance(shape, Sequence) else (operator.index(shape),)
        self.dtype = FLOATS[dtype][0] if isinstance(dtype, DType) else dtype
        require(self.dtype in TYPES, f"dtype is {dtype!r}; it must be a DType or one of {', '.join(TYPES)}")
        require(all(extent >= 0 for extent in self.shape), f"shape is {self.shape}; no extent may be negative")
        _, bits, lanes = TYPES[self.dtype]
        self.bytes = math.prod(self.shape) * bits * lanes // 8
        require(self.bytes < 2**63, f"shape is {self.shape}, which is too large")


class Array:
    """A dense tensor that other libraries take with their `from_dlpack`. Context, Mesh and read_tensor make them."""

    def __init__(self, layout: Layout, address: int, device: tuple[int, int], owner: object, fetch: Copy | None = None):
        self._layout = layout
        self._address = address
        self._device = device
        self._owner = owner
        self._fetch = fetch

    @staticmethod
    def _on_host(layout: Layout) -> "Array":
        storage = ctypes.create_string_buffer(layout.bytes + 255)
        return Array(layout, -(-ctypes.addressof(storage) // 256) * 256, (CPU, 0), storage)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout.shape

    @property
    def dtype(self) -> str:
        return self._layout.dtype

    @property
    def nbytes(self) -> int:
        return self._layout.bytes

    @property
    def address(self) -> int:
        return self._address

    def view(self, shape: int | Sequence[int], dtype: DType | str | None = None, offset: int = 0) -> "Array":
        """The same memory from byte `offset` on, with another shape or type."""
        layout = Layout(shape, self.dtype if dtype is None else dtype)
        require(0 <= offset <= self.nbytes - layout.bytes, f"{layout.bytes} bytes at {offset} exceed {self.nbytes}")
        return Array(layout, self._address + offset, self._device, self._owner, self._fetch)

    def __getitem__(self, rows: slice) -> "Array":
        chosen = range(self.shape[0])[rows]
        require(isinstance(chosen, range) and chosen.step == 1, "an Array takes only a slice of consecutive rows")
        offset = chosen.start * self.nbytes // max(self.shape[0], 1)
        return self.view((len(chosen), *self.shape[1:]), offset=offset)

    def numpy(self) -> "NDArray[Any]":
        """A copy on the host, after the default stream's work. BF16 widens to float32; narrower types give bytes."""
        import numpy

        stored = "uint16" if self.dtype == "bfloat16" else "uint8" if "_e" in self.dtype else self.dtype
        copy = numpy.empty(self.shape, stored)
        (self._fetch or ctypes.memmove)(copy.ctypes.data, self._address, self.nbytes)
        return (copy.astype("uint32") << 16).view("float32") if self.dtype == "bfloat16" else copy

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> "NDArray[Any]":
        require(copy is not False, "an Array converts only by copying; from_dlpack shares its memory")
        return self.numpy() if dtype is None else self.numpy().astype(dtype)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """An Array does not track queued work, so synchronise first, or read it on the stream that wrote it."""
        device = self._device if self._device[0] == CUDA else (CPU, 0)
        if copy or dl_device not in (None, device, self._device):
            raise BufferError("an Array is shared only in place; numpy() makes a copy")
        is_versioned = max_version is not None and max_version[0] >= 1
        return _capi.make_capsule(self._owner, (self._address, device, TYPES[self.dtype], self.shape), is_versioned)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy has memory of its own, on the same GPU or on the host. It is made after the default stream's work."""
        contents = ctypes.create_string_buffer(self.nbytes)
        (self._fetch or ctypes.memmove)(ctypes.addressof(contents), self._address, self.nbytes)
        return _restore, (self._layout, contents.raw, self._device)

    def __repr__(self) -> str:
        return f"shunt.Array({self.shape}, {self.dtype}, on the {'GPU' if self._device[0] == CUDA else 'host'})"


def _restore(layout: Layout, contents: bytes, device: tuple[int, int]) -> Array:
    from .context import Context

    array = Array._on_host(layout)
    ctypes.memmove(array.address, contents, layout.bytes)
    if device[0] == CPU:
        return array
    context = Context(Backend.CUDA, device=device[1])
    copy = context.empty(layout.shape, layout.dtype, Memory.DEVICE if device[0] == CUDA else Memory.PINNED_HOST)
    context._copy_now(copy.address, array.address, layout.bytes)
    return copy
