#!/usr/bin/env python3
"""Times a Qwen3-30B-A3B-shaped model with random weights under each of transformers' implementations of its experts.

Needs PyTorch, transformers, the package and 70 GB of GPU memory. "compiled" is torch.compile of each layer or block,
with the whole step in one CUDA graph. transformers' "eager" loop cannot be compiled whole, and "batched_mm" copies an
expert for each choice, which at 2,048 tokens would take 155 GB.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any

import shunt.transformers  # noqa: F401
import torch
import transformers
from transformers.cache_utils import StaticLayer

IMPLEMENTATIONS = ["grouped_mm", "batched_mm", "eager", "shunt"]
MODES = ["eager", "compiled"]
PARTS = ["block", "model"]
CONTEXT = 512  # tokens in the cache of each sequence that is decoded
LARGEST_DECODING_BATCH = 256  # More tokens than this are one prompt.
TOLERANCE = 0.02  # of a token's result, relative to its norm: implementations round to BF16 at different points
SECONDS = 0.25  # of each measurement, which has at least one step

Step = Callable[[], Any]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--implementations", nargs="+", choices=IMPLEMENTATIONS, default=IMPLEMENTATIONS)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=MODES)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--tokens", nargs="+", type=int, default=[1, 16, 2048])
    parser.add_argument("--layers", type=int, default=48)
    return parser.parse_args()


def make_model(layers: int) -> Any:
    config = transformers.Qwen3MoeConfig(
        hidden_size=2048,
        moe_intermediate_size=768,
        num_experts=128,
        num_experts_per_tok=8,
        norm_topk_prob=True,
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=4,
        head_dim=128,
        vocab_size=151936,
    )
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for layer in model.model.layers:
        layer.self_attn.layer_idx = 0  # Each has a cache of its own, so that one compilation serves them all.
    return model.eval()


def run_module(module: Any, *arguments: Any, **options: Any) -> Any:
    return module(*arguments, **options)


def blocks_step(model: Any, tokens: int, run: Callable[..., Any]) -> Step:
    """Every layer's MoE block, router included, so that no block finds its weights in the L2 cache."""
    x = torch.randn(1, tokens, model.config.hidden_size, generator=torch.manual_seed(0)).to("cuda", torch.bfloat16)
    return lambda: [run(layer.mlp, x) for layer in model.model.layers][0]  # noqa: RUF015


def model_step(model: Any, tokens: int, run: Callable[..., Any]) -> Step:
    """From token ids to the next token's logits, with a static cache, as the model's own forward pass does it."""
    batch, length, start = (tokens, 1, CONTEXT) if tokens <= LARGEST_DECODING_BATCH else (1, tokens, 0)
    config, body = model.config, model.model
    ids = torch.randint(config.vocab_size, (batch, length), generator=torch.manual_seed(0)).cuda()
    positions = torch.arange(start, start + length, device="cuda")[None]
    mask = (torch.arange(start + length, device="cuda") <= positions.mT)[None, None] if start else None
    caches = [transformers.Cache(layers=[StaticLayer(start + length)]) for _ in body.layers]
    for cache in caches:
        cache.early_initialization(batch, config.num_key_value_heads, config.head_dim, torch.bfloat16, ids.device)
    lengths = [cache.layers[0].cumulative_length for cache in caches]
    starts = [torch.full_like(each, start) for each in lengths]

    def step() -> Any:
        torch._foreach_copy_(lengths, starts)  # so that every step is the same one
        x = body.embed_tokens(ids)
        angles = body.rotary_emb(x, positions)
        for layer, cache in zip(body.layers, caches, strict=True):
            x = run(layer, x, attention_mask=mask, position_embeddings=angles, past_key_values=cache)
        return model.lm_head(body.norm(x[:, -1]))

    return step


def captured(step: Step) -> Step:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return lambda: (graph.replay(), step)  # The graph uses memory that the step owns.


def seconds(step: Step) -> float:
    """The median time until a step's results are there."""
    samples: list[float] = []
    torch.cuda.synchronize()
    while sum(samples) < SECONDS:
        start = time.perf_counter()
        step()
        torch.cuda.synchronize()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def can_run(implementation: str, mode: str, tokens: int) -> bool:
    if implementation == "batched_mm":
        return tokens <= LARGEST_DECODING_BATCH
    return implementation != "eager" or mode == "eager"


def require_same(result: Any, reference: Any) -> None:
    distance = float(((result - reference).float().norm(dim=-1) / reference.float().norm(dim=-1)).max())
    if not distance < TOLERANCE:
        raise SystemExit(f"the implementations' results differ by {distance:.3f}")


def main() -> None:
    arguments = parse_arguments()
    torch.set_grad_enabled(False)
    torch._dynamo.config.recompile_limit = 64
    model = make_model(arguments.layers)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, transformers {transformers.__version__}")
    runs = {"eager": run_module, "compiled": torch.compile(run_module, fullgraph=True, dynamic=False)}
    for part, mode, tokens in itertools.product(arguments.parts, arguments.modes, arguments.tokens):
        make_step = blocks_step if part == "block" else model_step
        unit, scale = ("us", 1e6 / arguments.layers) if part == "block" else ("ms", 1e3)
        step, results, times = make_step(model, tokens, runs[mode]), [], []
        for name in [name for name in arguments.implementations if can_run(name, mode, tokens)]:
            model.set_experts_implementation(name)
            results.append(step())
            if part == "block":  # In a whole model, one rounding changes a later layer's choice of experts.
                require_same(results[-1], results[0])
            times.append(f"{name} {scale * seconds(captured(step) if mode == 'compiled' else step):.2f}")
        print(f"{part}, {mode}, {tokens} tokens, {unit}: {', '.join(times)}", flush=True)


if __name__ == "__main__":
    main()
