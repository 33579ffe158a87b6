"""Runs a transformers model with Shunt for its experts, and compares the logits with those of transformers' own.

python transformers_model.py MODEL
"""

import sys

import shunt.transformers
import torch
from transformers import AutoModelForCausalLM

TOLERANCE = 0.05  # of a token's logits, relative to their norm: both sides round to BF16, at different points


def main(name: str) -> int:
    device = "cuda" if shunt.Context().info.backend == shunt.Backend.CUDA else "cpu"
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16, experts_implementation="shunt").to(device)
    prompt = torch.randint(model.config.vocab_size, (2, 24), generator=torch.manual_seed(0)).to(device)
    with torch.no_grad():
        logits = model(prompt).logits.float()
        model.set_experts_implementation("eager")
        expected = model(prompt).logits.float()

    # In a deep model a rounding can change a later layer's choice of experts, and so a few tokens differ by more.
    error = ((logits - expected).norm(dim=-1) / expected.norm(dim=-1)).median().item()
    print(f"{model.config.model_type} on {device}: the median token's logits differ by {error:.4f}")
    return 0 if error < TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
