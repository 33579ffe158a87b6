"""Summaries and the plot."""

import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

Rows = list[dict[str, Any]]
PEERS = {"fp8": "deepgemm", "bf16": "pytorch"}
TITLES = {"fp8": "FP8, against the DeepGEMM stack", "bf16": "BF16, against the PyTorch stack"}


def line(row: dict[str, Any]) -> str:
    return "  ".join(
        f"{key} {value:.1f}" if isinstance(value, float) else f"{key} {value}" for key, value in row.items()
    )


def summarise(rows: Rows) -> dict[str, float]:
    """Speed-ups over the peers, and time over the floor, as geometric means."""

    def mean(ratio: Callable[[dict[str, Any]], float], chosen: Rows) -> float:
        return statistics.geometric_mean(map(ratio, chosen))

    def of_format(name: str, peer: str) -> dict[str, float]:
        def best(row: dict[str, Any]) -> float:
            return float(min(row[f"{name}_ordered"], row[f"{name}_reduce"]))

        summary = {}
        if streaming := [row for row in rows if row["tokens"] in (16, 128)]:
            summary[f"{name}_over_floor_at_16_and_128"] = mean(lambda row: best(row) / row[f"{name}_floor"], streaming)
        if compared := [row for row in rows if peer in row]:
            summary[f"{name}_speedup_better_mode"] = mean(lambda row: row[peer] / best(row), compared)
            summary[f"{name}_speedup_ordered"] = mean(lambda row: row[peer] / row[f"{name}_ordered"], compared)
            summary[f"{name}_speedup_ordered_least"] = min(row[peer] / row[f"{name}_ordered"] for row in compared)
        return summary

    return {key: value for name, peer in PEERS.items() for key, value in of_format(name, peer).items()}


def plot(rows: Rows, card: str, path: Path) -> None:
    from matplotlib.figure import Figure  # only the plot needs it

    figure = Figure(figsize=(10, 3.8), layout="constrained")
    for axes, (name, peer) in zip(figure.subplots(1, 2, sharey=True), PEERS.items(), strict=True):
        for model in dict.fromkeys(row["model"] for row in rows):
            points = [row for row in rows if row["model"] == model and peer in row]
            speedups = [row[peer] / row[f"{name}_ordered"] for row in points]
            axes.plot([row["tokens"] for row in points], speedups, marker="o", label=model)
        axes.axhline(1, color="black", linewidth=1)
        axes.set(xscale="log", xlabel="tokens", title=TITLES[name])
        ticks = sorted({row["tokens"] for row in rows})
        axes.set_xticks(ticks, map(str, ticks))
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("times as fast, ordered combine")
    figure.axes[0].legend()
    figure.suptitle(card)
    figure.savefig(path, dpi=110)
