#!/usr/bin/env python3
"""Times Shunt, through its C API, beside the peers that are installed; writes results.json and speedup.png.

Needs PyTorch, Triton and Matplotlib. DeepGEMM joins in if `deep_gemm` can be imported.
"""

import argparse
import dataclasses
import json
import os
from collections import defaultdict
from pathlib import Path

os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")  # a hardware queue for each rank's stream

import experiments
import peers
import report
import torch
from capi import Library
from workload import MODELS

PARTS = ["layer", "skew", "capacity", "ranks", "gemm", "mxfp4"]
SPARE_CAPACITY = 16384


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", type=Path, default=Path(__file__).parents[1] / "build/src/libshunt.so.1")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS)[:4])
    parser.add_argument("--tokens", nargs="+", type=int, default=[1, 16, 128, 1024, 8192])
    parser.add_argument("--output", type=Path, default=Path("bench-results"), help="a folder")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    arguments.output.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    shunt = Library(arguments.library.resolve())
    card = torch.cuda.get_device_name()
    ceilings = peers.measure_ceilings()
    print(card, ceilings, "" if peers.deep_gemm else "(DeepGEMM is not installed)", flush=True)
    results: dict[str, report.Rows] = defaultdict(list)

    def keep(part: str, row: experiments.Row) -> None:
        results[part].append(row)
        print(f"{part}: {report.line(row)}", flush=True)
        torch.cuda.empty_cache()

    for name in arguments.models if set(arguments.parts) - {"gemm", "mxfp4"} else []:
        bench = experiments.ModelBench(shunt, MODELS[name], ceilings)
        for tokens in arguments.tokens:
            point = {"model": name, "tokens": tokens}
            if "layer" in arguments.parts:
                keep("layer", point | bench.against_peers(tokens))
            if "skew" in arguments.parts and tokens >= 128:
                keep("skew", point | bench.against_peers(tokens, zipf=1.0))
            if "capacity" in arguments.parts and tokens <= 16:
                keep("capacity", point | bench.against_peers(tokens, capacity=SPARE_CAPACITY))
            if "ranks" in arguments.parts and tokens >= 1024 and tokens % 8 == 0:
                keep("ranks", point | bench.ranks_and_roles(tokens))
        del bench
    if "gemm" in arguments.parts:
        for groups, rows in ((8, 4096), (4, 256)):
            for n, k in ((4096, 7168), (7168, 2048)):
                shape = {"groups": groups, "rows": rows, "n": n, "k": k}
                keep("gemm", shape | experiments.grouped_gemm(shunt, **shape))
    if "mxfp4" in arguments.parts:
        for row in experiments.four_bit(shunt, MODELS["gpt-oss-120b"], arguments.tokens):
            keep("mxfp4", row)

    summary = report.summarise(results["layer"])
    print("\n".join(f"{key}: {value:.3f}" for key, value in summary.items()))
    record = {"card": card, "ceilings": dataclasses.asdict(ceilings), "summary": summary} | results
    (arguments.output / "results.json").write_text(json.dumps(record, indent=1))
    if results["layer"]:
        report.plot(results["layer"], card, arguments.output / "speedup.png")


if __name__ == "__main__":
    main()
