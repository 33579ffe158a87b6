"""Shunt's layer and grouped GEMM as steps to time."""

import ctypes
from typing import Any

import torch
from capi import Library
from clock import Step
from workload import Matrices, Model


def weights_struct(shunt: Library, matrices: Matrices, experts: slice = slice(None), rows: slice = slice(None)) -> Any:
    codes = matrices.codes[experts, rows]
    per_byte = 2 if matrices.format == "mxfp4" else 1
    fields = {"data": codes, "row_stride": codes.stride(1) * per_byte, "expert_stride": codes.stride(0) * per_byte}
    if matrices.scales is not None:
        rows_per_scale = matrices.codes.shape[1] // matrices.scales.shape[1]
        scales = matrices.scales[experts, (rows.start or 0) // rows_per_scale :]
        fields |= {"scales": scales, "scale_row_stride": scales.stride(1), "scale_expert_stride": scales.stride(0)}
    return shunt.struct("weights", format=shunt[f"format_{matrices.format}"], **fields)


class Plan:
    """A plan and its workspace."""

    def __init__(self, shunt: Library, operation: str, *arguments: Any) -> None:
        self._shunt = shunt
        self._operation = operation
        self.handle = shunt.create(f"{operation}_plan", *arguments)
        sizes = shunt.struct("sizes")
        shunt.call("plan_get_sizes", self.handle, sizes)
        self.workspace = torch.empty(sizes.workspace_bytes, device="cuda", dtype=torch.uint8)

    def __del__(self) -> None:
        self._shunt.destroy("plan", self.handle)

    def step(self, result: torch.Tensor, /, **fields: Any) -> Step:
        args = self._shunt.struct(f"{self._operation}_args", **fields)

        def execute() -> torch.Tensor:
            stream = torch.cuda.current_stream().cuda_stream
            self._shunt.call(
                f"{self._operation}_execute", self.handle, args, self.workspace, len(self.workspace), stream
            )
            return result

        return execute

    def poll(self) -> None:
        self._shunt.call("plan_poll", self.handle)


class Layer:
    """One MoE layer on `ranks` ranks, which share the GPU. Its steps go from tokens and logits to the output."""

    def __init__(
        self,
        shunt: Library,
        model: Model,
        gate_up: Matrices,
        down: Matrices,
        max_tokens: int,
        ranks: int = 1,
        **options: Any,
    ) -> None:
        sms = torch.cuda.get_device_properties().multi_processor_count
        desc = shunt.struct(
            "moe_desc",
            max_tokens=max_tokens,
            hidden=model.hidden,
            intermediate=model.intermediate,
            num_experts=model.experts,
            top_k=model.top_k,
            format=shunt[f"format_{down.format}"],
            **options,
        )
        self.plans: list[Plan] = []
        self._weights = []
        meshes = []
        for rank in range(ranks):
            context_desc = shunt.struct("context_desc", backend=shunt["backend_cuda"], sm_budget=sms // ranks)
            context = shunt.create("context_create", context_desc)
            mesh_desc = shunt.struct("mesh_desc", rank=rank, num_ranks=ranks, timeout_ms=5000)
            meshes.append(shunt.create("mesh_create", context, mesh_desc))
            self.plans.append(Plan(shunt, "moe", context, meshes[-1], desc))
            shunt.destroy("context", context)
            own = slice(rank * model.experts // ranks, (rank + 1) * model.experts // ranks)
            gate = weights_struct(shunt, gate_up, own, slice(0, model.intermediate))
            up = weights_struct(shunt, gate_up, own, slice(model.intermediate, None))
            self._weights.append(shunt.struct("moe_weights", gate=gate, up=up, down=weights_struct(shunt, down, own)))
        shunt.call("mesh_connect_local", (ctypes.c_void_p * ranks)(*meshes), ranks)
        for mesh in meshes:
            shunt.destroy("mesh", mesh)
        self._f32 = shunt["dtype_f32"]

    def step(self, x: torch.Tensor, logits: torch.Tensor, y: torch.Tensor, rank: int = 0) -> Step:
        """Each rank takes an equal share of the tokens."""
        x, logits, y = (tensor.tensor_split(len(self.plans))[rank] for tensor in (x, logits, y))
        return self.plans[rank].step(
            y, num_tokens=len(x), input=x, output=y, weights=self._weights[rank], logits=logits, logits_dtype=self._f32
        )


def gemm_step(shunt: Library, a: torch.Tensor, a_scales: torch.Tensor, b: Matrices, **options: Any) -> Step:
    """A ragged FP8 GEMM whose groups have equal shares of A's rows."""
    groups, n, k = b.codes.shape
    context = shunt.create("context_create", shunt.struct("context_desc", backend=shunt["backend_cuda"]))
    desc = shunt.struct(
        "gemm_desc", max_rows=len(a), n=n, k=k, num_groups=groups, format=shunt["format_fp8"], **options
    )
    plan = Plan(shunt, "gemm", context, desc)
    shunt.destroy("context", context)
    c = torch.empty(len(a), n, device="cuda", dtype=torch.bfloat16)
    offsets = torch.arange(groups + 1, device="cuda", dtype=torch.int32) * (len(a) // groups)
    rows = shunt.struct(
        "rows", data=a, scales=a_scales, scale_row_stride=a_scales.stride(0), scale_block_stride=a_scales.stride(1)
    )
    return plan.step(c, a=rows, b=weights_struct(shunt, b), c=c, offsets=offsets)
