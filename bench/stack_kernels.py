"""The Triton passes that an engine puts around a library's two grouped GEMMs.

Each program takes PIECE columns of one row. FP8 scales are stored as DeepGEMM reads them: for each group of `height`
rows, block by block.
"""

import triton
import triton.language as tl

PIECE = 1024
_PIECE = tl.constexpr(PIECE)
_BLOCK = tl.constexpr(128)


@triton.jit
def _columns() -> tl.tensor:
    return tl.program_id(1) * _PIECE + tl.arange(0, _PIECE)


@triton.jit
def _encode(values: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    blocks = tl.reshape(values, (_PIECE // _BLOCK, _BLOCK))
    scales = tl.maximum(tl.max(tl.abs(blocks), axis=1), 1e-4) / 448
    return tl.reshape(blocks * (1 / scales)[:, None], (_PIECE,)).to(tl.float8e4nv), scales


@triton.jit
def _put_scales(destination: tl.tensor, scales: tl.tensor, row: tl.tensor, height: int, width: tl.constexpr) -> None:
    block = tl.program_id(1) * (_PIECE // _BLOCK) + tl.arange(0, _PIECE // _BLOCK)
    group_start = row // height * height * (width // _BLOCK)
    tl.store(destination + group_start + block * height + row % height, scales, mask=block < width // _BLOCK)


@triton.jit
def spread(
    tokens: tl.tensor,
    choice_rows: tl.tensor,
    rows: tl.tensor,
    row_scales: tl.tensor | None,
    height: int,
    width: tl.constexpr,
    top_k: tl.constexpr,
) -> None:
    """Copies each token to the rows of its choices, as FP8 if there are scales."""
    token, columns = tl.program_id(0).to(tl.int64), _columns()
    values = tl.load(tokens + token * width + columns, mask=columns < width)
    if row_scales is not None:
        values, scales = _encode(values.to(tl.float32))
    for choice in tl.static_range(top_k):
        row = tl.load(choice_rows + token * top_k + choice)
        tl.store(rows + row * width + columns, values, mask=columns < width)
        if row_scales is not None:
            _put_scales(row_scales, scales, row, height, width)


@triton.jit
def activate(
    gate_up: tl.tensor,
    choice_rows: tl.tensor,
    rows: tl.tensor,
    row_scales: tl.tensor | None,
    height: int,
    width: tl.constexpr,
) -> None:
    """SwiGLU of each row in use, as FP8 if there are scales."""
    row, columns = tl.load(choice_rows + tl.program_id(0)), _columns()
    source = gate_up + 2 * row * width + columns
    gate = tl.load(source, mask=columns < width, other=0).to(tl.float32)
    values = gate * tl.sigmoid(gate) * tl.load(source + width, mask=columns < width, other=0).to(tl.float32)
    if row_scales is not None:
        codes, scales = _encode(values)
        _put_scales(row_scales, scales, row, height, width)
    else:
        codes = values.to(tl.bfloat16)
    tl.store(rows + row * width + columns, codes, mask=columns < width)


@triton.jit
def weighted_sum(
    rows: tl.tensor,
    choice_rows: tl.tensor,
    weights: tl.tensor,
    output: tl.tensor,
    width: tl.constexpr,
    top_k: tl.constexpr,
) -> None:
    token, columns = tl.program_id(0).to(tl.int64), _columns()
    result = tl.full((_PIECE,), 0, tl.float32)
    for choice in tl.static_range(top_k):
        source = rows + tl.load(choice_rows + token * top_k + choice) * width
        result += tl.load(source + columns, mask=columns < width) * tl.load(weights + token * top_k + choice)
    tl.store(output + token * width + columns, result, mask=columns < width)


@triton.jit
def read_once(data: tl.tensor, maxima: tl.tensor, count: tl.constexpr) -> None:
    """Only reads, to find the card's bandwidth."""
    first = tl.program_id(0).to(tl.int64) * count
    tl.store(maxima + tl.program_id(0), tl.max(tl.load(data + first + tl.arange(0, count))))
