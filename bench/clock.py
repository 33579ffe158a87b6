"""Timing by graph replay, with the contenders interleaved so that they share the card's drift."""

import itertools
import statistics
import time
from collections.abc import Callable, Mapping, Sequence

import torch

Step = Callable[[], object]
ROUNDS = 8
REPLAYS = 2  # in a turn, after one that is not timed
WARM_UP_SECONDS = 0.1


class Recording:
    """A graph of several steps on each of one or more streams, which run side by side."""

    def __init__(self, *lanes: Sequence[Step]) -> None:
        self.steps = len(lanes[0])
        self._lanes = lanes  # the graphs use memory that the steps own
        self._graphs = [torch.cuda.CUDAGraph() for _ in lanes]
        self._streams = [torch.cuda.Stream() for _ in lanes]
        for graph, stream, steps in zip(self._graphs, self._streams, lanes, strict=True):
            with torch.cuda.stream(stream):
                graph.capture_begin()
                for step in steps:
                    step()
                graph.capture_end()

    def replay(self) -> None:
        if len(self._graphs) == 1:
            self._graphs[0].replay()
            return
        main = torch.cuda.current_stream()
        for graph, stream in zip(self._graphs, self._streams, strict=True):
            stream.wait_stream(main)
            with torch.cuda.stream(stream):
                graph.replay()
        for stream in self._streams:
            main.wait_stream(stream)


def microseconds(contenders: Mapping[str, Recording]) -> dict[str, float]:
    """The median time of one step of each.

    A rested card runs faster until its power limit takes hold, so it is warmed up first and then never left idle.
    """
    names = list(contenders)
    deadline = time.perf_counter() + WARM_UP_SECONDS
    while time.perf_counter() < deadline:
        for recording in contenders.values():
            recording.replay()
        torch.cuda.synchronize()
    turns = []
    for turn in range(ROUNDS):
        for name in names if turn % 2 == 0 else reversed(names):
            marks = [torch.cuda.Event(enable_timing=True) for _ in range(REPLAYS + 1)]
            for mark in marks:
                contenders[name].replay()
                mark.record()
            turns.append((name, marks))
    torch.cuda.synchronize()
    samples: dict[str, list[float]] = {name: [] for name in names}
    for name, marks in turns:
        samples[name] += [a.elapsed_time(b) * 1e3 / contenders[name].steps for a, b in itertools.pairwise(marks)]
    return {name: statistics.median(times) for name, times in samples.items()}
