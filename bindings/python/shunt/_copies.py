"""Copying and pickling operands, whose tensors are often PyTorch's slices of a parameter."""

import dataclasses
from typing import Any

from ._slices import require_current
from ._views import is_torch


def _slice_of(base: Any, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> Any:
    return base.as_strided(shape, strides, base.storage_offset() + offset)


class _Slice:
    """Becomes the same slice of its base's copy. PyTorch would refuse to copy it, or would part it from its base."""

    def __init__(self, tensor: Any) -> None:
        base = tensor._base
        self._arguments = (base, tuple(tensor.shape), tensor.stride(), tensor.storage_offset() - base.storage_offset())

    def __reduce__(self) -> tuple[Any, ...]:
        return _slice_of, self._arguments


def _copyable(name: str, value: Any) -> Any:
    if not is_torch(value):
        return value
    require_current(name, value)
    base = value._base
    if base is not None and base.is_leaf and base.is_contiguous() and base.dtype == value.dtype:
        return _Slice(value)
    return value if value.is_leaf else value.detach()


def _make(kind: type, fields: dict[str, Any]) -> Any:
    return kind(**fields)


class Copyable:
    """A dataclass of tensors. A copy is made from the constructor's arguments alone, and so is checked anew."""

    def _arguments(self: Any) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.init}

    def __copy__(self) -> Any:
        return _make(type(self), self._arguments())

    def __reduce__(self) -> tuple[Any, ...]:
        return _make, (type(self), {name: _copyable(name, value) for name, value in self._arguments().items()})
