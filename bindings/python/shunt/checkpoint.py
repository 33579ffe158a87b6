"""Hugging Face folders and safetensors files."""

import ctypes
import dataclasses
import os
from collections.abc import Callable, Sequence

from . import _capi
from ._native import Handle, Path, Record, callback, host_array, struct, unique_name
from ._views import Tensor, view_of
from .arrays import Array, Layout
from .blocks import partition
from .context import Context
from .descs import MoeDesc
from .enums import DType, Format
from .errors import require_type

_PROGRESS = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


def layer_shape(desc: MoeDesc, rank: int, num_ranks: int) -> dict[str, int]:
    """What a plan and a layer's weights must agree on."""
    slots = partition(desc.num_slots or desc.num_experts, rank, num_ranks)
    return {
        "hidden": desc.hidden,
        "intermediate": desc.intermediate,
        "shared_intermediate": desc.shared_intermediate,
        "latent": desc.latent,
        "num_experts": desc.num_experts,
        "num_identity_experts": desc.num_identity_experts,
        "first slot": slots.rank_unit_start,
        "slot count": slots.rank_units,
    }


@dataclasses.dataclass(frozen=True, kw_only=True)
class CheckpointInfo(Record):
    _struct = "checkpoint_info"
    model_type: str
    num_layers: int
    first_moe_layer: int


class Layer(Handle):
    """One rank's weights of one layer, in a context's memory, from Checkpoint.load."""

    def __init__(self, handle: int, context: Context, shape: dict[str, int]) -> None:
        self._own(handle, _capi.shunt_layer_destroy)
        self._device = context._device
        self._shape = shape
        self._weights = _capi.shunt_layer_get_weights(handle)
        self._name = unique_name(self)


class Checkpoint(Handle):
    """A folder of config.json and safetensors. Where no layer is named, it is the first that has experts."""

    def __init__(self, folder: Path) -> None:
        self._own(_capi.shunt_checkpoint_open(os.fsencode(folder)), _capi.shunt_checkpoint_destroy)
        self.info = CheckpointInfo._query(_capi.shunt_checkpoint_get_info, self._handle)

    def describe(
        self,
        layer: int | None = None,
        *,
        max_tokens: int,
        dtype: DType = DType.BF16,
        format: Format | None = None,
        shared_format: Format | None = None,
    ) -> MoeDesc:
        """Describes a layer, by default in its stored formats. dataclasses.replace sets the other options."""
        desc = MoeDesc._query(_capi.shunt_checkpoint_describe, self._handle, self._index(layer))
        format = desc.format if format is None else format
        shared_format = desc.shared_format if shared_format is None else shared_format
        return dataclasses.replace(desc, max_tokens=max_tokens, dtype=dtype, format=format, shared_format=shared_format)

    def load(
        self,
        context: Context,
        layer: int | None = None,
        *,
        rank: int = 0,
        num_ranks: int = 1,
        format: Format | None = None,
        shared_format: Format | None = None,
        slot_experts: Sequence[int] | None = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> Layer:
        """Reads this rank's experts. `slot_experts` names the expert in each slot; `progress` gets bytes and total."""
        require_type("context", context, Context)
        keep: list[object] = []
        num_slots = 0 if slot_experts is None else len(slot_experts)
        shape = layer_shape(
            dataclasses.replace(self.describe(layer, max_tokens=0), num_slots=num_slots), rank, num_ranks
        )
        with callback(_PROGRESS, progress or (lambda _done, _total: None)) as function:
            desc = struct(
                "layer_desc",
                slot_experts=host_array(slot_experts, keep, ctypes.c_int32),
                progress=function,
                user_data=0,  # a closure needs none
                layer=self._index(layer),
                rank=rank,
                num_ranks=num_ranks,
                num_slots=num_slots,
                has_format=format is not None,
                format=format or 0,
                has_shared_format=shared_format is not None,
                shared_format=shared_format or 0,
            )
            return Layer(_capi.shunt_layer_load(context._handle, self._handle, desc), context, shape)

    def _index(self, layer: int | None) -> int:
        return self.info.first_moe_layer if layer is None else layer


def read_tensor(path: Path, name: str) -> Array:
    """One BF16, F16 or F32 tensor of a safetensors file, in host memory."""
    tensor = _capi.shunt_tensor_read(os.fsencode(path), name.encode())
    try:
        view = struct("tensor_view")
        _capi.shunt_tensor_get_view(tensor, view)
        shape = list((ctypes.c_int64 * view.num_dims).from_address(view.shape))
        array = Array._on_host(Layout(shape, DType(view.dtype)))
        ctypes.memmove(array.address, view.data, array.nbytes)
        return array
    finally:
        _capi.shunt_tensor_destroy(tensor)


def read_ids(path: Path, name: str, count: int) -> Array:
    """An integer tensor of `count` elements, such as a batch's token ids, as int32 in host memory."""
    ids = Array._on_host(Layout(count, "int32"))
    _capi.shunt_tensor_read_ids(os.fsencode(path), name.encode(), ids.address, count)
    return ids


def write_tensor(path: Path, name: str, tensor: Tensor) -> None:
    """Writes a file of one contiguous host tensor. On failure, a file already at `path` stays as it was."""
    keep: list[object] = []
    view = view_of("tensor", tensor).on_host().dense()
    shape = host_array(view.shape, keep)
    native = struct("tensor_view", data=view.address, shape=shape, num_dims=len(view.shape), dtype=view.float_type)
    _capi.shunt_tensor_write(os.fsencode(path), name.encode(), native)
