#!/usr/bin/env python3
"""Times what an eager call from PyTorch adds to shunt_moe_execute, on one token of a Qwen3-30B-shaped layer.

Needs PyTorch and the package, and runs in inference mode.
"queue" is the host's time in a call, and "finish" lasts until the result is there.
"""

import dataclasses
import statistics
import time
from collections.abc import Callable
from typing import Any

import shunt
import torch
from shunt import _capi
from shunt._launch import Launch
from shunt.torch import operands

HIDDEN, WIDTH, EXPERTS, TOP_K = 2048, 768, 128, 8
DESC = shunt.MoeDesc(max_tokens=64, hidden=HIDDEN, intermediate=WIDTH, num_experts=EXPERTS, top_k=TOP_K)
ROUNDS = 40
CALLS = 50  # in a round; few enough that CUDA's queue never fills and makes the host wait

Call = Callable[[], object]


def random(*shape: int) -> Any:
    return torch.empty(shape, dtype=torch.bfloat16, device="cuda").normal_(std=HIDDEN**-0.5)


def fp8(experts: int, n: int, k: int) -> shunt.Weights:
    scales = torch.ones(experts, n // 128, k // 128, device="cuda")
    return shunt.Weights(random(experts, n, k).to(torch.float8_e4m3fn), shunt.Format.FP8, scales)


def c_call(moe: shunt.Moe, weights: shunt.MoeWeights, tensors: dict[str, Any]) -> Call:
    """The C function on structs that are made once. SWIG's wrapper stands between, and adds a fraction of 1 us."""
    args = moe._check_and_run(Launch(moe.context, None, tensors["input"]), weights, tensors)
    arguments = (moe._handle, args, *moe._own_workspace, 0)
    return lambda: (_capi.shunt_moe_execute(*arguments), tensors)


def microseconds(calls: dict[str, Call], waits: bool) -> dict[str, float]:
    """The median over the rounds, in which the calls take turns."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    wait = torch.cuda.current_stream().synchronize
    for _ in range(ROUNDS):
        for name, call in calls.items():
            wait()
            start = time.perf_counter()
            for _ in range(CALLS):
                call()
                if waits:
                    wait()
            samples[name].append((time.perf_counter() - start) * 1e6 / CALLS)
    return {name: statistics.median(times) for name, times in samples.items()}


def report(case: str, moe: shunt.Moe, weights: shunt.MoeWeights, **routing: Any) -> None:
    x, names = random(1, HIDDEN), operands(moe, weights)
    tensors = {"input": x, **routing}
    calls: dict[str, Call] = {
        "C": c_call(moe, weights, tensors),
        "moe(x, w)": lambda: moe(x, weights, **routing),
        "torch.ops": lambda: torch.ops.shunt.moe(x, *names, **routing),
    }
    assert all(torch.equal(calls[name](), tensors["out"]) for name in ("moe(x, w)", "torch.ops") * 2)
    for measure, waits in (("queue", False), ("finish", True)):
        times = microseconds(calls, waits)
        columns = "".join(f"{name} {value:5.1f} (+{value - times['C']:4.1f})   " for name, value in times.items())
        print(f"{case:34} {measure:7} {columns}", flush=True)


def main() -> None:
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; microseconds")
    context = shunt.Context(shunt.Backend.CUDA)
    moe, router = shunt.Moe(context, DESC), shunt.Router(random(EXPERTS, HIDDEN))
    gate, up = random(EXPERTS, 2 * WIDTH, HIDDEN).chunk(2, 1)
    weights = shunt.MoeWeights(gate=gate, up=up, down=random(EXPERTS, HIDDEN, WIDTH))
    shares, ids = random(1, EXPERTS).softmax(-1).topk(TOP_K)
    report("BF16, router", moe, dataclasses.replace(weights, router=router))
    report("BF16, the caller's routing", moe, weights, ids=ids, route_weights=shares)

    moe = shunt.Moe(context, dataclasses.replace(DESC, format=shunt.Format.FP8, shared_intermediate=WIDTH))
    weights = shunt.MoeWeights(
        gate=fp8(EXPERTS, WIDTH, HIDDEN),
        up=fp8(EXPERTS, WIDTH, HIDDEN),
        down=fp8(EXPERTS, HIDDEN, WIDTH),
        shared_gate=fp8(1, WIDTH, HIDDEN),
        shared_up=fp8(1, WIDTH, HIDDEN),
        shared_down=fp8(1, HIDDEN, WIDTH),
        router=router,
    )
    report("FP8, router and a shared expert", moe, weights)


if __name__ == "__main__":
    with torch.inference_mode():
        main()
