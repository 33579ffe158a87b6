"""Times shunt_layer_load on one layer of Kimi-K2.5's size, beside a plain read of the same file.

It writes the layer first, with random weights: 9.6 GB with all 384 experts. It needs only Shunt's Python package.
"""

import argparse
import json
import math
import os
import resource
import struct
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import shunt

HIDDEN, WIDTH = 7168, 2048
BACKENDS = {"cuda": shunt.Backend.CUDA, "cpu": shunt.Backend.CPU}
ELEMENT_BYTES = {"I32": 4, "F32": 4, "BF16": 2, "F16": 2}
READERS, CHUNK = 16, 4 << 20  # as many threads as the loader has

Tensors = dict[str, tuple[str, list[int]]]


class Storage(NamedTuple):
    method: str
    packed_format: shunt.Format
    tensors: Callable[[int, int], Tensors]  # of an [n, k] matrix


def with_zero_points(codes: list[int], n: int, k: int) -> Tensors:
    return {"qweight": ("I32", codes), "qzeros": ("I32", [k // 128, n // 8]), "scales": ("F16", [k // 128, n])}


STORAGES = {
    "published": Storage(
        "compressed-tensors",
        shunt.Format.INT4_G32_PACKED,
        lambda n, k: {"weight_packed": ("I32", [n, k // 8]), "weight_scale": ("BF16", [n, k // 32])},
    ),
    "gptq": Storage("gptq", shunt.Format.INT4_G128_PACKED, lambda n, k: with_zero_points([k // 8, n], n, k)),
    "awq": Storage("awq", shunt.Format.INT4_G128_PACKED, lambda n, k: with_zero_points([k, n // 8], n, k)),
}


def write_layer(folder: Path, storage: Storage, experts: int) -> Path:
    config = {
        "model_type": "kimi_k25",
        "num_hidden_layers": 1,
        "first_k_dense_replace": 0,
        "hidden_size": HIDDEN,
        "moe_intermediate_size": WIDTH,
        "n_routed_experts": experts,
        "n_group": 1,
        "quantization_config": {"quant_method": storage.method},
    }
    (folder / "config.json").write_text(json.dumps(config))
    tensors: Tensors = {"gate.weight": ("BF16", [experts, HIDDEN]), "gate.e_score_correction_bias": ("F32", [experts])}
    for matrix, n, k in [("gate_proj", WIDTH, HIDDEN), ("up_proj", WIDTH, HIDDEN), ("down_proj", HIDDEN, WIDTH)]:
        tensors[f"shared_experts.{matrix}.weight"] = ("BF16", [n, k])
        for expert in range(experts):
            tensors |= {f"experts.{expert}.{matrix}.{part}": kind for part, kind in storage.tensors(n, k).items()}

    header, end = {}, 0
    for name, (dtype, shape) in sorted(tensors.items()):
        start, end = end, end + math.prod(shape) * ELEMENT_BYTES[dtype]
        header[f"model.layers.0.mlp.{name}"] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    noise = os.urandom(CHUNK)
    path = folder / "model.safetensors"
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for start in range(0, end, CHUNK):
            file.write(noise[: end - start])
    return path


def evict(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def time_reading(path: Path) -> float:
    def read_share(reader: int) -> None:
        buffer = bytearray(CHUNK)
        with path.open("rb") as file:
            for start in range(reader * CHUNK, path.stat().st_size, READERS * CHUNK):
                os.preadv(file.fileno(), [buffer], start)

    started = time.perf_counter()
    with ThreadPoolExecutor(READERS) as pool:
        list(pool.map(read_share, range(READERS)))
    return time.perf_counter() - started


def time_loading(folder: Path, backend: str, format: shunt.Format | None) -> tuple[float, int]:
    """Returns the seconds, and by how many bytes the peak resident set grew. Call it in a fresh process."""
    context = shunt.Context(BACKENDS[backend])
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    started = time.perf_counter()
    layer = shunt.Checkpoint(folder).load(context, format=format)
    seconds = time.perf_counter() - started
    del layer  # freeing it is not on the clock
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="+", choices=BACKENDS, default=list(BACKENDS))
    parser.add_argument("--storage", choices=STORAGES, default="published")
    parser.add_argument("--experts", type=int, default=384)
    parser.add_argument("--packed", action="store_true", help="load straight into the packed form")
    parser.add_argument("--cold", action="store_true", help="empty the file's page cache before each measurement")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        path = write_layer(Path(folder), STORAGES[options.storage], options.experts)
        gigabytes = path.stat().st_size / 1e9
        format = STORAGES[options.storage].packed_format if options.packed else None
        prepare = evict if options.cold else time_reading
        prepare(path)
        print(f"{options.storage}, {gigabytes:.2f} GB: a plain read runs at {gigabytes / time_reading(path):.1f} GB/s")
        for backend in options.backends:
            prepare(path)
            with ProcessPoolExecutor(1) as process:
                seconds, growth = process.submit(time_loading, path.parent, backend, format).result()
            print(f"{backend}: {seconds:.2f} s, {gigabytes / seconds:.1f} GB/s, peak memory +{growth / 1e9:.3f} GB")


if __name__ == "__main__":
    main()
