#!/usr/bin/env python3
"""Times Shunt beside the peers that are installed. Needs the shunt package, PyTorch and Triton.

  served  the layer as a model calls it: the router's matrix, the routed experts and the shared ones
  routed  the routed experts alone, from logits
  ranks   the served layer on 8 ranks that share the GPU, against one rank
  gemm    the FP8 grouped GEMM alone; its shapes are GROUPSxROWSxNxK

Every result is checked first. A contender that fails is reported and left out, and the status is 1 if that was Shunt.
"""

import argparse
import dataclasses
import gc
import json
import os
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")  # a hardware queue for each rank's stream

import peers
import report
import torch
from contest import DeviceLost
from experiments import ModelBench, Row, grouped_gemm
from floor import Ceilings
from workload import FORMATS, MODELS, model_named


class Part(NamedTuple):
    models: list[str]
    tokens: list[int]


SERVED_MODELS = ["qwen3-30b", "qwen3-next", "deepseek-v3-tp8", "glm-4.5-air"]
PARTS = {
    "served": Part(SERVED_MODELS, [1, 4, 16, 128, 1024, 8192]),
    "routed": Part(["qwen3-30b", "qwen3-235b", "mixtral", "deepseek-v3"], [1, 16, 128, 1024, 8192]),
    "ranks": Part(SERVED_MODELS, [128, 1024, 8192]),
    "gemm": Part(["8x4096x4096x7168", "8x4096x7168x2048", "4x256x4096x7168", "4x256x7168x2048"], []),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("part", nargs="?", choices=list(PARTS), default="served")
    add("--models", nargs="+", help=f"of {', '.join(MODELS)}; or HIDDENxINTERMEDIATExEXPERTSxTOP_K[xSHARED]")
    add("--tokens", nargs="+", type=int, help="of all ranks together")
    add("--formats", nargs="+", choices=FORMATS, help="the default is fp8, and for routed also bf16")
    add("--zipf", type=float, default=0, help="routed only: skews the routing by Zipf's law with this exponent")
    add("--capacity", type=int, default=0, help="plans for at least this many tokens")
    add("--without", action="append", default=[], help=f"leaves out a contender, such as {', '.join(peers.MODULES)}")
    add("--check-only", action="store_true", help="times and stores nothing; it fills the peers' compiler caches")
    add("--resume", action="store_true", help="keeps the points that the output holds, and adds the others")
    add("--output", type=Path, help="the default is bench-results/PART.jsonl")
    arguments = parser.parse_args()
    if arguments.part != "routed" and arguments.zipf:
        parser.error("--zipf is for the part routed")
    if arguments.part == "gemm" and (arguments.tokens or arguments.formats or arguments.capacity):
        parser.error("--tokens, --formats and --capacity are not for the part gemm")
    arguments.models = arguments.models or PARTS[arguments.part].models
    arguments.tokens = arguments.tokens or PARTS[arguments.part].tokens
    arguments.formats = arguments.formats or (["fp8", "bf16"] if arguments.part == "routed" else ["fp8"])
    arguments.output = arguments.output or Path("bench-results") / f"{arguments.part}.jsonl"
    return arguments


def release_memory() -> None:
    gc.collect()  # so that no plan is freed during a capture
    torch.cuda.empty_cache()


def measure(arguments: argparse.Namespace, ceilings: Ceilings, done: list[Row]) -> Iterator[Row]:
    def is_due(point: Row) -> bool:
        return not any(point.items() <= row.items() for row in done)

    for name in arguments.models:
        for format in arguments.formats:
            release_memory()
            series = {"part": arguments.part, "format": format, "model": name}
            if arguments.part == "gemm" and is_due(series):
                yield series | grouped_gemm(name, ceilings, arguments)
            series |= {"zipf": arguments.zipf, "capacity": arguments.capacity}
            if due := [tokens for tokens in arguments.tokens if is_due(series | {"tokens": tokens})]:
                bench = ModelBench(model_named(name), format, ceilings, arguments)
                for tokens in due:
                    yield series | {"tokens": tokens} | getattr(bench, arguments.part)(tokens)
                    release_memory()
                del bench


def main() -> int:
    arguments = parse_arguments()
    rows = report.read(arguments.output) if arguments.resume and arguments.output.exists() else []
    ceilings = Ceilings(**rows[0]["ceilings"]) if rows else Ceilings.measure()
    card = {"card": torch.cuda.get_device_name(), "ceilings": dataclasses.asdict(ceilings)}
    try:
        for row in measure(arguments, ceilings, rows):
            rows.append(row | card)
            print(report.progress(row), flush=True)
            if not arguments.check_only:
                arguments.output.parent.mkdir(parents=True, exist_ok=True)
                arguments.output.write_text("".join(json.dumps(each) + "\n" for each in rows))
    except DeviceLost as error:
        traceback.print_exc(limit=-3)
        print(f"starting again without {error.contender}", flush=True)
        resume = ["--resume"] if rows else []
        os.execv(sys.executable, [sys.executable, *sys.argv, *resume, "--without", error.contender])
    if not arguments.check_only:
        print(report.tables(rows))
    return int(any(name.removesuffix(report.W4A8) not in peers.MODULES for row in rows for name in row["failures"]))


if __name__ == "__main__":
    sys.exit(main())
