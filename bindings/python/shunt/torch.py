"""Importing this registers the layer as torch.ops.shunt.moe, which is what a traced call of a Moe becomes."""

import dataclasses
import os
from functools import cache
from typing import Any

import torch

from ._given import OPTIONAL_INPUTS, Tensors, from_inputs
from ._native import named
from ._plan_names import parse_name
from ._slices import require_current
from ._torch_calls import NO_GRADIENT, run
from .checkpoint import Layer
from .context import Context
from .descs import MoeDesc
from .enums import Backend, DType
from .errors import InvalidArgumentError, UnsupportedError, require
from .moe import Moe
from .moe_weights import MoeWeights
from .streams import AnyStream

__all__ = ["operands"]

_ARGUMENTS = ", ".join(
    ["Tensor input, Tensor[] weights, str labels, str plan", *(f"Tensor? {name}=None" for name in OPTIONAL_INPUTS)]
)
_DTYPES = {torch.bfloat16: DType.BF16, torch.float16: DType.F16, torch.float32: DType.F32}
_LARGEST_STEP = 4096  # tokens between the sizes of two plans


def operands(plan: Moe, weights: Layer | MoeWeights) -> tuple[list[torch.Tensor], str, str]:
    """The operator's `weights`, `labels` and `plan`. Weights that are not all PyTorch's go by name, in `labels`."""
    if isinstance(weights, Layer) or weights._name:
        return [], weights._name, plan._name
    labelled = weights._labelled()
    exporting = torch.compiler.is_exporting() and not torch.compiler.is_dynamo_compiling()  # which cannot read offsets
    tensors = [_sliced_anew(tensor) if exporting else tensor for tensor in labelled.values()]
    return tensors, " ".join(labelled), plan._name


def _sliced_anew(tensor: torch.Tensor) -> Any:
    """An exported program must hold the whole tensor, because PyTorch saves a strided slice on a GPU wrongly."""
    base = tensor._base
    if base is None or base.dtype != tensor.dtype:
        return tensor
    return base.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _trace(plan: Moe, weights: Layer | MoeWeights, tensors: Tensors, stream: AnyStream | None) -> Any:
    """The operators are functional, so what a call writes is copied into place."""
    require(stream is None and "workspace" not in tensors, "stream and workspace cannot be given in traced code")
    arguments = (tensors["input"], *operands(plan, weights), *[tensors.get(name) for name in OPTIONAL_INPUTS])
    if "expert_load" in tensors:
        result, load = torch.ops.shunt.moe_with_load(*arguments)
        tensors["expert_load"].add_(load)
    else:
        result = torch.ops.shunt.moe(*arguments)
    out = tensors.get("out")
    if out is None:
        return result
    require(out.dtype == result.dtype and out.shape[-1] == result.shape[-1], "out must have the input's type and width")
    return out.copy_(result.view(out.shape))


@cache
def _context_on(device: torch.device) -> Context:
    if device.type == "cpu":
        return Context(Backend.CPU, cpu_threads=torch.get_num_threads())
    require(device.type == "cuda", f"input is on {device}; it must be on a CUDA device or the CPU")
    return Context(Backend.CUDA, device=device.index)


@cache  # for good, because a captured graph may use the plan
def _make_plan(name: str, device: torch.device, dtype: torch.dtype, max_tokens: int, top_k: int) -> Moe:
    parsed = parse_name(name)
    require(parsed.num_ranks == 1, f"the Moe of rank {parsed.rank} that was traced does not exist in this process")
    require(dtype in _DTYPES, f"input is {dtype}; it must be bfloat16, float16 or float32")
    fields = {"max_tokens": max_tokens, "top_k": top_k, "dtype": _DTYPES[dtype]} | parsed.fields
    for field in dataclasses.fields(MoeDesc):
        require(field.name in fields or field.default is not dataclasses.MISSING, f"plan lacks {field.name}")
    return Moe(_context_on(device), MoeDesc(**fields), own_workspace=False)


os.register_at_fork(after_in_child=_context_on.cache_clear)
os.register_at_fork(after_in_child=_make_plan.cache_clear)


def _plan_for(name: str, input: torch.Tensor, ids: torch.Tensor | None) -> Moe:
    """The Moe of this name, or else one made from the name, with what that leaves out taken from the tensors."""
    plan: Moe | None = named.get(name)
    if plan is None:
        tokens = input.shape[:-1].numel()
        size = 1 << (tokens - 1).bit_length() if tokens < _LARGEST_STEP else -(-tokens // _LARGEST_STEP) * _LARGEST_STEP
        plan = _make_plan(name, input.device, input.dtype, size, 0 if ids is None else ids.shape[-1])
        plan.poll()  # Nobody else can, so a bad id in an earlier call is raised here.
    return plan


def _weights_for(weights: list[torch.Tensor], labels: str) -> Layer | MoeWeights | Tensors:
    if labels.startswith("@"):
        held: Layer | MoeWeights | None = named.get(labels)
        if held is None:
            raise InvalidArgumentError(
                "the weights that were traced are not PyTorch's, and do not exist in this process"
            )
        return held
    labelled = dict(zip(labels.split(), weights, strict=False))
    require(len(labelled) == len(weights) == len(labels.split()), "labels must name each of the weights once")
    for label, tensor in labelled.items():
        require_current(label, tensor)
    return labelled


def _moe(
    input: torch.Tensor, weights: list[torch.Tensor], labels: str, plan: str, *optional: Any, load: Any = None
) -> Any:
    moe = _plan_for(plan, input, optional[0] if optional else None)
    return run(moe, _weights_for(weights, labels), from_inputs(input, *optional, expert_load=load))


def _moe_with_load(input: torch.Tensor, weights: list[torch.Tensor], labels: str, plan: str, *optional: Any) -> Any:
    load = _new_load(input, plan)
    return _moe(input, weights, labels, plan, *optional, load=load), load


def _new_load(input: torch.Tensor, plan: str) -> Any:
    return input.new_zeros(parse_name(plan).fields.get("num_experts", 0), dtype=torch.int64)


def _fake_moe(input: torch.Tensor, _weights: list[torch.Tensor], _labels: str, plan: str, *_optional: Any) -> Any:
    return input.new_empty(parse_name(plan).output_shape(input.shape))


def _fake_moe_with_load(input: torch.Tensor, weights: list[torch.Tensor], labels: str, plan: str, *_: Any) -> Any:
    return _fake_moe(input, weights, labels, plan), _new_load(input, plan)


def _no_gradient(_gradient: torch.Tensor) -> Any:
    raise UnsupportedError(NO_GRADIENT)


def _remember_inputs(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    def layout(value: Any) -> Any:
        if isinstance(value, list):
            return [layout(each) for each in value]
        return (value.shape, value.dtype) if isinstance(value, torch.Tensor) and value.requires_grad else None

    ctx.layouts = layout(list(inputs))


def _backward(ctx: Any, gradient: torch.Tensor, *_: Any) -> tuple[Any, ...]:
    """torch.compile traces this with the forward pass, so it must fail only when it runs, as `no_gradient` does."""
    failure = torch.ops.shunt.no_gradient(gradient)

    def result(layout: Any) -> Any:
        if isinstance(layout, list):
            return [result(each) for each in layout]
        return layout and failure.to(layout[1]).expand(layout[0])

    return tuple(result(ctx.layouts[: len(ctx.needs_input_grad)]))


_library = torch.library.Library("shunt", "DEF")
for _name, _schema, _real, _fake in (
    ("moe", f"({_ARGUMENTS}) -> Tensor", _moe, _fake_moe),
    ("moe_with_load", f"({_ARGUMENTS}) -> (Tensor, Tensor)", _moe_with_load, _fake_moe_with_load),
    ("no_gradient", "(Tensor gradient) -> Tensor", _no_gradient, lambda gradient: gradient.new_empty(())),
):
    _library.define(_name + _schema, tags=(torch.Tag.pt2_compliant_tag,))
    _library.impl(_name, _real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"shunt::{_name}", _fake, lib=_library)
for _operator in (torch.ops.shunt.moe.default, torch.ops.shunt.moe_with_load.default):
    torch.library.register_autograd(_operator, _backward, setup_context=_remember_inputs, lib=_library)
    torch.fx.node.has_side_effect(_operator)  # Peers wait for a call even if this rank drops its result.
