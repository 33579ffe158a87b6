"""Timing by graph replay, with the contenders interleaved so that they share the card's drift."""

import functools
import itertools
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import torch

Step = Callable[[], torch.Tensor]
Key = TypeVar("Key")
ROUNDS = 8
REPLAYS = 2  # in a turn, after one that is not timed
WARM_UP_SECONDS = 0.1


@functools.cache
def stream_named(name: str) -> torch.cuda.Stream:
    """PyTorch deals streams out of a small pool, so two that were made far apart might be the same one."""
    return torch.cuda.Stream()


class Recording:
    """A graph of several steps on each of one or more streams, which run side by side."""

    def __init__(self, *lanes: Sequence[Step]) -> None:
        self.steps = len(lanes[0])
        self.outputs: list[list[torch.Tensor]] = []
        self._lanes = lanes  # the graphs use memory that the steps own
        self._graphs = [torch.cuda.CUDAGraph() for _ in lanes]
        self._streams = [stream_named(f"lane {index}") for index in range(len(lanes))]
        for graph, stream, steps in zip(self._graphs, self._streams, lanes, strict=True):
            with torch.cuda.stream(stream):
                graph.capture_begin()
                self.outputs.append([step() for step in steps])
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


def _replay(recording: Recording, times: int) -> list[torch.cuda.Event]:
    """Returns an event after each replay, and one after a first replay that is not counted."""
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(times + 1)]
    for mark in marks:
        recording.replay()
        mark.record()
    return marks


def _step_times(recording: Recording, marks: list[torch.cuda.Event]) -> list[float]:
    return [start.elapsed_time(end) * 1e3 / recording.steps for start, end in itertools.pairwise(marks)]


def burst_microseconds(recording: Recording) -> float:
    """The median time of one step on a rested card."""
    marks = _replay(recording, ROUNDS)
    torch.cuda.synchronize()
    return statistics.median(_step_times(recording, marks))


def microseconds(contenders: Mapping[Key, Recording]) -> dict[Key, float]:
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
            turns.append((name, _replay(contenders[name], REPLAYS)))
    torch.cuda.synchronize()
    samples: dict[Key, list[float]] = {name: [] for name in names}
    for name, marks in turns:
        samples[name] += _step_times(contenders[name], marks)
    return {name: statistics.median(times) for name, times in samples.items()}
