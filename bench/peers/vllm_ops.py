"""vLLM's small CUDA operators, as of version 0.26. They go around its own kernel, Marlin, Humming and Mega MoE."""

import torch
import vllm._custom_ops  # noqa: F401  It registers the operators.
from workload import BLOCK, FP8


def choose_into(weights: torch.Tensor, ids: torch.Tensor, logits: torch.Tensor) -> None:
    unused = torch.empty(ids.shape, device=ids.device, dtype=torch.int32)
    torch.ops._moe_C.topk_softmax(weights, ids, unused, logits, True, None)


def choose(logits: torch.Tensor, top_k: int) -> tuple[torch.Tensor, torch.Tensor]:
    weights, ids = logits.new_empty(len(logits), top_k), logits.new_empty(len(logits), top_k, dtype=torch.int32)
    choose_into(weights, ids, logits)
    return weights, ids


def sort_into_tiles(ids: torch.Tensor, experts: int, tile_rows: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The choice in each padded row, the expert of each tile, and the number of padded rows."""
    choices = ids.numel()
    most_rows = choices * tile_rows if choices < experts else choices + experts * (tile_rows - 1)
    tables = ids.new_empty(most_rows), ids.new_empty(-(-most_rows // tile_rows)), ids.new_empty(1)
    torch.ops._moe_C.moe_align_block_size(ids, experts, tile_rows, *tables, None)
    return tables


def _fp8_rows(like: torch.Tensor, width: int) -> tuple[torch.Tensor, torch.Tensor]:
    return like.new_empty(len(like), width, dtype=FP8), like.new_empty(len(like), width // BLOCK, dtype=torch.float32)


def quantize(rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    codes, scales = _fp8_rows(rows, rows.shape[1])
    torch.ops._C.per_token_group_fp8_quant(rows, codes, scales, BLOCK, 1e-10, -448.0, 448.0, False, False, False)
    return codes, scales


def swiglu(gate_up: torch.Tensor) -> torch.Tensor:
    rows = gate_up.new_empty(len(gate_up), gate_up.shape[1] // 2)
    torch.ops._C.silu_and_mul(rows, gate_up)
    return rows


def quantized_swiglu(gate_up: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    codes, scales = _fp8_rows(gate_up, gate_up.shape[1] // 2)
    torch.ops._C.silu_and_mul_per_block_quant(codes, gate_up, scales, BLOCK, None, False)
    return codes, scales


def sum_choices(rows: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(rows[:, 0], memory_format=torch.contiguous_format)
    torch.ops._moe_C.moe_sum(rows, y, None, None)
    return y
