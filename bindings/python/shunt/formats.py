"""A format's geometry, as the library reports it."""

from dataclasses import dataclass
from functools import cache

from . import _capi
from ._native import Record
from .enums import Format


@dataclass(frozen=True, kw_only=True)
class FormatInfo(Record):
    """How a format lays out its codes and scales."""

    _struct = "format_info"
    name: str  # in lower case, such as "mxfp4"
    code_bits: int
    width_multiple: int  # of a row's elements
    scale_bytes: int  # 0 if there are no scales
    block_width: int  # elements of a row that share a scale; 0 if there are no scales
    weight_block_rows: int  # rows of a weight matrix that share a scale
    has_tensor_scale: bool
    activations: Format  # of the rows that weights in this format multiply
    stored: Format  # these three are the forms of the same numbers; a format with only one gives itself
    packed: Format
    w4a8: Format

    def blocks(self, width: int) -> int:
        """The number of scales in a row of `width` elements."""
        return -(-width // self.block_width) if self.block_width else 0

    def weight_scales_shape(self, n: int, k: int) -> tuple[int, int]:
        """The shape of the scales of one [n, k] weight matrix."""
        return (-(-n // self.weight_block_rows), self.blocks(k)) if self.block_width else (0, 0)

    @property
    def codes_per_element(self) -> int:
        """How many codes one element of a tensor holds: codes of less than a byte share bytes."""
        return max(8 // self.code_bits, 1)


@cache
def format_info(format: Format) -> FormatInfo:
    """Asks the library for a format's geometry."""
    return FormatInfo._query(_capi.shunt_format_query, format)
