from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import shunt
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[3]
CHECKPOINTS = ROOT / "tests/data/checkpoints"
QWEN = CHECKPOINTS / "qwen3_moe"
BF16_TOLERANCE, FP8_TOLERANCE = 0.02, 0.15  # of a token, relative to its norm, as the checkpoints' README gives them

Host = NDArray[Any]


def hidden_states(folder: Path, name: str) -> shunt.Array:
    return shunt.read_tensor(folder / f"{name}.safetensors", "hidden_states")


def worst_error(given: Host, expected: Host) -> float:
    assert given.shape == expected.shape
    return float((np.linalg.norm(given - expected, axis=-1) / np.linalg.norm(expected, axis=-1)).max())


def integers(*shape: int, seed: int = 0) -> Host:
    """Small enough that every format holds them, and F32 their sums of products, exactly."""
    return np.random.default_rng(seed).integers(-2, 3, shape).astype("float32")


def bf16_bits(values: Host) -> Host:
    return (values.astype("float32").view("uint32") >> 16).astype("uint16")


def upload_weights(context: shunt.Context, values: Host, format: shunt.Format) -> shunt.Weights:
    host = shunt.convert_weights(values, format)
    scales, tensor_scales = (part and context.upload(part) for part in (host.scales, host.tensor_scales))
    return shunt.Weights(context.upload(host.data), format, scales, tensor_scales)


class Rank:
    def __init__(self, backend: shunt.Backend, index: int, count: int, columns: int) -> None:
        self.index = index
        self.context = shunt.Context(backend, sm_budget=16 if backend == shunt.Backend.CUDA else 0)
        self.mesh = shunt.Mesh(self.context, shunt.MeshDesc(rank=index, num_ranks=count, columns=columns))
        self.stream = shunt.Stream(self.context)


def make_ranks(backend: shunt.Backend, count: int = 2, columns: int = 0) -> list[Rank]:
    return [Rank(backend, index, count, columns) for index in range(count)]


def run_together(ranks: list[Rank], prepare: Callable[[Rank], Callable[[], shunt.Array]]) -> list[Host]:
    """Allocating may wait for a rank that waits for its peers, so all ranks prepare before any queues its work."""
    jobs = [prepare(rank) for rank in ranks]
    shunt.connect_local([rank.mesh for rank in ranks])
    outputs = [job() for job in jobs]
    for rank in ranks:
        rank.stream.synchronize()
        rank.mesh.poll()
    return [output.numpy() for output in outputs]
