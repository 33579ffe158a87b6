"""Replaces the MoE blocks of a Qwen3-MoE, OLMoE or Mixtral model with Shunt, and compares the logits.

python transformers_model.py MODEL_DIR
"""

import sys
from typing import Any

import shunt
import torch
from transformers import AutoModelForCausalLM

TOLERANCE = 0.02  # of a token's logits, relative to their norm: both sides round to BF16, at different points


def replace_block(block: Any, moe: shunt.Moe) -> None:
    """Makes a block of transformers 5 run `moe` on the weights that it already holds."""
    for parameter in block.parameters():
        if parameter.data_ptr() % 16 != 0:  # on the CPU, weights may still lie in the mapped file
            parameter.data = parameter.data.clone()
    gate, up = block.experts.gate_up_proj.chunk(2, dim=1)
    weights = shunt.MoeWeights(gate=gate, up=up, down=block.experts.down_proj, router=shunt.Router(block.gate.weight))
    block.forward = lambda hidden_states: moe(hidden_states, weights)


def route_in_float32(block: Any) -> None:
    """As Shunt does. Router logits in BF16 can tie where the real ones differ, and then another expert is chosen."""
    block.gate.float().register_forward_pre_hook(lambda _gate, inputs: inputs[0].float())


def main(folder: str) -> int:
    context = shunt.Context()
    device = "cuda" if context.info.backend == shunt.Backend.CUDA else "cpu"
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16).to(device)
    prompt = torch.randint(model.config.vocab_size, (2, 24), generator=torch.manual_seed(0)).to(device)
    blocks = [layer.mlp for layer in model.model.layers if hasattr(layer.mlp, "experts")]
    moe = shunt.Moe(context, shunt.Checkpoint(folder).describe(max_tokens=prompt.numel()))

    with torch.no_grad():
        for block in blocks:
            route_in_float32(block)
        expected = model(prompt).logits.float()
        for block in blocks:
            replace_block(block, moe)
        logits = model(prompt).logits.float()

    error = ((logits - expected).norm(dim=-1) / expected.norm(dim=-1)).max().item()
    print(f"{model.config.model_type} on {context.info.name}: the logits differ by at most {error:.4f}")
    return 0 if error < TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
