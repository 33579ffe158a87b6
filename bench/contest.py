"""One point's contenders. Each is checked, and a failure costs only the contender that failed."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from clock import Recording, Step, microseconds

Lanes = Sequence[Sequence[Step]]

# Of a row's norm. Each rounding to FP8 is off by about 2.7%, and three products see one, which comes to 5% for a
# typical row. BF16 comes to 0.5%.
FP8_TOLERANCE = 0.1
BF16_TOLERANCE = 0.02
TWICE_ROUNDED_TOLERANCE = 2**0.5 * FP8_TOLERANCE  # where the weights are rounded to FP8 as well as the activations


class DeviceLost(Exception):
    """A contender left CUDA unusable in this process."""

    def __init__(self, contender: str) -> None:
        super().__init__(f"{contender} left CUDA unusable")
        self.contender = contender


@contextmanager
def noting_failure(name: str, failures: dict[str, str]) -> Iterator[None]:
    try:
        yield
    except DeviceLost:
        raise
    except Exception as error:
        traceback.print_exc(limit=-3)
        failures[name] = f"{type(error).__name__}: {error}".splitlines()[0]
        try:
            torch.cuda.synchronize()
        except RuntimeError:
            raise DeviceLost(name) from error


class Contest:
    def __init__(self, sample: torch.Tensor, tolerance: float, left_out: Sequence[str]) -> None:
        """`sample` names the rows that are compared with the reference. All rows must be finite."""
        self.failures: dict[str, str] = {}
        self._sample = sample
        self._tolerance = tolerance
        self._left_out = left_out
        self._errors: dict[str, float] = {}
        self._recordings: dict[tuple[str, int], Recording] = {}

    def enter(
        self, name: str, make: Callable[[], Lanes], expected: Sequence[torch.Tensor], tolerance: float | None = None
    ) -> None:
        """A name may be entered in several variants, of which the fastest counts. `expected` is for each step."""
        if name in self._left_out:
            return
        with noting_failure(name, self.failures):
            recording = self._record(name, make())
            error = self._largest_error(recording, expected)
            if not error < (tolerance or self._tolerance):
                raise ArithmeticError(f"the result is off by {error:.3g} of a row's norm")
            self._errors[name] = max(error, self._errors.get(name, 0))
            self._recordings[name, len(self._recordings)] = recording

    def result(self, timed: bool) -> dict[str, Any]:
        times: dict[str, float] = {}
        for (name, _), time in microseconds(self._recordings).items() if timed else ():
            times[name] = min(time, times.get(name, time))
        return {"times": times, "errors": self._errors, "failures": self.failures}

    @staticmethod
    def _record(name: str, lanes: Lanes) -> Recording:
        # Peers compile on their first call, which a capture must not. Ranks would wait for each other here.
        for step in lanes[0] if len(lanes) == 1 else ():
            step()
        torch.cuda.synchronize()
        try:
            return Recording(*lanes)
        except Exception as error:  # PyTorch does not recover from a capture that was cut short.
            raise DeviceLost(name) from error

    def _largest_error(self, recording: Recording, expected: Sequence[torch.Tensor]) -> float:
        for lane in recording.outputs:
            for output in lane:
                output.fill_(torch.nan)
        recording.replay()
        errors = []
        for shares, wanted in zip(zip(*recording.outputs, strict=True), expected, strict=True):
            output = torch.cat(shares)
            if not output.isfinite().all():
                return float("inf")
            errors.append(float(((output[self._sample] - wanted).norm(dim=1) / wanted.norm(dim=1)).max()))
        return max(errors)
