"""Importing this makes "shunt" an `experts_implementation` of transformers 5. The model keeps its own router."""

import ctypes
from typing import Any

import torch
from transformers.integrations.finegrained_fp8 import ALL_FP8_EXPERTS_FUNCTIONS
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

from ._gating import identify
from ._given import Tensors, from_inputs
from ._plan_names import fields_text
from ._torch_calls import forbid_backward, is_traced, run
from .enums import Format
from .errors import InvalidArgumentError, UnsupportedError
from .formats import format_info
from .torch import _plan_for

__all__ = ["experts_forward"]

_ROW_ALIGNMENT = 16


def _refusal(experts: Any, reason: object) -> UnsupportedError:
    return UnsupportedError(f"Shunt cannot compute {type(experts).__name__}: {reason}")


def _first_name(experts: Any) -> str:
    return "gate_up_proj" if experts.has_gate else "up_proj"


def _format_of(experts: Any) -> Format:
    codes, block = experts.down_proj.dtype, tuple(getattr(experts, "block_size", None) or ())
    if codes == torch.bfloat16:
        return Format.BF16
    if not hasattr(experts, "down_proj_scale_inv"):
        raise _refusal(experts, f"its weights are {codes}; load the model with dtype=torch.bfloat16")
    if experts.activation_scheme != "dynamic":
        raise _refusal(experts, f"its activation_scheme is {experts.activation_scheme!r}")
    scales = experts.down_proj_scale_inv.dtype
    if codes == torch.float8_e4m3fn and block == (128, 128):
        return Format.FP8
    if scales in (torch.float8_e8m0fnu, torch.uint8) and (codes == torch.int8 or block == (1, 32)):
        return Format.MXFP4 if codes == torch.int8 else Format.MXFP8
    raise _refusal(experts, f"its weights are {codes}, with {scales} scales and a weight_block_size of {block or None}")


def _activation_of(experts: Any, width: int) -> dict[str, Any]:
    def gating(gate: torch.Tensor, up: torch.Tensor) -> Any:
        if not experts.has_gate:
            return experts.act_fn(up.clone())
        return experts._apply_gate(torch.stack((gate, up), 1 if experts.is_concatenated else 2).flatten(1))

    # The function must see real values, even while torch.export traces the model with fake ones.
    with torch.utils._python_dispatch._disable_current_modes(), torch._C.DisableTorchFunction(), torch.no_grad():
        try:
            fields = identify(gating, width, experts.has_gate)
        except RuntimeError as error:
            raise _refusal(experts, f"its activation could not be tried on the CPU: {error}") from error
    if fields is None:
        name = type(getattr(experts, "act_fn", None)).__name__ if hasattr(experts, "act_fn") else "_apply_gate"
        raise _refusal(experts, f"its activation, {name}{'' if experts.has_gate else ' with no gate'}, is not Shunt's")
    return fields


def _describe(experts: Any) -> tuple[str, str]:
    """The name of the block's plan, and that of its format."""
    for name, parameter in experts.named_parameters():
        if hasattr(parameter, "__tensor_flatten__"):
            raise _refusal(experts, f"{name} is a {type(parameter).__name__}, and not a plain tensor")
    format = _format_of(experts)
    info = format_info(format)
    count, hidden, width = (experts.down_proj.mT if experts.is_transposed else experts.down_proj).shape
    width *= info.codes_per_element
    if hidden % info.width_multiple or width % info.width_multiple:
        raise _refusal(experts, f"its widths are {hidden} and {width}; they must be multiples of {info.width_multiple}")
    if experts.has_gate and width % max(info.weight_block_rows, 1):
        raise _refusal(experts, f"its width is {width}, so that a block of scales spans both gate and up")
    sizes = {"num_experts": count, "hidden": hidden, "intermediate": width}
    return fields_text(**sizes, **_activation_of(experts, width), format=format, absent_id=count), format.name


def _lay_out(experts: Any) -> None:
    """Gives each matrix contiguous, aligned rows, in place of its old memory. Its shape and values stay the same."""
    for name in (_first_name(experts), "down_proj"):
        parameter = getattr(experts, name)
        if parameter.stride(1 if experts.is_transposed else 2) != 1 or parameter.data_ptr() % _ROW_ALIGNMENT:
            with torch.inference_mode(parameter.is_inference()):
                rows = (parameter.data.mT if experts.is_transposed else parameter.data).clone(
                    memory_format=torch.contiguous_format
                )
                parameter.data = rows.mT if experts.is_transposed else rows


@torch.compiler.assume_constant_result  # type: ignore[misc]
def _prepare_while_compiling(address: int) -> tuple[str, str]:
    """torch.compile runs this for real. It can pass on a module's id, but not the module, which it keeps alive."""
    experts = ctypes.cast(address, ctypes.py_object).value
    names = _describe(experts)
    _lay_out(experts)
    return names


def _labelled(experts: Any, format: str) -> Tensors:
    """Views of the block's parameters. They are made for each call, and so follow whatever replaces those."""
    labelled = {}

    def add(parameter: str, names: tuple[str, ...]) -> None:
        def split(tensor: torch.Tensor) -> Any:
            if len(names) == 1:
                return (tensor,)
            return tensor.chunk(2, 1) if experts.is_concatenated else (tensor[:, ::2], tensor[:, 1::2])

        data = getattr(experts, parameter)
        data = data.mT.contiguous() if experts.is_transposed else data  # which copies nothing after _lay_out
        parts = {f":{format}": split(data.view(torch.uint8) if format == "MXFP4" else data)}
        if format != "BF16":
            scales = getattr(experts, f"{parameter}_scale_inv")
            parts[".scales"] = split(scales.float() if format == "FP8" else scales)
        if experts.has_bias:
            biases = split(getattr(experts, f"{parameter}_bias"))
            parts[".bias"] = [bias if bias.stride(1) == 1 else bias.contiguous() for bias in biases]
        for suffix, tensors in parts.items():
            for index, name in enumerate(names):
                labelled[name + suffix] = tensors[index]

    add(_first_name(experts), ("gate", "up") if experts.has_gate else ("up",))
    add("down_proj", ("down",))
    return labelled


def _weighted_sum(experts: Any, input: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor) -> Any:
    traced = is_traced()
    names = getattr(experts, "_shunt_names", None)
    if names is None and torch.compiler.is_dynamo_compiling():
        names = _prepare_while_compiling(id(experts))
    elif names is None and traced:
        names = _describe(experts)
    elif names is None:
        names = experts._shunt_names = _describe(experts)
    plan, format = names
    if not traced:
        _lay_out(experts)

    labelled = _labelled(experts, format)
    input, ids, weights = (t if t.stride(-1) == 1 and t.stride(0) else t.contiguous() for t in (input, ids, weights))
    if traced:
        return torch.ops.shunt.moe(input, list(labelled.values()), " ".join(labelled), plan, ids, weights)
    try:
        out = run(_plan_for(plan, input, ids), labelled, from_inputs(input, ids, weights))
    except InvalidArgumentError as error:
        raise _refusal(experts, error) from error
    if torch.is_grad_enabled():
        forbid_backward(out, [input, weights, *labelled.values()])
    return out


def experts_forward(
    self: Any, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
) -> Any:
    """The forward pass of a block of experts, which is `self`. An id equal to their number is another rank's."""
    if not getattr(self, "has_post_expert_norm", False):
        return _weighted_sum(self, hidden_states, top_k_index, top_k_weights)
    # The model's norm comes between an expert and the sum, so each choice runs as a token of its own.
    ids, count = top_k_index.reshape(-1, 1), len(self.down_proj)
    choices = hidden_states.repeat_interleave(top_k_index.shape[-1], 0)
    rows = _weighted_sum(self, choices, ids, torch.ones_like(ids, dtype=torch.float32))
    rows = self._apply_post_expert_norm(rows, ids[:, 0].clamp(max=count - 1)).unflatten(0, top_k_index.shape)
    shares = top_k_weights.float().masked_fill(top_k_index == count, 0)
    return (rows * shares[..., None]).sum(1).to(hidden_states.dtype)


ALL_EXPERTS_FUNCTIONS.register("shunt", experts_forward)
ALL_FP8_EXPERTS_FUNCTIONS.register("shunt", experts_forward)
