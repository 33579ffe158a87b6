"""The Triton passes that an engine puts around a library's kernels.

Each program takes PIECE columns of one row. FP8 scales are stored as DeepGEMM reads them: for each group of `height`
rows, block by block.
"""

import triton
import triton.language as tl

PIECE = 1024
_PIECE = tl.constexpr(PIECE)
_BLOCK = tl.constexpr(128)


def grid(rows: int, width: int) -> tuple[int, int]:
    return rows, -(-width // PIECE)


@triton.jit
def _columns() -> tl.tensor:
    return tl.program_id(1) * _PIECE + tl.arange(0, _PIECE)


@triton.jit
def _blocks() -> tl.tensor:
    return tl.program_id(1) * (_PIECE // _BLOCK) + tl.arange(0, _PIECE // _BLOCK)


@triton.jit
def _encode(values: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    blocks = tl.reshape(values, (_PIECE // _BLOCK, _BLOCK))
    scales = tl.maximum(tl.max(tl.abs(blocks), axis=1), 1e-4) / 448
    return tl.reshape(blocks * (1 / scales)[:, None], (_PIECE,)).to(tl.float8e4nv), scales


@triton.jit
def _put_scales(destination: tl.tensor, scales: tl.tensor, row: tl.tensor, height: int, width: tl.constexpr) -> None:
    block = _blocks()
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
    choice_rows: tl.tensor | None,
    weights: tl.tensor,
    output: tl.tensor,
    width: tl.constexpr,
    top_k: tl.constexpr,
) -> None:
    """With no `choice_rows`, the rows are in the order of the choices."""
    token, columns = tl.program_id(0).to(tl.int64), _columns()
    result = tl.full((_PIECE,), 0, tl.float32)
    for choice in tl.static_range(top_k):
        row = token * top_k + choice
        if choice_rows is not None:
            row = tl.load(choice_rows + row).to(tl.int64)
        source = rows + row * width
        result += tl.load(source + columns, mask=columns < width) * tl.load(weights + token * top_k + choice)
    tl.store(output + token * width + columns, result, mask=columns < width)


@triton.jit
def quantize(
    tokens: tl.tensor,
    rows: tl.tensor,
    row_scales: tl.tensor,
    row_stride: int,
    scale_row_stride: int,
    scale_block_stride: int,
    width: tl.constexpr,
) -> None:
    """Writes each token once, as FP8."""
    token, columns = tl.program_id(0).to(tl.int64), _columns()
    codes, scales = _encode(tl.load(tokens + token * width + columns, mask=columns < width, other=0).to(tl.float32))
    tl.store(rows + token * row_stride + columns, codes, mask=columns < width)
    block = _blocks()
    tl.store(row_scales + token * scale_row_stride + block * scale_block_stride, scales, mask=block < width // _BLOCK)


@triton.jit
def take_places(ids: tl.tensor, places: tl.tensor, counts: tl.tensor, num_choices: int) -> None:
    """Numbers each expert's choices from 0, in any order. `counts` starts as zeros."""
    choice = _columns()
    is_real = choice < num_choices
    expert = tl.load(ids + choice, mask=is_real, other=0)
    tl.store(places + choice, tl.atomic_add(counts + expert, 1, mask=is_real, sem="relaxed"), mask=is_real)


@triton.jit
def places_to_rows(
    ids: tl.tensor, places: tl.tensor, counts: tl.tensor, offsets: tl.tensor, num_choices: int, length: tl.constexpr
) -> None:
    """Adds to each place its expert's first row. `counts` and `offsets` have `length` entries."""
    sizes = tl.load(counts + tl.arange(0, length))
    starts = tl.cumsum(sizes, 0) - sizes
    if tl.program_id(1) == 0:
        tl.store(offsets + tl.arange(0, length), starts)
    choice = _columns()
    is_real = choice < num_choices
    first_row = tl.gather(starts, tl.load(ids + choice, mask=is_real, other=0), 0)
    tl.store(places + choice, first_row + tl.load(places + choice, mask=is_real), mask=is_real)
