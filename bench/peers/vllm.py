"""vLLM's Triton kernel, with its default tiles and all that vLLM and SGLang have tuned for the shape on Hopper."""

import importlib.util
import json
import re
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path

import torch
import triton.language as tl
from clock import Step
from vllm.model_executor.layers.fused_moe.fused_moe import get_default_config, invoke_fused_moe_triton_kernel
from workload import BLOCK

from . import Peer, StepMaker, vllm_ops

Config = dict[str, int]
SETTINGS = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "GROUP_SIZE_M", "num_warps", "num_stages")


class Vllm(Peer):
    formats = ("fp8", "bf16")

    def variants(self, tokens: int) -> list[StepMaker]:
        distinct = dict.fromkeys(tuple(config[name] for name in SETTINGS) for config in self._configs(tokens))
        return [partial(self._step, dict(zip(SETTINGS, values, strict=True))) for values in distinct]

    @property
    def _is_fp8(self) -> bool:
        return self.experts.format == "fp8"

    @cached_property
    def _tuned_tables(self) -> list[dict[int, Config]]:
        """Each maps token counts to configurations."""
        shape = f"E={self.model.experts},N={self.model.intermediate},device_name=NVIDIA_"
        suffix = r",dtype=fp8_w8a8,block_shape=\[128, ?128\]" if self._is_fp8 else ""
        packages = (importlib.util.find_spec(name) for name in ("vllm", "sglang"))
        folders = [Path(package.origin).parent for package in packages if package and package.origin]
        paths = [path for folder in folders for path in sorted(folder.rglob(f"{shape}*.json"))]
        wanted = [path for path in paths if re.fullmatch(f"{shape}(H100_80GB_HBM3|H200){suffix}", path.stem)]
        tables = [json.loads(path.read_text()) for path in wanted]
        return [{int(key): config for key, config in table.items() if key.isdigit()} for table in tables]

    def _configs(self, tokens: int) -> Iterator[Config]:
        model = self.model
        dtype, block_shape = ("fp8_w8a8", [BLOCK, BLOCK]) if self._is_fp8 else (None, None)
        yield get_default_config(
            tokens, model.experts, model.intermediate, model.hidden, model.top_k, dtype, block_shape
        )
        for table in self._tuned_tables:
            yield table[min(table, key=lambda tuned: abs(tuned - tokens))]
        # Most shapes have no table, so this is what vLLM's tuner tends to find for so many rows an expert.
        rows = tokens * model.top_k / model.experts
        if rows <= 8:
            typical = (16, 128, 128, 1, 4, 4)
        elif self._is_fp8:
            typical = (64, 128, 128, 1 if rows <= 48 else 16, 4, 4)
        else:
            typical = (64, 128, 64, 1, 4, 4) if rows <= 48 else (128, 256, 64, 16, 8, 4)
        yield dict(zip(SETTINGS, typical, strict=True))

    def _step(self, config: Config, x: torch.Tensor, logits: torch.Tensor) -> Step:
        model, gate_up, down, tile_rows = self.model, self.experts.gate_up, self.experts.down, config["BLOCK_SIZE_M"]
        multiply = partial(
            invoke_fused_moe_triton_kernel,
            config=config,
            compute_type=tl.bfloat16,
            use_fp8_w8a8=self._is_fp8,
            use_int8_w8a8=False,
            use_int8_w8a16=False,
            use_int4_w4a16=False,
            per_channel_quant=False,
            block_shape=[BLOCK, BLOCK] if self._is_fp8 else None,
        )

        def step() -> torch.Tensor:
            weights, ids = vllm_ops.choose(logits, model.top_k)
            rows, scales = vllm_ops.quantize(x) if self._is_fp8 else (x, None)
            if 4 * ids.numel() <= model.experts:  # vLLM then skips the sort, and gives each choice a tile.
                tiles = None, ids.flatten(), ids.new_full((1,), ids.numel() * tile_rows)
            else:
                tiles = vllm_ops.sort_into_tiles(ids, model.experts, tile_rows)
            both, results = x.new_empty(*ids.shape, 2 * model.intermediate), x.new_empty(*ids.shape, model.hidden)
            multiply(rows, gate_up.codes, both, scales, gate_up.scales, None, *tiles, False, model.top_k)
            both = both.flatten(0, 1)
            rows, scales = vllm_ops.quantized_swiglu(both) if self._is_fp8 else (vllm_ops.swiglu(both), None)
            multiply(rows, down.codes, results, scales, down.scales, weights, *tiles, True, 1)
            return vllm_ops.sum_choices(results)

        return step


PEER = Vllm
