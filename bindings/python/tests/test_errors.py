import copy
import dataclasses
import gc
import subprocess
import sys
import textwrap
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pytest
import shunt
from support import BF16_TOLERANCE, QWEN, hidden_states, make_ranks, worst_error

CPU = shunt.Context(shunt.Backend.CPU)
CHECKPOINT = shunt.Checkpoint(QWEN)
DESC = CHECKPOINT.describe(max_tokens=37, dtype=shunt.DType.F32)
MOE, LAYER = shunt.Moe(CPU, DESC), CHECKPOINT.load(CPU)
X = hidden_states(QWEN, "input").numpy()
EXPECTED = hidden_states(QWEN, "expected").numpy()
SMALL = np.zeros((8, 64, 64), "uint16")

BAD_CALLS: dict[str, Callable[[], object]] = {
    "top_k": lambda: shunt.Moe(CPU, dataclasses.replace(DESC, top_k=99)),
    "top_k is 1099511627776, which is out of range": lambda: shunt.Moe(CPU, dataclasses.replace(DESC, top_k=2**40)),
    "num_tokens": lambda: MOE(np.tile(X, (2, 1)), LAYER),
    "input is float64; it must be float32": lambda: MOE(X.astype("float64"), LAYER),
    r"input has shape \(37, 64\)": lambda: MOE(X[:, :64], LAYER),
    "last dimension must be contiguous": lambda: MOE(np.asfortranarray(X), LAYER),
    "broadcast or reversed": lambda: MOE(X[::-1], LAYER),
    "evenly spaced": lambda: MOE(X[:36].reshape(4, 9, 128)[:, :3], LAYER),
    r"out has shape \(3, 128\)": lambda: MOE(X, LAYER, out=X[:3].copy()),
    "overlap": lambda: MOE(X[:-1], LAYER, out=X[1:]),
    "ids is int16; it must be int32, uint32 or int64": lambda: MOE(X, LAYER, ids=np.zeros((37, 2), "int16")),
    "route_weights is float64": lambda: MOE(X, LAYER, ids=np.zeros((37, 2), "int32"), route_weights=np.ones((37, 2))),
    r"token_ids has shape \(36,\)": lambda: MOE(X, LAYER, token_ids=np.zeros(36, "int64")),
    r"router_input has shape \(3, 128\)": lambda: MOE(X, LAYER, router_input=X[:3]),
    "the layer's first slot is 4": lambda: MOE(X, CHECKPOINT.load(CPU, rank=1, num_ranks=2)),
    r"gate has shape \(8, 64, 64\)": lambda: MOE(X, shunt.MoeWeights(gate=SMALL, up=SMALL, down=SMALL)),
    "stream must be a shunt.Stream": lambda: MOE(X, LAYER, stream=1234),
    "nccl_comm is null": lambda: make_ranks(shunt.Backend.CPU)[0].mesh.connect_nccl(0),
    "embedded null": lambda: shunt.Checkpoint(f"{QWEN}\0"),
    "layer is out of range": lambda: CHECKPOINT.describe(2**32, max_tokens=1),
    "input cannot be shared": lambda: MOE(X.astype(">f4"), LAYER),
    "none may be 0": lambda: shunt.AllGather(
        CPU, shunt.AllGatherDesc(shape=(4, 8), dim=0, element_bytes=4, memory_config=shunt.MemoryConfig(strides=(0, 1)))
    ),
    "negative": lambda: CPU.empty((-1, -1), "uint8"),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_argument_is_a_value_error(message: str) -> None:
    with pytest.raises(ValueError, match=message):
        BAD_CALLS[message]()


def test_wrong_kind_of_object_is_a_type_error() -> None:
    anything: Any = [1, 2]
    for call in (
        lambda: MOE(anything, LAYER),
        lambda: MOE(X, anything),
        lambda: shunt.Moe(CPU, anything),
        lambda: shunt.Moe(anything, DESC),
        lambda: shunt.Moe(CPU, DESC, anything),
        lambda: CHECKPOINT.load(anything),
    ):
        with pytest.raises(TypeError, match="is a list"):
            call()
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(MOE)


def test_numpy_scalars_are_numbers() -> None:
    three: Any = np.int64(3)
    two: Any = np.float32(2)
    doubled = shunt.Moe(CPU, dataclasses.replace(DESC, max_tokens=three, routed_scale=two))
    assert doubled.config(three) == doubled.config(3)
    assert worst_error(doubled(X[:3], LAYER), 2 * EXPECTED[:3]) < BF16_TOLERANCE


def test_missing_folder_is_an_os_error() -> None:
    with pytest.raises(OSError, match="absent"):
        shunt.Checkpoint(QWEN / "absent")


def test_fault_of_queued_work_has_its_status() -> None:
    with pytest.raises(shunt.Error) as raised:
        MOE(X, LAYER, ids=np.full((37, 2), 8, "int32"), route_weights=np.ones((37, 2), "float32"))
    assert raised.value.status == shunt.Status.BAD_INPUT


def test_aborted_mesh_says_so() -> None:
    mesh = make_ranks(shunt.Backend.CPU)[0].mesh
    mesh.abort()
    with pytest.raises(shunt.Error) as raised:
        mesh.poll()
    assert raised.value.status == shunt.Status.ABORTED


def test_exception_in_a_callback_reaches_the_caller() -> None:
    def fail(*_: object) -> list[bytes]:
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        make_ranks(shunt.Backend.CPU)[0].mesh.connect_with(fail)


def test_numpy_views_are_used_in_place() -> None:
    wide, out = np.zeros((1, 37, 256), "float32"), np.zeros((37, 384), "float32")
    wide[0, :, 128:] = X
    MOE(wide[:, :, 128:], LAYER, out=out[:, 128:256])
    assert worst_error(out[:, 128:256], EXPECTED) < BF16_TOLERANCE
    assert not out[:, :128].any() and not out[:, 256:].any()
    assert MOE(wide[:, :0, 128:], LAYER).shape == (1, 0, 128)


def test_array_outlives_its_owner_in_numpy() -> None:
    shared = np.from_dlpack(CPU.upload(X))
    gc.collect()
    assert (shared == X).all()


def test_array_converts_to_numpy() -> None:
    array = CPU.upload(X)
    assert (np.asarray(array) == X).all()
    if np.lib.NumpyVersion(np.__version__) >= "2.2.5":  # which first shares a versioned capsule for writing
        np.from_dlpack(array)[0, 0] = 5
        assert array.numpy()[0, 0] == 5


def test_threads_take_turns_at_a_plan() -> None:
    expected = MOE(X, LAYER)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(
            lambda row: (MOE(X[row : row + 2], LAYER) == expected[row : row + 2]).all(), [0, 9, 21] * 200
        )
        assert all(results)


AWKWARD_THREADS = {
    "collector_in_a_callback": """
        gc.disable()
        cycle = [stream, context.empty(64, "uint8")]
        cycle.append(cycle)
        gate, done = threading.Event(), threading.Event()
        stream.call_host(lambda: (gate.wait(), gc.collect(), done.set()))
        del cycle, stream
        gate.set()
        done.wait()
    """,
    "forked_child": """
        array = context.empty(64, "uint8")
        if os.fork() == 0:
            for use in (lambda: context.fill(array, 0), array.numpy, stream.synchronize):
                with contextlib.suppress(ValueError):
                    use()
                    sys.exit(1)
            sys.exit(0)
        assert os.wait()[1] == 0
    """,
}


@pytest.mark.parametrize("name", AWKWARD_THREADS)
def test_finalisers_do_not_hang(name: str) -> None:
    start = "import contextlib, gc, os, shunt, sys, threading\n"
    start += "context = shunt.Context(shunt.Backend.CPU)\nstream = shunt.Stream(context)"
    subprocess.run([sys.executable, "-c", start + textwrap.dedent(AWKWARD_THREADS[name])], check=True, timeout=60)


def test_stream_holds_a_temporary_until_it_is_synchronised() -> None:
    stream, gate, temporary = shunt.Stream(CPU), threading.Event(), X.copy()
    alive = weakref.ref(temporary)
    stream.call_host(lambda: gate.wait(30))
    y = MOE(temporary, LAYER, stream=stream)
    del temporary
    assert alive() is not None
    gate.set()
    stream.synchronize()
    assert alive() is None
    assert worst_error(y, EXPECTED) < BF16_TOLERANCE
