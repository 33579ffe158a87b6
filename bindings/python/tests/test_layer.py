import copy
import dataclasses
import pickle
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
import shunt
from support import (
    BF16_TOLERANCE,
    CHECKPOINTS,
    FP8_TOLERANCE,
    QWEN,
    Rank,
    bf16_bits,
    hidden_states,
    integers,
    make_ranks,
    run_together,
    upload_weights,
    worst_error,
)

EXPECTED = hidden_states(QWEN, "expected").numpy()


@pytest.mark.parametrize(
    "folder", sorted(path.parent for path in CHECKPOINTS.glob("*/expected.safetensors")), ids=lambda p: p.name
)
def test_checkpoint_on_two_ranks(backend: shunt.Backend, folder: Path) -> None:
    checkpoint = shunt.Checkpoint(folder)
    desc = checkpoint.describe(max_tokens=20)
    tokens = hidden_states(folder, "input")
    inputs = folder / "input.safetensors"
    router_states = shunt.read_tensor(inputs, "router_states") if desc.has_router_norm else None
    token_ids = shunt.read_ids(inputs, "input_ids", 37) if "hash" in folder.name else None

    def prepare(rank: Rank) -> Callable[[], shunt.Array]:
        layer = checkpoint.load(rank.context, rank=rank.index, num_ranks=2)
        moe = shunt.Moe(rank.context, desc, rank.mesh)
        assert moe.sizes == shunt.Moe.query_sizes(desc, rank.mesh.desc)
        own = slice(20 * rank.index, 20 * rank.index + 20)
        x = rank.context.upload(tokens[own])
        y = rank.context.empty(x.shape, x.dtype)
        states = None if router_states is None else rank.context.upload(router_states[own])
        ids = None if token_ids is None else rank.context.upload(token_ids[own])
        return lambda: moe(x, layer, out=y, router_input=states, token_ids=ids, stream=rank.stream)

    result = np.concatenate(run_together(make_ranks(backend), prepare))
    has_fp8_activations = {desc.format, desc.shared_format} & {shunt.Format.FP8, shunt.Format.FP8_ROW}
    tolerance = FP8_TOLERANCE if has_fp8_activations else BF16_TOLERANCE
    assert worst_error(result, hidden_states(folder, "expected").numpy()) < tolerance


def test_replicated_tokens_and_experts(backend: shunt.Backend) -> None:
    checkpoint = shunt.Checkpoint(QWEN)
    desc = dataclasses.replace(
        checkpoint.describe(max_tokens=37), token_mode=shunt.TokenMode.REPLICATED_SCATTER, num_slots=9, max_replicas=2
    )
    slots = np.array([[0, 8], *([expert, -1] for expert in range(1, 8))], "int32")
    loads = []

    def prepare(rank: Rank) -> Callable[[], shunt.Array]:
        context = rank.context
        layer = checkpoint.load(context, rank=rank.index, num_ranks=2, slot_experts=[*range(8), 0])
        moe = shunt.Moe(context, desc, rank.mesh)
        x, expert_map = context.upload(hidden_states(QWEN, "input")), context.upload(slots)
        y, load = context.empty((19 - rank.index, 128), x.dtype), context.upload(np.zeros(8, "int64"))
        loads.append(load)
        return lambda: moe(x, layer, out=y, expert_map=expert_map, expert_load=load, stream=rank.stream)

    assert worst_error(np.concatenate(run_together(make_ranks(backend), prepare)), EXPECTED) < BF16_TOLERANCE
    assert loads[0].numpy().sum() == 37 * 2


def test_quantising_while_loading_reports_progress(context: shunt.Context) -> None:
    checkpoint = shunt.Checkpoint(QWEN)
    reports: list[tuple[int, int]] = []
    layer = checkpoint.load(context, format=shunt.Format.FP8, progress=lambda *report: reports.append(report))
    moe = shunt.Moe(context, checkpoint.describe(max_tokens=64, format=shunt.Format.FP8))
    assert worst_error(moe(context.upload(hidden_states(QWEN, "input")), layer).numpy(), EXPECTED) < FP8_TOLERANCE
    assert reports[-1][0] == reports[-1][1] > 0


def test_graph_replays_on_new_input_with_a_lent_workspace(context: shunt.Context) -> None:
    checkpoint = shunt.Checkpoint(QWEN)
    moe = shunt.Moe(context, checkpoint.describe(max_tokens=37), own_workspace=False)
    layer, workspace = checkpoint.load(context), context.empty(moe.sizes.workspace_bytes, "uint8")
    x, y = (context.empty((37, 128), shunt.DType.BF16) for _ in range(2))
    stream, start, end = shunt.Stream(context), shunt.Event(context), shunt.Event(context)
    with pytest.raises(ValueError, match="workspace"), stream.capture():
        moe(x, layer, out=y, stream=stream)
    with stream.capture() as graph:
        moe(x, layer, out=y, workspace=workspace, stream=stream)
    del moe, layer, workspace  # the graph holds them

    ran: list[bool] = []
    context.copy(x, hidden_states(QWEN, "input"), stream=stream)
    start.record(stream)
    graph.launch(stream)
    end.record(stream)
    end.wait(stream)
    stream.call_host(lambda: ran.append(True))
    stream.synchronize()
    assert worst_error(y.numpy(), EXPECTED) < BF16_TOLERANCE
    assert ran == [True] and end.microseconds_since(start) > 0


@pytest.mark.parametrize("format", [shunt.Format.BF16, shunt.Format.MXFP8, shunt.Format.MXFP4], ids=lambda f: f.name)
def test_own_weights_and_routing(context: shunt.Context, format: shunt.Format) -> None:
    x, gate, up, down = (
        integers(5, 64) / 8,
        integers(3, 32, 64, seed=1),
        integers(3, 32, 64, seed=2),
        integers(3, 64, 32),
    )
    ids = np.array([[0, 1], [2, 0], [1, -1], [2, 2], [0, 2]], "int32")
    shares = np.where(ids < 0, 0, 0.5).astype("float32")
    g, u = (np.einsum("tknh,th->tkn", matrix[ids], x) for matrix in (gate, up))
    expected = np.einsum("tk,tkhn,tkn->th", shares, down[ids], g / (1 + np.exp(-g)) * u)

    config = shunt.GemmConfig(tile_m=32)
    desc = shunt.MoeDesc(
        max_tokens=8, hidden=64, intermediate=32, num_experts=3, top_k=2, format=format, down_config=config
    )
    moe = shunt.Moe(context, desc)
    stored = [upload_weights(context, matrix, format) for matrix in (gate, up, down)]
    weights = shunt.MoeWeights(gate=stored[0], up=stored[1], down=stored[2])
    y = moe(context.upload(bf16_bits(x)), weights, ids=context.upload(ids), route_weights=context.upload(shares))
    assert y.dtype == "uint16"
    assert worst_error(y.view(y.shape, shunt.DType.BF16).numpy(), expected) < BF16_TOLERANCE
    assert moe.config(5)[1].tile_m == 32
    assert moe.role_split.hidden == 64


def test_weights_in_arrays_can_be_copied_and_pickled(context: shunt.Context) -> None:
    desc = shunt.MoeDesc(max_tokens=3, hidden=128, intermediate=128, num_experts=2, top_k=2)
    moe = shunt.Moe(context, dataclasses.replace(desc, dtype=shunt.DType.F32, format=shunt.Format.FP8))
    gate, up, down = (upload_weights(context, integers(2, 128, 128, seed=seed), shunt.Format.FP8) for seed in range(3))
    weights = shunt.MoeWeights(gate=gate, up=up, down=down, router=shunt.Router(context.upload(integers(2, 128))))
    x = context.upload(integers(3, 128, seed=3))
    expected = moe(x, weights).numpy()
    assert expected.any()
    for other in (copy.copy(weights), copy.deepcopy(weights), pickle.loads(pickle.dumps(weights))):
        assert np.array_equal(moe(x, other).numpy(), expected)
    assert copy.deepcopy(x).address != x.address
