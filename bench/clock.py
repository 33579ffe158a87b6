"""Timing by graph replay, with the contenders interleaved so that they share the card's drift."""

import itertools
import statistics
from collections.abc import Callable, Mapping, Sequence

import torch

Step = Callable[[], object]
ROUNDS = 3
REPLAYS = 5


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
    """The median time of one step of each."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    names = list(contenders)
    for turn in range(ROUNDS):
        for name in names if turn % 2 == 0 else reversed(names):
            recording = contenders[name]
            marks = [torch.cuda.Event(enable_timing=True) for _ in range(REPLAYS + 1)]
            for mark in marks:
                recording.replay()
                mark.record()
            torch.cuda.synchronize()
            samples[name] += [a.elapsed_time(b) * 1e3 / recording.steps for a, b in itertools.pairwise(marks)]
    return {name: statistics.median(times) for name, times in samples.items()}
