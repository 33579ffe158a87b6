import copy
import pickle
import queue
import re
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import cast

import numpy as np
import pytest
import shunt
from numpy.testing import assert_allclose, assert_array_equal
from shunt import DType, Format
from support import ROOT, Rank, bf16_bits, integers, make_ranks, run_together, upload_weights

Job = Callable[[], shunt.Array]


def job(output: shunt.Array, *calls: Callable[[], None]) -> Job:
    def run() -> shunt.Array:
        for call in calls:
            call()
        return output

    return run


@pytest.mark.parametrize("dim", [None, 0, -1])
def test_reduce_scatter(backend: shunt.Backend, dim: int | None) -> None:
    def prepare(rank: Rank) -> Job:
        desc = shunt.ReduceScatterDesc(shape=(9, 7), dim=dim, dtype=DType.F32)
        plan = shunt.ReduceScatter(rank.context, desc, rank.mesh)
        x, y = rank.mesh.empty((5, 7), DType.F32), rank.context.empty(plan.output_shape((5, 7)), DType.F32)
        rank.context.copy(x, integers(5, 7, seed=rank.index), stream=rank.stream)
        return job(y, lambda: plan(x, y, stream=rank.stream))

    total = integers(5, 7, seed=0) + integers(5, 7, seed=1)
    parts = run_together(make_ranks(backend), prepare)
    assert_array_equal(np.concatenate(parts, dim or 0), total.ravel() if dim is None else total)


def test_collectives_in_place(backend: shunt.Backend) -> None:
    def prepare(rank: Rank) -> Job:
        context, stream = rank.context, rank.stream
        reduce = shunt.AllReduce(context, shunt.AllReduceDesc(max_elements=99, dtype=DType.F32), rank.mesh)
        scatter = shunt.ReduceScatter(context, shunt.ReduceScatterDesc(shape=(6, 7), dim=0, dtype=DType.F32), rank.mesh)
        gather = shunt.AllGather(context, shunt.AllGatherDesc(shape=(3, 7), element_bytes=4), rank.mesh)
        x = context.upload(integers(6, 7, seed=rank.index))
        part = x[3 * rank.index : 3 * rank.index + 3]
        return job(
            x,
            lambda: reduce(x, x, stream=stream),
            lambda: scatter(x, part, stream=stream),
            lambda: gather(part, x, stream=stream),
        )

    for result in run_together(make_ranks(backend), prepare):
        assert_array_equal(result, 2 * (integers(6, 7, seed=0) + integers(6, 7, seed=1)))


def test_transpose_weights(backend: shunt.Backend) -> None:
    context = shunt.Context(backend)
    stored = integers(6 * 70, 10, seed=1).reshape(6, 70, 10)
    out = context.empty((6, 10, 70), DType.F32)
    shunt.transpose_weights(context, context.upload(stored), out)
    assert_array_equal(out.numpy(), stored.transpose(0, 2, 1))

    codes = context.upload(np.array([[0x21, 0x43], [0x65, 0x87]], np.uint8))
    turned = context.empty((4, 1), "uint8")
    shunt.transpose_weights(context, codes, turned, four_bit=True)
    assert turned.numpy().ravel().tolist() == [0x51, 0x62, 0x73, 0x84]
    with pytest.raises(ValueError, match="out"):
        shunt.transpose_weights(context, codes, turned)


def test_pack_weights(context: shunt.Context) -> None:
    values = integers(2, 16, 96, seed=1)
    stored = upload_weights(context, values, Format.MXFP4)
    converted = shunt.convert_weights(values, Format.MXFP4_PACKED)
    apart = shunt.pack_weights(context, stored, Format.MXFP4_PACKED, out=context.empty((2, 16, 48), "uint8"))
    packed = shunt.pack_weights(context, stored, shunt.format_info(Format.MXFP4).packed)
    assert packed.data is stored.data and packed.scales is stored.scales and packed.format == Format.MXFP4_PACKED
    expected, in_place, elsewhere = (cast(shunt.Array, each.data).numpy() for each in (converted, packed, apart))
    assert_array_equal(in_place, expected)
    assert_array_equal(elsewhere, expected)
    with pytest.raises(ValueError, match="weights are MXFP4_PACKED, but MXFP4_W4A8 is packed from MXFP4"):
        shunt.pack_weights(context, packed, Format.MXFP4_W4A8)
    with pytest.raises(TypeError, match="no file format"):
        pickle.dumps(packed)
    assert copy.deepcopy(shunt.Weights(expected, Format.MXFP4_PACKED)).format == Format.MXFP4_PACKED


def test_portable_path(backend: shunt.Backend) -> None:
    info = shunt.Context(backend, code_path=shunt.CodePath.PORTABLE, shared_bytes=99 * 1024).info
    assert (info.code_path, info.shared_bytes) == (shunt.CodePath.PORTABLE, 99 * 1024)


def test_limit_tokens(backend: shunt.Backend) -> None:
    context = shunt.Context(backend)
    plan = shunt.Dispatch(context, shunt.DispatchDesc(max_tokens=4, hidden=16, num_experts=2, top_k=1))
    plan.limit_tokens(4)
    with pytest.raises(ValueError, match="the plan was made for no more"):
        plan.limit_tokens(5)


def test_ranks_form_hosts() -> None:
    context = shunt.Context(shunt.Backend.CPU)
    descs = [shunt.MeshDesc(rank=rank, num_ranks=4, ranks_per_host=2, exchange_bytes=1 << 20) for rank in range(4)]
    meshes = [shunt.Mesh(context, desc) for desc in descs]
    shunt.connect_local(meshes)
    assert (meshes[0].desc.ranks_per_host, meshes[0].desc.exchange_bytes) == (2, 1 << 20)
    peers = [meshes[0].peer(rank) for rank in (1, 2)]
    assert [(peer.transport, peer.host) for peer in peers] == [(shunt.Transport.PEER, 0), (shunt.Transport.NCCL, 1)]

    desc = shunt.DispatchDesc(max_tokens=40, hidden=16, num_experts=4, top_k=1)
    plan = shunt.Dispatch(context, desc, meshes[0])
    assert plan.sizes == shunt.Dispatch.query_sizes(desc, descs[0])
    assert plan.sizes != shunt.Dispatch.query_sizes(desc, shunt.MeshDesc(rank=0, num_ranks=4))
    plan.send_exact_sizes()
    with pytest.raises(ValueError, match="shunt_moe_plan"):
        shunt.AllReduce(context, shunt.AllReduceDesc(max_elements=8)).send_exact_sizes()


def test_all_gather_of_uneven_shards_in_each_column(backend: shunt.Backend) -> None:
    shards = [integers(3, 2 + index // 2, seed=index) for index in range(4)]

    def prepare(rank: Rank) -> Job:
        desc = shunt.AllGatherDesc(
            shape=shards[rank.index].shape,
            dim=1,
            shard_lengths=(2, 3),
            element_bytes=4,
            cluster_axis=shunt.ClusterAxis.AXIS_0,
            topology=shunt.Topology.RING,
            memory_config=shunt.MemoryConfig(memory=shunt.Memory.PINNED_HOST),
        )
        plan = shunt.AllGather(rank.context, desc, rank.mesh)
        assert plan.schedule.topology == shunt.Topology.RING
        x = rank.context.upload(shards[rank.index])
        y = rank.context.empty(plan.output_shape(), DType.F32, shunt.Memory.PINNED_HOST)
        return job(y, lambda: plan(x, y, stream=rank.stream))

    for index, gathered in enumerate(run_together(make_ranks(backend, 4, columns=2), prepare)):
        assert_array_equal(gathered, np.concatenate(shards[index % 2 :: 2], 1))


def test_gemm_reduce_scatter(backend: shunt.Backend) -> None:
    a, b = integers(2, 5, 32), integers(2, 16, 32, seed=1)

    def prepare(rank: Rank) -> Job:
        desc = shunt.GemmReduceScatterDesc(max_rows=8, n=16, k=32, c_dtype=DType.F32)
        plan = shunt.GemmReduceScatter(rank.context, desc, rank.mesh)
        own_a, own_b = (rank.context.upload(bf16_bits(operand[rank.index])) for operand in (a, b))
        y = rank.context.empty(plan.output_shape(5), DType.F32)
        return job(y, lambda: plan(own_a, own_b, y, stream=rank.stream))

    assert_array_equal(np.concatenate(run_together(make_ranks(backend), prepare)), np.einsum("rmk,rnk->mn", a, b))


def test_dispatch_in_halves_then_combine(backend: shunt.Backend) -> None:
    x = integers(2, 3, 16)
    ids, shares = np.array([[0, 3], [2, 1], [3, -1]], "int32"), np.array([[1, 2], [0.5, 0.25], [4, 9]], "float32")

    def prepare(rank: Rank) -> Job:
        context, stream = rank.context, rank.stream
        desc = shunt.DispatchDesc(max_tokens=3, hidden=16, num_experts=4, top_k=2, dtype=DType.F32)
        dispatch = shunt.Dispatch(context, desc, rank.mesh)
        back = shunt.CombineDesc(max_tokens=3, hidden=16, num_slots=4, top_k=2, dtype=DType.F32)
        combine = shunt.Combine(context, back, rank.mesh)
        rows, y = context.empty((dispatch.capacity, 16), DType.BF16), context.empty((3, 16), DType.F32)
        shapes = (dispatch.local_slots + 1, (dispatch.capacity, 3), (3, 2))
        ledger = shunt.Ledger(*(context.empty(shape, "int32") for shape in shapes))
        tokens, choices, weights = map(context.upload, (x[rank.index], ids, shares))
        return job(
            y,
            lambda: dispatch(tokens, choices, rows, ledger, phase=shunt.Phase.SEND, stream=stream),
            lambda: dispatch(tokens, choices, rows, ledger, phase=shunt.Phase.RECEIVE, stream=stream),
            lambda: combine(rows, ledger, weights, y, stream=stream),
        )

    assert_array_equal(run_together(make_ranks(backend), prepare), x * np.array([[3], [0.75], [4]]))


def test_route_from_logits_and_from_tokens(context: shunt.Context) -> None:
    x, matrix = integers(4, 16) / 4, integers(6, 16, seed=1)
    logits = x @ matrix.T
    best = np.argsort(-logits, axis=1, kind="stable")[:, :2]
    scores = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    route = shunt.Route(context, shunt.RouteDesc(max_tokens=4, hidden=16, num_experts=6, top_k=2, dtype=DType.F32))
    for from_logits in (True, False):
        ids, weights = context.empty((4, 2), "int32"), context.empty((4, 2), "float32")
        if from_logits:
            route(ids=ids, weights=weights, logits=context.upload(logits))
        else:
            route(ids=ids, weights=weights, input=context.upload(x), router=shunt.Router(context.upload(matrix)))
        assert_array_equal(ids.numpy(), best)
        assert_allclose(weights.numpy(), np.take_along_axis(scores, best, 1), rtol=1e-5)


@pytest.mark.parametrize("format", list(Format), ids=lambda format: format.name)
def test_ragged_gemm(context: shunt.Context, format: Format) -> None:
    a, b = integers(5, 160), integers(2, 24, 160, seed=1)
    rows = shunt.Rows(context.upload(bf16_bits(a)))
    if format.name.startswith("INT4"):
        b[..., ::32] = 7  # so that every group's scale is 1
    if format == Format.NVFP4_W4A8:
        b[..., ::16] = 3  # so that all blocks have one scale, and no weight is rounded
    if shunt.format_info(format).activations == Format.FP8:
        rows = shunt.Rows(context.empty((5, 160), "uint8"), context.empty((5, 2), "float32"))
        desc = shunt.QuantizeDesc(max_rows=5, width=160, format=Format.FP8, dtype=DType.F32)
        shunt.Quantize(context, desc)(context.upload(a), rows)
    gemm = shunt.Gemm(context, shunt.GemmDesc(num_groups=2, max_rows=8, n=24, k=160, format=format, c_dtype=DType.F32))
    c = context.empty((5, 24), DType.F32)
    gemm(rows, upload_weights(context, b, format), c, offsets=context.upload(np.array([0, 2, 5], "int32")))
    # The codes are exact. FP8's tensor cores keep about 14 bits of a sum, whose terms here reach 4 and total under 128.
    assert_allclose(c.numpy(), np.concatenate([a[:2] @ b[0].T, a[2:] @ b[1].T]), atol=128 / 2**11)
    assert gemm.config().tile_m > 0


def test_masked_and_general_gemm(context: shunt.Context) -> None:
    a, b = integers(2, 4, 16), integers(2, 8, 16, seed=1)
    expected = np.einsum("gmk,gnk->gmn", a, b)
    expected[0, 3:] = 0
    a_array, b_array = context.upload(bf16_bits(a)), context.upload(bf16_bits(b))
    c = context.empty((2, 4, 8), DType.F32)

    context.fill(c, 0)
    desc = shunt.GemmDesc(num_groups=2, max_rows=4, n=8, k=16, layout=shunt.GemmLayout.MASKED, c_dtype=DType.F32)
    masked = shunt.Gemm(context, desc)
    masked(a_array, b_array, c, counts=context.upload(np.array([3, 4], "int32")))
    assert_array_equal(c.numpy(), expected)

    context.fill(c, 0)
    general = shunt.Gemm(context, shunt.GemmDesc(num_groups=2, layout=shunt.GemmLayout.GENERAL, c_dtype=DType.F32))
    problems = context.upload(np.array([[3, 8, 16, 1], [4, 8, 16, 1]], "int32"))
    pointers = [context.upload(np.array([array.address, array[1:].address])) for array in (a_array, b_array, c)]
    general.general(problems, *pointers)
    assert_array_equal(c.numpy(), expected)


def test_connecting_by_tickets_and_by_a_callback(backend: shunt.Backend) -> None:
    ranks = make_ranks(backend)
    tickets = [rank.mesh.export() for rank in ranks]
    for rank in ranks:
        rank.mesh.connect(tickets)
        assert rank.mesh.desc.transport == shunt.Transport.PEER
        assert rank.mesh.peer(1 - rank.index) == shunt.PeerInfo(
            transport=shunt.Transport.PEER, fallback_reason="", host=0, nccl_bytes_sent=0, relayed_bytes=0
        )
        with pytest.raises(shunt.InvalidArgumentError, match="rank"):
            rank.mesh.peer(2)

    inboxes: list[queue.Queue[bytes]] = [queue.Queue(), queue.Queue()]

    def connect(rank: Rank) -> shunt.Transport:
        def all_gather(mine: bytes) -> list[bytes]:
            inboxes[1 - rank.index].put(mine)
            return [mine, inboxes[rank.index].get(timeout=30)][:: 1 - 2 * rank.index]

        rank.mesh.connect_with(all_gather)
        return rank.mesh.desc.transport

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(connect, make_ranks(backend))) == [shunt.Transport.PEER] * 2


def test_version_is_the_projects() -> None:
    assert re.findall(r"^  version: '(.*)'", (ROOT / "meson.build").read_text(encoding="utf-8"), re.M) == [
        shunt.__version__
    ]


def test_two_ranks_example() -> None:
    printed = subprocess.check_output([sys.executable, ROOT / "examples/two_ranks.py"], text=True)
    assert printed == "rank 0: y = 2.5 2.5 ...\nrank 1: y = 1.5 1.5 ...\n"


def test_format_info() -> None:
    assert [shunt.format_info(format).name for format in Format] == [format.name.lower() for format in Format]
    assert shunt.format_info(Format.FP8) == shunt.FormatInfo(
        name="fp8",
        code_bits=8,
        width_multiple=16,
        scale_bytes=4,
        block_width=128,
        weight_block_rows=128,
        has_tensor_scale=False,
        activations=Format.FP8,
        stored=Format.FP8,
        packed=Format.FP8,
        w4a8=Format.FP8,
    )
    nvfp4 = shunt.format_info(Format.NVFP4)
    assert (nvfp4.codes_per_element, nvfp4.weight_scales_shape(24, 160), nvfp4.has_tensor_scale) == (2, (24, 10), True)


def test_only_a_fallback_has_a_reason() -> None:
    chosen = shunt.Context().info
    assert (chosen.fallback_reason != "") == (chosen.backend == shunt.Backend.CPU)
    assert shunt.Context(shunt.Backend.CPU).info.fallback_reason == ""


def test_a_plan_takes_batch_invariant(context: shunt.Context) -> None:
    desc = shunt.MoeDesc(max_tokens=4, hidden=128, intermediate=128, num_experts=4, top_k=2, batch_invariant=True)
    assert shunt.Moe(context, desc).sizes == shunt.Moe.query_sizes(desc)


def test_building_blocks() -> None:
    assert shunt.version() >= 10000 and shunt.device_count() >= 0
    assert [shunt.partition(10, rank, 4).rank_units for rank in range(4)] == [3, 3, 2, 2]
    assert shunt.RoleSplit(hidden=7168, block_size=1024, flag=True).query().n_warps == 32
    assert shunt.epilogue_info(DType.BF16).stage_n > 0
    scheduler = shunt.Scheduler(problems=[(200, 64, 256, 1)], tile_m=128, tile_n=128, tile_k=128, num_stages=2, grid=1)
    assert scheduler.count_tiles() == 2
    assert [(item.m, item.k_tile_count) for item in scheduler.walk(0)] == [(0, 2), (1, 2)]


def test_tensor_file_round_trip(tmp_path: Path) -> None:
    path = tmp_path / "données 🚂.safetensors"
    shunt.write_tensor(path, "x", integers(2, 3, 4))
    assert_array_equal(shunt.read_tensor(path, "x").numpy(), integers(2, 3, 4))
