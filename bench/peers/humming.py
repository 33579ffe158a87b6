"""Humming, as of version 0.1.21, in the two ways that vLLM calls it: gathering rows by index, or on sorted rows."""

import json
from functools import partial
from typing import Any

import torch
import triton
from clock import Step
from humming.forward import may_process_input
from humming.layer import HummingLayer
from humming.tune import get_heuristics_config
from workload import BLOCK, Matrices

from . import Peer, StepMaker, kernels, vllm_ops

WEIGHT_CONFIGS: dict[str, dict[str, Any]] = {
    "fp8": {
        "dtype": "float8e4m3",
        "bs_dtype": "float32",
        "weight_scale_type": "block",
        "weight_scale_group_size": BLOCK,
        "weight_scale_group_size_n": BLOCK,
    },
    "mxfp4": {"quant_method": "mxfp4"},
    "int4_g128": {"dtype": "uint4", "weight_scale_group_size": 128},
}
SWIGLU = {"activation_type": "binary_split", "activation_impl": "__fdividef(a * b, 1.f + __expf(-a))"}


def _repacked(matrices: Matrices, k: int, takes_fp8: bool) -> HummingLayer:
    layer = HummingLayer(
        shape_n=matrices.codes.shape[1],
        shape_k=k,
        num_experts=len(matrices.codes),
        weight_config=dict(WEIGHT_CONFIGS[matrices.format]),
        input_config={"dtype": "float8e4m3", "group_size": BLOCK} if takes_fp8 else {},
        pad_n_to_multiple=256,
        pad_k_to_multiple=128,
        torch_dtype=torch.bfloat16,
    )
    assert matrices.scales is not None
    layer.weight = torch.nn.Parameter(matrices.codes.clone().view(layer.weight.dtype), requires_grad=False)
    layer.weight_scale = torch.nn.Parameter(matrices.scales.clone().view(layer.weight_scale.dtype), requires_grad=False)
    layer.transform()
    return layer


class _Product:
    """One of the two GEMMs, tuned for a number of rows."""

    def __init__(self, layer: HummingLayer, width: int, rows: int, gemm_type: str) -> None:
        tuning = get_heuristics_config(layer.humming_config, shape_m=rows, gemm_type=gemm_type)
        compute = {"gemm_type": gemm_type, "use_batch_invariant": False, "use_f16_accum": False}
        self.tile_rows: int = tuning["block_shape"][0]
        self._layer = layer
        self._shape = rows, width
        self._settings = {
            "valid_shape_m": rows,
            "tuning_config": json.dumps(tuning),
            "compute_config": json.dumps(compute),
        }

    def __call__(self, rows: torch.Tensor, first: dict[str, Any], **tables: Any) -> torch.Tensor:
        """`first` is what Humming does to the rows while it quantises them."""
        codes, block_scales, row_scales = may_process_input(self._layer.humming_config, rows, **first)
        scales = row_scales if block_scales is None else block_scales
        return self._layer(codes, outputs=rows.new_empty(self._shape), input_scale=scales, **self._settings, **tables)


class Humming(Peer):
    formats = tuple(WEIGHT_CONFIGS)
    w4a8_formats = ("mxfp4",)

    def four_bit_multiples(self) -> tuple[int, int]:
        return (1, 1) if self.experts.format == "mxfp4" and not self.is_w4a8 else (BLOCK, BLOCK)

    def prepare(self) -> None:
        takes_fp8 = self.is_w4a8 or self.experts.format == "fp8"
        self._gate_up = _repacked(self.experts.gate_up, self.model.hidden, takes_fp8)
        self._down = _repacked(self.experts.down, self.model.intermediate, takes_fp8)

    def variants(self, tokens: int) -> list[StepMaker]:
        return [partial(self._step, gemm_type) for gemm_type in ("indexed", "grouped_contiguous")]

    def _step(self, gemm_type: str, x: torch.Tensor, logits: torch.Tensor) -> Step:
        model, choices = self.model, len(x) * self.model.top_k
        gate_up = _Product(self._gate_up, 2 * model.intermediate, choices, gemm_type)
        down = _Product(self._down, model.hidden, choices, gemm_type)

        def gathering(ids: torch.Tensor) -> tuple[torch.Tensor, None]:
            tables = {}
            for tile_rows in {gate_up.tile_rows, down.tile_rows}:
                rows, experts, count = vllm_ops.sort_into_tiles(ids, model.experts, tile_rows)
                tables[tile_rows] = {"sorted_ids": rows, "expert_ids": experts, "num_tokens_padded": count}
            both = gate_up(x, {}, top_k=model.top_k, **tables[gate_up.tile_rows])
            return down(both, SWIGLU, top_k=1, **tables[down.tile_rows]), None

        def sorting(ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            length, grid = triton.next_power_of_2(model.experts + 1), kernels.grid(1, choices)
            rows, counts, offsets = torch.empty_like(ids), ids.new_zeros(length), ids.new_empty(length)
            kernels.take_places[grid](ids, rows, counts, choices)
            kernels.places_to_rows[grid](ids, rows, counts, offsets, choices, length)
            offsets = offsets[: model.experts + 1]
            both = gate_up(x, {"layout": "scatter", "scatter_idx": rows}, expert_layout=offsets)
            return down(both, SWIGLU, expert_layout=offsets), rows

        def step() -> torch.Tensor:
            weights, ids = vllm_ops.choose(logits, model.top_k)
            results, rows = gathering(ids) if gemm_type == "indexed" else sorting(ids)
            y = torch.empty_like(x)
            kernels.weighted_sum[kernels.grid(*x.shape)](results, rows, weights, y, model.hidden, model.top_k)
            return y

        return step


PEER = Humming
