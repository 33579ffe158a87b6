"""Activations and weights in any format. They hold tensors, and copy nothing."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any, NamedTuple

from . import _capi
from ._copies import Copyable
from ._launch import Launch
from ._native import struct
from ._views import F32, FLOATS, I32, Kinds, Tensor, View, view_of
from .arrays import Array, Layout
from .enums import DType, Format
from .errors import require
from .formats import format_info

_E4M3 = ("float8_e4m3fn", "uint8")
_E8M0 = ("float8_e8m0fnu", "uint8")
_E2M1_PAIRS = ("uint8", "float4_e2m1fn_x2")


class _TensorTypes(NamedTuple):
    """The element types, as PyTorch names them, that a format's tensors may have."""

    codes: Kinds
    scales: Kinds = ()
    zero_points: Kinds = ()


_INT4 = _TensorTypes(("uint8",), FLOATS[DType.BF16] + FLOATS[DType.F16], ("uint8",))
_TENSOR_TYPES = {
    Format.BF16: _TensorTypes(FLOATS[DType.BF16]),
    Format.FP8: _TensorTypes(_E4M3, F32),
    Format.MXFP8: _TensorTypes(_E4M3, _E8M0),
    Format.MXFP4: _TensorTypes(_E2M1_PAIRS, _E8M0),
    Format.NVFP4: _TensorTypes(_E2M1_PAIRS, _E4M3),
    Format.FP8_ROW: _TensorTypes(_E4M3, F32),
    Format.INT4_G32: _INT4,
    Format.INT4_G64: _INT4,
    Format.INT4_G128: _INT4,
}


def activation_format(weights: Format) -> Format:
    return format_info(weights).activations


@dataclass(frozen=True, eq=False)
class Rows(Copyable):
    """Activations [rows, width] and their scales [rows, blocks]. Four-bit codes come two to a byte."""

    data: Tensor
    scales: Tensor | None = None
    tensor_scale: Tensor | None = None

    @staticmethod
    def _of(rows: "Rows | Tensor") -> "Rows":
        return rows if isinstance(rows, Rows) else Rows(rows)

    def _native(
        self, launch: Launch, name: str, format: Format, rows: int | None, width: int, written: bool = False
    ) -> tuple[Any, int]:
        """Returns the shunt_rows and its row count. An output may have more rows than `rows`."""
        info, types = format_info(format), _TENSOR_TYPES[format_info(format).stored]
        data, stride = launch.matrix(
            name, self.data, types.codes, rows, width // info.codes_per_element, written=written, spare_rows=written
        )
        tensor_scale = launch.array(f"{name}.tensor_scale", self.tensor_scale, F32, 1)
        native = struct(
            "rows", data=data.address, row_stride=stride * info.codes_per_element, tensor_scale=tensor_scale
        )
        if self.scales is not None:
            require(info.scale_bytes > 0, f"{name}.scales is set, but {info.name.upper()} has none")
            scales = launch.view(f"{name}.scales", self.scales, written=written).matrix()
            scales.fits(types.scales, (data.shape[0], info.blocks(width)))
            native.scales = scales.address
            native.scale_row_stride, native.scale_block_stride = scales.steps()
        launch.keep.append(native)
        return native, data.shape[0]


@dataclass(frozen=True, eq=False)
class Weights(Copyable):
    """One matrix [N, K] per expert, K contiguous. Slices of a fused or interleaved tensor will do.

    `data` is [experts, N, K], or [N, K] for one expert. `tensor_scales` [experts] is float32, and `bias`
    [experts, N] is of any float type. INT4's `zero_points` are uint8, with the shape and strides of its `scales`.
    """

    data: Tensor
    format: Format = Format.BF16
    scales: Tensor | None = None
    tensor_scales: Tensor | None = None
    bias: Tensor | None = None
    zero_points: Tensor | None = None

    @staticmethod
    def _of(weights: "Weights | Tensor") -> "Weights":
        return weights if isinstance(weights, Weights) else Weights(weights)

    def __reduce__(self) -> tuple[Any, ...]:
        if format_info(self.format).stored != self.format:
            raise TypeError(f"{Format(self.format).name} is no file format; pickle the weights before packing them")
        return super().__reduce__()

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        make, arguments = super().__reduce__()
        return make(*deepcopy(arguments, memo))

    def _native(self, launch: Launch, name: str, experts: int, n: int, k: int) -> Any:
        def stack(label: str, tensor: Tensor, kinds: Kinds | None, *shape: int) -> View:
            view = launch.view(label, tensor)
            if experts == 1 and len(view.shape) == len(shape):
                view = view._replace(shape=(1, *view.shape), strides=(0, *view.strides))
            return view.fits(kinds, (experts, *shape))

        info, types = format_info(self.format), _TENSOR_TYPES[format_info(self.format).stored]
        data = stack(name, self.data, types.codes, n, k // info.codes_per_element)
        native = struct("weights", data=data.address, format=self.format)
        native.expert_stride, native.row_stride = (step * info.codes_per_element for step in data.row_steps())
        native.tensor_scales = launch.array(f"{name}.tensor_scales", self.tensor_scales, F32, experts)
        if self.scales is not None:
            require(info.scale_bytes > 0, f"{name}.scales is set, but {info.name.upper()} has none")
            scales = stack(f"{name}.scales", self.scales, types.scales, *info.weight_scales_shape(n, k))
            native.scales = scales.address
            native.scale_expert_stride, native.scale_row_stride = scales.row_steps()
            if types is _INT4:
                native.scale_dtype = scales.float_type
        if self.zero_points is not None:
            require(bool(types.zero_points), f"{name}.zero_points is set, but {info.name.upper()} has none")
            require(self.scales is not None, f"{name}.zero_points is set, but {name}.scales is not")
            points = stack(f"{name}.zero_points", self.zero_points, types.zero_points, *scales.shape[1:])
            if not points.has_strides(scales.strides):
                raise points.refuse(f"has strides {points.strides}; they must be those of the scales, {scales.strides}")
            native.zero_points = points.address
        if self.bias is not None:
            bias = stack(f"{name}.bias", self.bias, None, n)
            native.bias, native.bias_type = bias.address, bias.real_type
            (native.bias_expert_stride,) = bias.row_steps()
        launch.keep.append(native)
        return native


@dataclass(frozen=True, eq=False)
class Router(Copyable):
    """What scores the experts, which here include any identity experts. The first three are of any float type."""

    matrix: Tensor | None = None  # [experts, hidden]
    logit_bias: Tensor | None = None  # [experts], added to the matrix's product
    choice_bias: Tensor | None = None  # [experts], added to the scores for choosing only
    expert_scales: Tensor | None = None  # float32 [experts], which multiply the weights
    id_table: Tensor | None = None  # int32 [rows, top_k]; a token's entry in `token_ids` names its row

    def _native(self, launch: Launch, experts: int, hidden: int, top_k: int) -> Any:
        native = struct("router", expert_scales=launch.array("router.expert_scales", self.expert_scales, F32, experts))
        if self.logit_bias is not None:
            bias = launch.vector("router.logit_bias", self.logit_bias, experts)
            native.logit_bias, native.logit_bias_type = bias.address, bias.real_type
        if self.choice_bias is not None:
            bias = launch.vector("router.choice_bias", self.choice_bias, experts)
            native.choice_bias, native.choice_bias_type = bias.address, bias.real_type
        if self.id_table is not None:
            table, _ = launch.matrix("router.id_table", self.id_table, I32, None, top_k)
            native.id_table, native.id_table_rows = table.dense().address, table.shape[0]
        if self.matrix is not None:
            matrix, native.row_stride = launch.matrix("router.matrix", self.matrix, None, experts, hidden)
            native.matrix, native.dtype = matrix.address, matrix.float_type
        launch.keep.append(native)
        return native


def convert_weights(source: Tensor, format: Format) -> Weights:
    """Converts contiguous weights [experts, N, K] or [N, K] on the host, into Arrays there."""
    view = view_of("source", source).on_host().dense()
    require(len(view.shape) in (2, 3), f"source has shape {view.shape}; it must be [experts, N, K] or [N, K]")
    experts, n, k = (1, *view.shape)[-3:]
    data_bytes, scale_bytes = _capi.shunt_weights_query_bytes(format, n, k)
    info, types = format_info(format), _TENSOR_TYPES[format_info(format).stored]
    data = Array._on_host(Layout((experts, n, k // info.codes_per_element), types.codes[0]))
    scales = tensor_scales = None
    if info.scale_bytes:
        scales = Array._on_host(Layout((experts, *info.weight_scales_shape(n, k)), types.scales[0]))
    if info.has_tensor_scale:
        tensor_scales = Array._on_host(Layout(experts, DType.F32))
    for expert in range(experts):
        _capi.shunt_weights_convert(
            view.address + expert * n * k * view.element_bytes,
            view.float_type,
            n,
            k,
            format,
            data.address + expert * data_bytes,
            scales.address + expert * scale_bytes if scales else 0,
            tensor_scales[expert:].address if tensor_scales else 0,
        )
    return Weights(data, format, scales, tensor_scales)
