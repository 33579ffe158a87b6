"""Calls of the layer on PyTorch's tensors: quick when eager, an operator when traced, and never differentiable."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import torch

from . import _capi
from ._given import Given, Tensors, by_name
from ._launch import Launch
from ._views import CPU, View
from .checkpoint import Layer
from .errors import UnsupportedError
from .moe_weights import MoeWeights
from .streams import AnyStream

if TYPE_CHECKING:
    from .moe import Moe

NO_GRADIENT = "Shunt's layer has no backward pass; call it under torch.no_grad(), or on detached tensors"
_MAX_CHECKED_CALLS = 1024  # of a plan; each number of tokens is one
_WORKSPACE_ALIGNMENT = 256


def _slot(native: Any, label: str) -> tuple[Any, str]:
    """The struct and the field that hold the address of the weight with this label."""
    name, _, part = label.partition(".")
    if ":" in name:
        name, part = name.partition(":")[0], "data"
    return (getattr(native, name), part) if part else (native, name)


class _CheckedCall:
    """The structs of a call that passed its checks. Tensors of the same layouts need only their addresses put in.

    It holds no tensor, so it keeps no memory alive, and replacing a tensor's storage cannot make it stale.
    """

    def __init__(self, args: Any, structs: list[object], labels: list[str], input: Any, out: Any) -> None:
        self._args = args
        self._structs = structs
        self._weights = args.weights if labels else None
        self._slots = [(label, *_slot(self._weights, label)) for label in labels]
        self._output_shape = None if input.is_contiguous() and input.shape == out.shape else out.shape
        self._device = out.get_device()

    def run(self, plan: "Moe", weights: Any, given: Given) -> Any:
        handle, input, out, lent, load = plan._handle, given[0], given[1], given[2], given[3]
        native = self._weights if self._slots else plan._native_weights(weights)
        if out is None:  # empty_like takes half the time of new_empty.
            out = torch.empty_like(input) if self._output_shape is None else input.new_empty(self._output_shape)
        else:
            torch.autograd.graph.increment_version(out)
        if load is not None:
            torch.autograd.graph.increment_version(load)
        workspace, size = plan._own_workspace
        if lent is not None or not size:
            lent = _borrow_workspace(plan, input) if lent is None else lent
            workspace, size = lent.data_ptr(), lent.nbytes
        on_gpu = self._device >= 0
        stream = torch._C._cuda_getCurrentRawStream(self._device) if on_gpu else 0
        others = [0 if tensor is None else tensor.data_ptr() for tensor in given[3:]]
        with plan._turn:
            for label, struct, field in self._slots:
                setattr(struct, field, weights[label].data_ptr())
            _capi.execute_moe_at(
                handle, self._args, native, stream, workspace, size, input.data_ptr(), out.data_ptr(), *others
            )
            if not on_gpu:
                _capi.shunt_stream_synchronize(plan._context._handle, 0)
                _capi.shunt_plan_poll(handle)
        return out


def _layouts(tensors: Iterable[Any]) -> tuple[object, ...]:
    """All that the checks of a call depend on."""
    return tuple([t if t is None else (type(t), t.shape, t.stride(), t.dtype, t.device, t.is_neg()) for t in tensors])


def _borrow_workspace(plan: "Moe", input: Any) -> Any:
    """PyTorch's allocator orders it on the current stream, or gives it to the graph that is being captured."""
    size = plan.sizes.workspace_bytes
    if plan._context._device[0] != CPU:
        return input.new_empty(size, dtype=torch.uint8)
    memory = input.new_empty(size + _WORKSPACE_ALIGNMENT, dtype=torch.uint8)
    return memory[-memory.data_ptr() % _WORKSPACE_ALIGNMENT :]


def run(plan: "Moe", weights: Layer | MoeWeights | Tensors, given: Given) -> Any:
    """Runs the layer on the current stream. Weights that come as labelled tensors are not held after the call."""
    try:
        key = (_layouts(given), _layouts(weights.values()), *weights) if isinstance(weights, dict) else _layouts(given)
    except (AttributeError, RuntimeError):  # another library's tensor, or a sparse one
        key = None
    checked = plan._checked_calls.get(key)
    if checked is not None:
        return checked.run(plan, weights, given)

    tensors, labels = by_name(given), []
    if isinstance(weights, dict):
        labels, weights = list(weights), MoeWeights._from_labelled(weights)
    if not plan._own_workspace[1] and "workspace" not in tensors:
        tensors["workspace"] = _borrow_workspace(plan, tensors["input"])
    launch = Launch(plan.context, None, tensors["input"])
    args = plan._check_and_run(launch, weights, tensors, once=bool(labels))
    views: list[View] = [view for _, view in launch.used if view is not None]
    if key is not None and all(view.device == plan.context._device for view in views):  # A layout hides pinning.
        if len(plan._checked_calls) >= _MAX_CHECKED_CALLS:
            plan._checked_calls.clear()
        plan._checked_calls[key] = _CheckedCall(args, launch.keep, labels, tensors["input"], tensors["out"])
    return tensors["out"]


class _NoGradient(torch.autograd.Function):  # type: ignore[misc]
    """Marks a finished result as made from its sources, so that a backward pass reaches it and fails."""

    @staticmethod
    def forward(context: Any, out: Any, *_sources: Any) -> Any:
        context.mark_dirty(out)
        return out

    @staticmethod
    def backward(_context: Any, _gradient: Any) -> None:
        raise UnsupportedError(NO_GRADIENT)


def forbid_backward(out: Any, sources: Iterable[Any]) -> None:
    tracked = [t for t in sources if t is not None and getattr(t, "requires_grad", False)]
    if tracked and isinstance(out, torch.Tensor):
        # Autograd refuses a slice whose base has since been written, as by load_state_dict, so the base stands for it.
        _NoGradient.apply(out, *[tensor if tensor._base is None else tensor._base for tensor in tracked])


def is_traced() -> bool:
    """Whether something records PyTorch's operators, and would miss a direct call of the library."""
    return bool(torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack() or torch._C._is_tracing())


def call(plan: "Moe", weights: Layer | MoeWeights, given: Given, stream: AnyStream | None) -> Any:
    if not isinstance(weights, (MoeWeights, Layer)):
        raise TypeError(f"weights is a {type(weights).__name__}; it must be a Layer or MoeWeights")
    if is_traced():
        from .torch import _trace

        return _trace(plan, weights, by_name(given), stream)
    if stream is None:
        out = run(plan, weights, given)
    else:
        tensors = by_name(given)
        plan._check_and_run(Launch(plan.context, stream, given[0]), weights, tensors)
        out = tensors["out"]
    if torch.is_grad_enabled():
        forbid_backward(out, given + weights._tensors if isinstance(weights, MoeWeights) else given)
    return out
