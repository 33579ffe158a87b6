"""Shunt's layer and grouped GEMM as steps to time."""

from functools import partial
from typing import Any

import shunt
import torch
from clock import Step
from workload import DEVICE, Block, Experts, Matrices, Model

DTYPES = {torch.bfloat16: shunt.DType.BF16, torch.float16: shunt.DType.F16}


def _weights(matrices: Matrices, experts: slice = slice(None), half: int | None = None) -> shunt.Weights:
    def view(tensor: torch.Tensor) -> torch.Tensor:
        return tensor[experts] if half is None else tensor[experts].chunk(2, 1)[half]

    format = shunt.Format[matrices.format.upper()]
    if matrices.scales is None:
        return shunt.Weights(view(matrices.codes), format)
    return shunt.Weights(view(matrices.codes.view(torch.uint8)), format, view(matrices.scales))


def in_form(experts: Experts, form: str) -> Experts:
    """The same numbers, "stored", "packed" or "w4a8". The codes are a copy if the form is another one."""
    stored = shunt.Format[experts.format.upper()]
    format: shunt.Format = getattr(shunt.format_info(stored), form)
    if format == stored:
        return experts
    context = shunt.Context(shunt.Backend.CUDA)

    def packed(matrices: Matrices) -> Matrices:
        codes = torch.empty_like(matrices.codes)
        shunt.pack_weights(context, _weights(matrices), format, out=codes)
        return Matrices(format.name.lower(), codes, matrices.scales)

    return Experts(packed(experts.gate_up), packed(experts.down))


def _projections(experts: Experts, own: slice = slice(None)) -> dict[str, shunt.Weights]:
    gate, up = (_weights(experts.gate_up, own, half) for half in (0, 1))
    return {"gate": gate, "up": up, "down": _weights(experts.down, own)}


def _moe_weights(block: Block, own: slice) -> shunt.MoeWeights:
    parts: dict[str, Any] = _projections(block.routed, own)
    if block.shared:
        parts |= {f"shared_{name}": weights for name, weights in _projections(block.shared).items()}
    return shunt.MoeWeights(**parts, router=None if block.router is None else shunt.Router(block.router))


def layer_steps(
    model: Model,
    x: torch.Tensor,
    blocks: list[Block],
    ranks: int = 1,
    capacity: int = 0,
    code_path: shunt.CodePath = shunt.CodePath.AUTO,
    **settings: Any,
) -> list[list[Step]]:
    """For each rank, a step for each block. The ranks divide the GPU's SMs, the experts and the tokens."""
    desc = shunt.MoeDesc(
        max_tokens=max(-(-len(x) // ranks), capacity),
        hidden=model.hidden,
        intermediate=model.intermediate,
        shared_intermediate=model.shared,
        num_experts=model.experts,
        top_k=model.top_k,
        dtype=DTYPES[x.dtype],
        format=shunt.Format[blocks[0].routed.format.upper()],
        scoring=shunt.Scoring.SIGMOID if model.sigmoid else shunt.Scoring.SOFTMAX,
        renormalize=True,
        num_groups=model.groups if model.groups > 1 else 0,
        top_groups=model.top_groups if model.groups > 1 else 0,
        **settings,
    )
    sms = torch.cuda.get_device_properties().multi_processor_count
    lanes: list[list[Step]] = []
    meshes = []
    first_expert = 0
    for rank, tokens in enumerate(x.tensor_split(ranks)):
        context = shunt.Context(shunt.Backend.CUDA, sm_budget=sms // ranks, code_path=code_path)
        if ranks > 1:
            meshes.append(shunt.Mesh(context, shunt.MeshDesc(rank=rank, num_ranks=ranks, timeout_ms=5000)))
        moe = shunt.Moe(context, desc, meshes[-1] if meshes else None)
        own = slice(first_expert, first_expert := first_expert + moe.local_slots)
        lanes.append([])
        for block in blocks:
            logits = None if block.logits is None else block.logits.tensor_split(ranks)[rank]
            lanes[-1].append(partial(moe, tokens, _moe_weights(block, own), logits=logits))
    if meshes:
        shunt.connect_local(meshes)
    return lanes


def gemm_step(a: Matrices, b: Matrices) -> Step:
    """A ragged FP8 GEMM. A's codes are [groups, rows, K], and its scales [groups * rows, blocks]."""
    (groups, rows, k), n = a.codes.shape, b.codes.shape[1]
    desc = shunt.GemmDesc(max_rows=groups * rows, n=n, k=k, num_groups=groups, format=shunt.Format.FP8)
    gemm = shunt.Gemm(shunt.Context(shunt.Backend.CUDA), desc)
    operands = shunt.Rows(a.codes.view(torch.uint8).flatten(0, 1), a.scales), _weights(b)
    offsets = rows * torch.arange(groups + 1, device=DEVICE, dtype=torch.int32)
    c = torch.empty(groups * rows, n, device=DEVICE, dtype=torch.bfloat16)

    def step() -> torch.Tensor:
        gemm(*operands, c, offsets=offsets)
        return c

    return step
