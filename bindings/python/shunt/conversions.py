"""One-time conversions of weights on the device."""

import dataclasses

from . import _capi
from ._launch import Launch
from ._native import struct
from ._views import Tensor
from .context import Context
from .enums import Format
from .errors import require
from .formats import format_info
from .operands import Weights
from .streams import AnyStream


def transpose_weights(
    context: Context, input: Tensor, out: Tensor, *, four_bit: bool = False, stream: AnyStream | None = None
) -> None:
    """Queues the copy of `input` [experts, K, N] or [K, N] into the contiguous `out` [experts, N, K] or [N, K].

    It serves codes and scales of any type. With `four_bit`, each byte holds two neighbours of the last dimension, which
    is then half as long in both tensors.
    """
    launch = Launch(context, stream, input)
    source = launch.view("input", input)
    if len(source.shape) not in (2, 3):
        raise source.refuse(f"has shape {source.shape}; it must be [experts, K, N] or [K, N]")
    if four_bit and (source.element_bytes != 1 or source.shape[-2] % 2 != 0):
        raise source.refuse(f"is {source.dtype} of shape {source.shape}; four_bit needs bytes, and an even K")
    packed = 2 if four_bit else 1
    *experts, k, columns = source.shape
    *expert_step, row_step = source.row_steps()
    output = launch.view("out", out, written=True).fits((source.dtype,), (*experts, columns * packed, k // packed))
    args = struct(
        "transpose_args",
        input=source.address,
        row_stride=row_step * packed,
        expert_stride=expert_step[0] * packed if experts else 0,
        output=output.dense().address,
        k=k,
        n=columns * packed,
        num_experts=experts[0] if experts else 1,
        element_bits=8 * source.element_bytes // packed,
    )
    launch.run(_capi.shunt_weights_transpose, context._handle, args)


def pack_weights(
    context: Context, weights: Weights, format: Format, *, out: Tensor | None = None, stream: AnyStream | None = None
) -> Weights:
    """Queues the packing of four-bit `weights` as `format`, a PACKED or W4A8 one, and returns the weights to use.

    It overwrites `weights.data`, whose rows must be dense, unless there is a contiguous `out` of that shape. The order
    is opaque: keep the result in memory, and never save it.
    """
    stored = format_info(format).stored
    require(
        weights.format == stored,
        f"weights are {Format(weights.format).name}, but {Format(format).name} is packed from {stored.name}",
    )
    launch = Launch(context, stream, weights.data)
    source = launch.view("weights", weights.data, written=out is None)
    if len(source.shape) not in (2, 3) or source.element_bytes != 1:
        raise source.refuse(f"is {source.dtype} of shape {source.shape}; it must be bytes, [experts, N, K / 2]")
    *experts, n, columns = source.shape
    *expert_step, row_step = source.row_steps()
    output = source
    if out is not None:
        output = launch.view("out", out, written=True).fits((source.dtype,), source.shape).dense()
    args = struct(
        "pack_args",
        input=source.address,
        row_stride=2 * row_step,
        expert_stride=2 * expert_step[0] if experts else 0,
        output=output.address,
        n=n,
        k=2 * columns,
        num_experts=experts[0] if experts else 1,
        format=format,
    )
    launch.run(_capi.shunt_weights_pack, context._handle, args)
    return dataclasses.replace(weights, data=weights.data if out is None else out, format=format)
