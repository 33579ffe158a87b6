"""Tensors of any library, seen through DLPack and checked against what a call needs."""

import math
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple, Protocol

from . import _capi
from .enums import DType
from .errors import InvalidArgumentError, require

CPU, CUDA, PINNED, MANAGED = 1, 2, 3, 13  # DLPack's device types
UNORDERED = -1  # DLPack's stream for a consumer that needs no ordering

# DLPack's code, bits and lanes.
TYPES = {
    "int8": (0, 8, 1),
    "int16": (0, 16, 1),
    "int32": (0, 32, 1),
    "int64": (0, 64, 1),
    "uint8": (1, 8, 1),
    "uint16": (1, 16, 1),
    "uint32": (1, 32, 1),
    "uint64": (1, 64, 1),
    "float16": (2, 16, 1),
    "float32": (2, 32, 1),
    "float64": (2, 64, 1),
    "bfloat16": (4, 16, 1),
    "bool": (6, 8, 1),
    "float8_e4m3fn": (10, 8, 1),
    "float8_e8m0fnu": (14, 8, 1),
    "float4_e2m1fn_x2": (17, 4, 2),
}
_NAMES = {layout: name for name, layout in TYPES.items()}

# What may stand for each of Shunt's types. NumPy lacks the narrow ones, so their bits can come as unsigned integers.
Kinds = tuple[str, ...]
FLOATS: dict[DType, Kinds] = {DType.BF16: ("bfloat16", "uint16"), DType.F16: ("float16",), DType.F32: ("float32",)}
F32, I32, I64 = FLOATS[DType.F32], ("int32",), ("int64",)
_REAL_TYPES = {DType.F32: _capi.SHUNT_REAL_F32, DType.BF16: _capi.SHUNT_REAL_BF16, DType.F16: _capi.SHUNT_REAL_F16}
_INDEX_TYPES = {"int32": _capi.SHUNT_INDEX_I32, "uint32": _capi.SHUNT_INDEX_U32, "int64": _capi.SHUNT_INDEX_I64}


class Tensor(Protocol):
    """A tensor of PyTorch, CuPy, NumPy, Shunt or any other library that speaks DLPack."""

    @property
    def __dlpack__(self) -> Any: ...
    @property
    def __dlpack_device__(self) -> Any: ...


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))


class View(NamedTuple):
    name: str
    address: int
    device: tuple[int, int]
    dtype: str
    element_bytes: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    read_only: bool
    owner: object

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.element_bytes

    @property
    def float_type(self) -> DType:
        for dtype, kinds in FLOATS.items():
            if self.dtype in kinds:
                return dtype
        raise self.refuse(f"is {self.dtype}; it must be bfloat16, float16 or float32")

    @property
    def real_type(self) -> int:
        return int(_REAL_TYPES[self.float_type])

    @property
    def index_type(self) -> int:
        if self.dtype not in _INDEX_TYPES:
            raise self.refuse(f"is {self.dtype}; it must be int32, uint32 or int64")
        return int(_INDEX_TYPES[self.dtype])

    def refuse(self, reason: str) -> InvalidArgumentError:
        return InvalidArgumentError(f"{self.name} {reason}")

    def on_host(self) -> "View":
        if self.device[0] not in (CPU, PINNED):
            raise self.refuse("must be in host memory")
        return self

    def has_strides(self, strides: Sequence[int]) -> bool:
        pairs = zip(self.shape, self.strides, strides, strict=True)
        return 0 in self.shape or all(extent == 1 or given == wanted for extent, given, wanted in pairs)

    def dense(self) -> "View":
        if not self.has_strides(dense_strides(self.shape)):
            raise self.refuse(f"has shape {self.shape} and strides {self.strides}; it must be contiguous")
        return self

    def matrix(self) -> "View":
        """Merges the leading dimensions, such as batch and sequence, into one."""
        if len(self.shape) == 2:
            return self
        if not self.shape:
            raise self.refuse("has no dimensions")
        leading = self.shape[:-1]
        step = next((self.strides[dim] for dim in reversed(range(len(leading))) if leading[dim] != 1), self.shape[-1])
        if not self.has_strides([*(step * stride for stride in dense_strides(leading)), self.strides[-1]]):
            raise self.refuse(f"has shape {self.shape} and strides {self.strides}; its rows must be evenly spaced")
        return self._replace(shape=(math.prod(leading), self.shape[-1]), strides=(step, self.strides[-1]))

    def fits(self, kinds: Kinds | None, shape: tuple[int, ...], spare_rows: bool = False) -> "View":
        if kinds is not None and self.dtype not in kinds:
            raise self.refuse(f"is {self.dtype}; it must be {kinds[0]}")
        has_spare_rows = spare_rows and self.shape[1:] == shape[1:] and self.shape >= shape
        if self.shape != shape and not has_spare_rows:
            raise self.refuse(f"has shape {self.shape}; it must be {shape}" + ", or have more rows" * spare_rows)
        return self

    def steps(self) -> tuple[int, ...]:
        """The strides as the library takes them. A dimension of one element or none gets 0, which means dense."""
        if 0 in self.shape:
            return (0,) * len(self.shape)
        pairs = list(zip(self.shape, self.strides, strict=True))
        if any(extent > 1 and stride <= 0 for extent, stride in pairs):
            raise self.refuse(f"has strides {self.strides}; it must not be broadcast or reversed")
        return tuple(stride if extent > 1 else 0 for extent, stride in pairs)

    def row_steps(self) -> tuple[int, ...]:
        """The steps between rows, and between matrices."""
        *outer, inner = self.steps()
        if inner > 1:
            raise self.refuse(f"has strides {self.strides}; its last dimension must be contiguous")
        return tuple(outer)


def _capsule_of(tensor: Any, ordering: dict[str, int]) -> object:
    try:
        return tensor.__dlpack__(max_version=(1, 0), **ordering)
    except TypeError:  # a library from before DLPack 1
        return tensor.__dlpack__(**ordering)


def view_of(name: str, tensor: Any, stream: int = UNORDERED) -> View:
    """Exports a tensor. Its library makes `stream`, in DLPack's numbering, wait for the work queued on the tensor."""
    if not hasattr(tensor, "__dlpack__"):
        raise TypeError(f"{name} is a {type(tensor).__name__}; it must be a tensor that supports DLPack")
    own_gpu = nullcontext()
    if is_torch(tensor):
        require(not tensor.is_neg(), f"{name} is lazily negated; call resolve_neg() on it")
        tensor = tensor.detach()  # This keeps the storage alive even if the original's `data` is replaced.
        if tensor.is_cuda:  # PyTorch exports only from the current GPU.
            own_gpu = sys.modules["torch"].cuda.device(tensor.device)
    device_type, device = tensor.__dlpack_device__()
    ordering = {"stream": stream} if device_type in (CUDA, MANAGED) else {}
    try:
        with own_gpu:
            capsule = _capsule_of(tensor, ordering)
    except BufferError as error:
        raise InvalidArgumentError(f"{name} cannot be shared: {error}") from None
    address, _, layout, shape, strides, read_only = _capi.read_capsule(capsule)
    return View(
        name=name,
        address=address,
        device=(int(device_type), device),
        dtype=_NAMES.get(layout) or f"DLPack's type {layout}",
        element_bytes=layout[1] * layout[2] // 8,
        shape=shape,
        strides=dense_strides(shape) if strides is None else strides,
        read_only=read_only,
        owner=(tensor, capsule),
    )


def is_torch(tensor: object) -> bool:
    return isinstance(tensor, getattr(sys.modules.get("torch"), "Tensor", ()))


def library_of(tensor: object) -> Any:
    """The module torch, cupy or numpy, if the tensor is theirs. Shunt imports none of them for this."""
    for name, class_name in (("torch", "Tensor"), ("cupy", "ndarray"), ("numpy", "ndarray")):
        module = sys.modules.get(name)
        if isinstance(tensor, getattr(module, class_name, ())):
            return module
    return None
