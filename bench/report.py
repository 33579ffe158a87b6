#!/usr/bin/env python3
"""Prints stored results as Markdown tables, and can plot them. It needs no GPU."""

import argparse
import json
import statistics
from collections import defaultdict
from pathlib import Path
from typing import Any

Row = dict[str, Any]
W4A8 = ", W4A8"  # ends the name of a contender that multiplies four-bit weights by FP8 activations


def read(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def _time(microseconds: float | None) -> str:
    if microseconds is None:
        return ""
    return f"{microseconds:.1f}" if microseconds < 100 else f"{microseconds:,.0f}"


def _point(row: Row) -> str:
    return " ".join(str(row[key]) for key in ("model", "format", "tokens") if key in row)


def progress(row: Row) -> str:
    cells = [f"{name} {_time(row['times'].get(name)) or 'is right'}" for name in row["errors"]]
    cells += [f"{name} FAILED" for name in row["failures"]]
    return f"{_point(row)}: floor {_time(row['floor'])}; {'; '.join(cells)}"


def _ratio(row: Row) -> float | None:
    """The best peer's time over Shunt's, without the W4A8 ones; or that of 8 ranks over one's."""
    times: dict[str, float] = row["times"]
    if row["part"] == "ranks":
        return times["8 ranks"] / times["1 rank"] if {"8 ranks", "1 rank"} <= times.keys() else None
    others = [time for name, time in times.items() if not name.startswith("shunt") and not name.endswith(W4A8)]
    return min(others) / times["shunt"] if others and "shunt" in times else None


def _ratio_with_w4a8(row: Row) -> float | None:
    """The same where each side takes its faster activations."""
    times: dict[str, float] = row["times"]
    own = [times[name] for name in ("shunt", f"shunt{W4A8}") if name in times]
    others = [time for name, time in times.items() if not name.startswith("shunt")]
    return min(others) / min(own) if others and len(own) == 2 else None


def _spread(ratios: list[float]) -> str:
    return f"{statistics.geometric_mean(ratios):.2f} in geometric mean, from {min(ratios):.2f} to {max(ratios):.2f}"


def _summary(rows: list[Row], names: list[str]) -> list[str]:
    lines = []
    if ratios := [ratio for ratio in map(_ratio, rows) if ratio is not None]:
        if rows[0]["part"] == "ranks":
            return [f"- 8 ranks' time over one rank's: {_spread(ratios)}."]
        losses = sum(ratio < 1 for ratio in ratios)
        lines.append(f"- The best peer's time over Shunt's: {_spread(ratios)}.")
        lines.append(f"- Shunt loses {losses} of {len(ratios)} points.")
    if ratios := [ratio for ratio in map(_ratio_with_w4a8, rows) if ratio is not None]:
        lines.append(f"- With FP8 activations for whoever they make faster: {_spread(ratios)}.")
    for name in (name for name in names if name != "shunt"):
        pairs = [row["times"] for row in rows if {name, "shunt"} <= row["times"].keys()]
        if alone := [times[name] / times["shunt"] for times in pairs]:
            lines.append(f"- The time of {name} over Shunt's: {_spread(alone)}.")
    for tokens in dict.fromkeys(row["tokens"] for row in rows if "tokens" in row):
        own = [row for row in rows if row["tokens"] == tokens and "shunt" in row["times"]]
        if over := [row["times"]["shunt"] / row["floor"] for row in own]:
            lines.append(f"- Shunt over the floor, at {tokens:,} tokens: {statistics.geometric_mean(over):.2f}.")
    return lines


def _table(rows: list[Row]) -> list[str]:
    names = list(dict.fromkeys(name for row in rows for name in row["times"]))
    lines = [f"| Model | Tokens | Floor | {' | '.join(names)} | Ratio |", "|---|" + "--:|" * (len(names) + 3)]
    for row in rows:
        ratio = _ratio(row)
        verdict = (
            "" if ratio is None else f"**{ratio:.2f}**" if ratio < 1 and row["part"] != "ranks" else f"{ratio:.2f}"
        )
        times = [_time(time) for time in (row["floor"], *map(row["times"].get, names))]
        tokens = f"{row['tokens']:,}" if "tokens" in row else ""
        lines.append(f"| {' | '.join([row['model'], tokens, *times, verdict])} |")
    failures = [f"- {name} failed at {_point(row)}: {why}" for row in rows for name, why in row["failures"].items()]
    return [*lines, "", *_summary(rows, names), *failures]


def tables(rows: list[Row]) -> str:
    """Times are microseconds, and losses are in bold."""
    titled = defaultdict(list)
    for row in rows:
        settings = "".join(f", {key} {row[key]}" for key in ("zipf", "capacity") if row.get(key))
        titled[f"{row['part']}, {row['format'].upper()}{settings}, on an {row['card']}"].append(row)
    return "\n".join(line for title, own in titled.items() for line in ["", f"## {title}", "", *_table(own)])


def plot(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure  # only the plot needs it

    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    series = defaultdict(list)
    for row in rows:
        if "tokens" in row and (ratio := _ratio(row)):
            series[f"{row['model']}, {row['format'].upper()}"].append((row["tokens"], ratio))
    for label, points in series.items():
        axes.plot(*zip(*sorted(points), strict=True), marker="o", label=label)
    axes.axhline(1, color="black", linewidth=1)
    meaning = "8 ranks' time over one rank's" if rows[0]["part"] == "ranks" else "the best peer's time over Shunt's"
    axes.set(xscale="log", xlabel="tokens", ylabel=meaning, title=f"{rows[0]['part']}, on an {rows[0]['card']}")
    ticks = sorted({tokens for points in series.values() for tokens, _ in points})
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a file that run.py wrote")
    parser.add_argument("--plot", type=Path, help="a picture to write, for which Matplotlib is needed")
    arguments = parser.parse_args()
    rows = read(arguments.results)
    print(tables(rows))
    if arguments.plot:
        plot(rows, arguments.plot)


if __name__ == "__main__":
    main()
