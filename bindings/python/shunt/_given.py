"""The tensors of one call of the layer. They travel as a tuple, because making a dictionary takes a microsecond."""

from typing import Any

OPTIONAL_INPUTS = ("ids", "route_weights", "logits", "token_ids", "router_input", "shared_input", "expert_map")
_NAMES = ("input", "out", "workspace", "expert_load", *OPTIONAL_INPUTS)

Given = tuple[Any, ...]  # a tensor or None for each of the names
Tensors = dict[str, Any]  # by these names, or by the labels of MoeWeights


def by_name(given: Given) -> Tensors:
    return {name: tensor for name, tensor in zip(_NAMES, given, strict=True) if tensor is not None}


def from_inputs(input: Any, *optional: Any, expert_load: Any = None) -> Given:
    """Takes the first few of the OPTIONAL_INPUTS."""
    return (input, None, None, expert_load, *optional, *(None,) * (len(OPTIONAL_INPUTS) - len(optional)))
