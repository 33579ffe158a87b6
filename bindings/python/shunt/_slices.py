"""Notices a PyTorch slice that was left with the old memory when its parameter got new memory."""

import sys
import weakref
from collections.abc import Iterable
from typing import Any

from .errors import InvalidArgumentError

# By the id of a slice: its address, and the whole tensors among the same weights, each with its address.
_witnesses: dict[int, tuple[int, list[tuple[Any, int]]]] = {}


def _is_whole(tensor: Any) -> bool:
    return bool(tensor.nbytes >= tensor.untyped_storage().nbytes())


def watch(tensors: Iterable[Any]) -> None:
    """PyTorch does not record the parameter of a slice of `data`, or of one that was made in inference mode.

    Such a slice counts as left behind once a whole tensor of the same weights has moved without it.
    """
    torch = sys.modules["torch"]
    if torch.compiler.is_compiling():
        return
    parameter = torch.nn.Parameter
    plain = [t for t in tensors if type(t) in (torch.Tensor, parameter) and t.layout == torch.strided]
    wholes = [(tensor, tensor.data_ptr()) for tensor in plain if _is_whole(tensor)]
    for tensor in plain:
        if not (_is_whole(tensor) or isinstance(tensor, parameter) or isinstance(tensor._base, parameter)):
            if id(tensor) not in _witnesses:
                weakref.finalize(tensor, _witnesses.pop, id(tensor))
            _witnesses[id(tensor)] = tensor.data_ptr(), wholes


def require_current(name: str, tensor: Any) -> None:
    base = tensor._base
    if base is not None and base.untyped_storage().data_ptr() != tensor.untyped_storage().data_ptr():
        raise InvalidArgumentError(f"{name} is a slice of a tensor whose data has been replaced; slice it again")
    address, wholes = _witnesses.get(id(tensor), (0, []))
    if wholes and tensor.data_ptr() == address and any(whole.data_ptr() != old for whole, old in wholes):
        raise InvalidArgumentError(
            f"{name} is a slice, and the data of another weight has been replaced; slice it again"
        )
