"""Marlin's MoE kernel, as vLLM 0.26 calls it. It uses the same instructions as Shunt's portable path."""

import torch
from clock import Step
from workload import DEVICE, Matrices

from . import Peer, StepMaker, vllm_ops

# The ids of vLLM's scalar types float4_e2m1f and uint4b8.
TYPE_IDS = {"mxfp4": 562949953487106, "int4_g128": 1125899907892224, "int4_g32": 1125899907892224}
TILE_ROWS = (8, 16, 32, 48, 64)
LOCKS_PER_SM = 4


class _Product:
    """One of the two GEMMs, with its weights in Marlin's order."""

    def __init__(self, matrices: Matrices) -> None:
        assert matrices.scales is not None
        self._type_id = TYPE_IDS[matrices.format]
        self._n, self._k = matrices.codes.shape[1], 2 * matrices.codes.shape[2]
        no_permutation = torch.empty(0, device=DEVICE, dtype=torch.int32)
        words = matrices.codes.view(torch.int32).mT
        repack = torch.ops._C.gptq_marlin_repack
        self._codes = torch.stack([repack(w.contiguous(), no_permutation, self._k, self._n, 4, False) for w in words])

        # Each 64 scales of a group are an 8 x 8 matrix, transposed. MXFP4 then swaps the middle two of each four.
        order = torch.arange(self._n, device=DEVICE).view(-1, 8, 8).mT.reshape(-1, 4)
        if matrices.format == "mxfp4":
            order = order[:, [0, 2, 1, 3]]
        scales = matrices.scales[:, order.flatten()].mT.contiguous()
        self._scales = scales.view(torch.float8_e8m0fnu) if matrices.format == "mxfp4" else scales
        sms = torch.cuda.get_device_properties().multi_processor_count
        self._locks = torch.zeros(LOCKS_PER_SM * sms, device=DEVICE, dtype=torch.int32)

    def __call__(
        self, rows: torch.Tensor, tiles: tuple[torch.Tensor, ...], tile_rows: int, weights: torch.Tensor, is_last: bool
    ) -> torch.Tensor:
        """The first product reads each token for all its choices, and the last applies the routing weights."""
        output = rows.new_empty(weights.numel(), self._n)
        matrix = self._codes, None, self._scales, None, None, None, None, None  # no bias, zero points or permutation
        choices = *tiles, weights, tile_rows, 1 if is_last else weights.shape[1], is_last
        shape = self._type_id, len(rows), self._n, self._k
        settings = True, False, True, False, -1, -1, -1  # whole K, F32 sums without atomics, its own choice of tiles
        return torch.ops._moe_C.moe_wna16_marlin_gemm(rows, output, *matrix, self._locks, *choices, *shape, *settings)


class Marlin(Peer):
    formats = tuple(TYPE_IDS)

    def four_bit_multiples(self) -> tuple[int, int]:
        return 256 if self.experts.format == "mxfp4" else 128, 128

    def prepare(self) -> None:
        self._gate_up, self._down = _Product(self.experts.gate_up), _Product(self.experts.down)

    def variants(self, tokens: int) -> list[StepMaker]:
        return [self._step]

    def _step(self, x: torch.Tensor, logits: torch.Tensor) -> Step:
        model = self.model
        mean_rows = len(x) * model.top_k / model.experts
        tile_rows = min((rows for rows in TILE_ROWS if mean_rows < 0.9 * rows), default=TILE_ROWS[-1])  # as vLLM does

        def step() -> torch.Tensor:
            weights, ids = vllm_ops.choose(logits, model.top_k)
            tiles = vllm_ops.sort_into_tiles(ids, model.experts, tile_rows)
            both = self._gate_up(x, tiles, tile_rows, weights, is_last=False)
            results = self._down(vllm_ops.swiglu(both), tiles, tile_rows, weights, is_last=True)
            return vllm_ops.sum_choices(results.unflatten(0, ids.shape))

        return step


PEER = Marlin
