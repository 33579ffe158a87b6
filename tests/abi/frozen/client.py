"""A program written against version 1.0 of the Python package. NEVER EDIT IT: every later version must run it as it is.

python client.py tests/data/checkpoints/qwen3_moe

It runs on the CPU backend, and checks only what the contract promises: no message's text, and no planner's choice.
"""

import dataclasses
import queue
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import shunt
from numpy.testing import assert_allclose, assert_array_equal
from shunt import DType, Format

FOLDER = Path(sys.argv[1])
WIDTH = 128
CONFIG = shunt.GemmConfig(tile_m=32, cta_group=0, pipeline_stages=0, split_k=0, band=0, grid=0)


def integers(*shape: int, seed: int = 0) -> Any:
    """Every format holds these exactly, and F32 holds their sums of products."""
    index = np.arange(np.prod(shape))
    return ((index * index // 3 + index * 7 + seed) % 5 - 2).astype("float32").reshape(shape)


def bf16(values: Any) -> Any:
    return (np.asarray(values, "float32").view("uint32") >> 16).astype("uint16")


def i32(*values: Any) -> Any:
    return np.array(values, "int32")


def f32(*values: Any) -> Any:
    return np.array(values, "float32")


def diagonals(*values: float) -> Any:
    return bf16([value * np.eye(WIDTH) for value in values])


def raised(call: Callable[[], object]) -> Any:
    try:
        call()
    except Exception as error:
        return error
    raise AssertionError("the call raised nothing")


def cpu() -> shunt.Context:
    return shunt.Context(shunt.Backend.CPU, device=0, sm_budget=0, cpu_threads=1)


def two_meshes() -> list[shunt.Mesh]:
    desc = shunt.MeshDesc(rank=0, num_ranks=2, columns=0, transport=shunt.Transport.AUTO, timeout_ms=60000)
    return [shunt.Mesh(cpu(), dataclasses.replace(desc, rank=rank)) for rank in range(2)]


def on_two_ranks(work: Callable[[int, shunt.Context, shunt.Mesh, Callable[[], None]], Any]) -> list[Any]:
    inboxes: list[queue.Queue[bytes]] = [queue.Queue(), queue.Queue()]

    def run(mesh: shunt.Mesh) -> Any:
        rank = mesh.desc.rank

        def all_gather(mine: bytes) -> list[bytes]:
            inboxes[1 - rank].put(mine)
            theirs = inboxes[rank].get(timeout=60)
            return [theirs, mine] if rank else [mine, theirs]

        return work(rank, mesh.context, mesh, lambda: mesh.connect_with(all_gather=all_gather))

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(run, two_meshes()))


def enumerations() -> None:
    members = {
        shunt.Activation: "SWIGLU GEGLU GEGLU_TANH GPT_OSS",
        shunt.Backend: "AUTO CUDA CPU",
        shunt.ClusterAxis: "NONE AXIS_0 AXIS_1",
        shunt.CombineMode: "ORDERED REDUCE",
        shunt.DType: "BF16 F16 F32",
        shunt.Epilogue: "STORE REDUCE",
        shunt.Format: "BF16 FP8 MXFP8 MXFP4 NVFP4",
        shunt.GemmLayout: "RAGGED MASKED GENERAL",
        shunt.Memory: "DEVICE PINNED_HOST",
        shunt.Phase: "BOTH SEND RECEIVE",
        shunt.Scoring: "SOFTMAX SIGMOID",
        shunt.Toggle: "AUTO ON OFF",
        shunt.TokenMode: "SHARDED REPLICATED REPLICATED_SCATTER",
        shunt.Topology: "AUTO RING LINEAR DIRECT",
        shunt.Transport: "AUTO PEER NCCL",
    }
    for kind, names in members.items():
        assert all(kind[name] == value for value, name in enumerate(names.split())), kind
    statuses = "INVALID_ARGUMENT UNSUPPORTED OUT_OF_MEMORY FILE BACKEND MISMATCH BAD_INPUT OVERFLOW TIMEOUT ABORTED INTERNAL"
    assert [shunt.Status[name] for name in statuses.split()] == list(range(1, 12))


def errors() -> None:
    for kind, builtin, status in [
        (shunt.InvalidArgumentError, ValueError, shunt.Status.INVALID_ARGUMENT),
        (shunt.UnsupportedError, NotImplementedError, shunt.Status.UNSUPPORTED),
        (shunt.OutOfMemoryError, MemoryError, shunt.Status.OUT_OF_MEMORY),
        (shunt.FileError, OSError, shunt.Status.FILE),
        (shunt.PeerTimeoutError, TimeoutError, shunt.Status.TIMEOUT),
    ]:
        assert issubclass(kind, shunt.Error) and issubclass(kind, builtin) and kind.status == status
    assert isinstance(raised(lambda: shunt.Checkpoint(FOLDER / "absent")), shunt.FileError)
    no_experts = shunt.RouteDesc(max_tokens=1, num_experts=0, top_k=1)
    assert isinstance(raised(lambda: shunt.Route(cpu(), no_experts)), shunt.InvalidArgumentError)
    assert isinstance(raised(lambda: shunt.Moe(cpu(), no_experts)), TypeError)


def contexts_and_arrays() -> None:
    assert shunt.version() >= 10000 and shunt.device_count() >= 0
    assert shunt.Context().info.backend in (shunt.Backend.CPU, shunt.Backend.CUDA)
    context = shunt.Context(backend=shunt.Backend.CPU, cpu_threads=1)
    info = context.info
    assert info == shunt.ContextInfo(
        name=info.name, memory_bytes=info.memory_bytes, backend=shunt.Backend.CPU, device=0, sm_count=0, sm_budget=1
    )

    tensor: shunt.Tensor = integers(4, 8)
    array: shunt.Array = context.upload(tensor=tensor)
    assert (array.shape, array.dtype, array.nbytes) == ((4, 8), "float32", 128)
    assert array[1:3].address == array.address + 32
    assert_array_equal(array.view(shape=8, dtype=DType.F32, offset=32).numpy(), integers(4, 8)[1])
    assert_array_equal(array.view((2, 4), "float32", 64).numpy(), integers(8, 4)[4:6])
    assert_array_equal(np.from_dlpack(array), tensor)
    assert_array_equal(np.asarray(array), tensor)

    pinned = context.empty(shape=(4, 8), dtype="float32", memory=shunt.Memory.PINNED_HOST)
    context.copy(destination=pinned, source=array, stream=None)
    assert_array_equal(pinned.numpy(), tensor)
    octets = context.empty(3, "uint8", shunt.Memory.DEVICE)
    context.fill(destination=octets, byte=7, stream=None)
    assert_array_equal(octets.numpy(), [7, 7, 7])


def streams_events_and_graphs() -> None:
    context = cpu()
    stream = shunt.Stream(context=context)
    any_stream: shunt.AnyStream = stream
    assert stream.context is context and stream.cuda_stream != 0
    source, target, seen = i32(0), i32(0), []
    with stream.capture() as graph:
        context.copy(target, source, stream=any_stream)
    assert isinstance(graph, shunt.Graph)
    start, end = shunt.Event(context), shunt.Event(context=context)
    start.record(stream)
    for byte in (1, 2):
        context.fill(source, byte, stream=stream)
        graph.launch(stream=stream)
        stream.call_host(function=lambda: seen.append(int(target[0])))
    end.record(stream=stream)
    end.wait(stream=stream)
    stream.synchronize()
    assert seen == [0x01010101, 0x02020202] and end.microseconds_since(start=start) >= 0 and end.context is context


def building_blocks() -> None:
    assert shunt.partition(10, 2, 4).rank_unit_start == 6
    flat = shunt.partition(
        axis_size=8219, rank=3, num_ranks=8, unit_numel=0, dtype=DType.BF16, threads_per_gpu=64, thread=2
    )
    assert flat == shunt.Partition(
        axis_size=1027, unit_numel=8, axis_part=128, axis_remainder=3, stride=512, tail=3, rank_unit_start=387,
        rank_units=128, rank_num_elements=1024, rank_part=1024, rank_start=3096, rank_end=4120, thr_local_start=16,
    )
    roles = shunt.RoleSplit(hidden=6144, block_size=384, flag=True, n_trips=3)
    assert roles.query(thread=5) == shunt.RoleSplitInfo(
        enabled=True, n_warps=12, n_publisher_warps=4, n_copy_warps=8, n_copy_threads=256, n_items=768, n_trips=3,
        is_copy_role=True, copy_role_index=5, is_publisher_role=False, publisher_role_index=-8,
    )
    scheduler = shunt.Scheduler(
        problems=[(32, 32, 64, 1), (48, 48, 96, 1)], tile_m=16, tile_n=16, tile_k=32, max_groups=2, cta_group=1,
        num_stages=2, grid=4, band=0,
    )
    assert scheduler.count_tiles() == 13
    items = list(scheduler.walk(block=1))
    assert [(item.group, item.m, item.n) for item in items] == [(0, 1, 0), (1, 1, 0), (1, 2, 1)]
    assert items[2] == shunt.WorkItem(group=1, m=2, n=1, l=0, k_tile_count=3, group_changed=False)
    staging = shunt.epilogue_info(c_dtype=DType.F32)
    assert staging.stage_n * 4 == staging.swizzle and staging == shunt.EpilogueInfo(
        tma_bm=staging.tma_bm, stage_n=staging.stage_n, swizzle=staging.swizzle, num_buffers=staging.num_buffers
    )


def tensor_files() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "x.safetensors")
        shunt.write_tensor(path=path, name="x", tensor=integers(2, 3))
        assert_array_equal(shunt.read_tensor(path=str(path), name="x").numpy(), integers(2, 3))
        shunt.write_tensor(str(path), "y", bf16(integers(4)))
        assert_array_equal(shunt.read_tensor(path, "y").numpy(), integers(4))


def route() -> None:
    desc = shunt.RouteDesc(
        max_tokens=1, hidden=8, num_experts=4, top_k=2, dtype=DType.F32, scoring=shunt.Scoring.SOFTMAX,
        renormalize=True, num_groups=0, top_groups=0, routed_scale=2.0,
    )
    context = cpu()
    plan = shunt.Route(context=context, desc=desc, own_workspace=False)
    assert isinstance(plan, shunt.Plan) and plan.desc == desc and plan.context is context
    assert shunt.Route.query_sizes(desc=desc) == shunt.Sizes(workspace_bytes=plan.sizes.workspace_bytes, peer_bytes=0)
    workspace = context.empty(plan.sizes.workspace_bytes, "uint8")
    ids, weights = i32([0, 0]), f32([0, 0])
    plan(ids=ids, weights=weights, logits=f32([0, 0, 1, 2]), workspace=workspace, stream=None)
    assert_array_equal(ids, [[3, 2]])
    assert_allclose(weights, [[1.462117, 0.537883]], atol=1e-5)
    parts = context.upload(np.eye(4, 8, dtype="float32")), f32(0, 1, 0, 0), f32(9, 0, 0, 0)
    for router in (shunt.Router(*parts), shunt.Router(matrix=parts[0], logit_bias=parts[1], choice_bias=parts[2])):
        plan(ids=ids, weights=weights, input=context.upload(f32([2, 1, 1, 1, 0, 0, 0, 0])), router=router, workspace=workspace)
        assert_array_equal(ids, [[0, 1]])
        assert_allclose(weights, [[1, 1]], atol=1e-5)


def quantize_and_gemm() -> None:
    context, a, b, bias = cpu(), integers(5, 160), integers(2, 24, 160, seed=1), integers(2, 24, seed=2)
    expected = np.concatenate([a[:2] @ b[0].T + bias[0], a[2:] @ b[1].T + bias[1]])
    for format in (Format.BF16, Format.FP8, Format.MXFP8, Format.MXFP4, Format.NVFP4):
        rows = shunt.Rows(context.empty((5, 160), DType.BF16), None, None)
        if format == Format.FP8:
            rows = shunt.Rows(data=context.empty((5, 160), "uint8"), scales=np.empty((5, 2), "float32"), tensor_scale=None)
        encoding = shunt.QuantizeDesc(max_rows=5, width=160, format=Format(format == Format.FP8), dtype=DType.F32)
        shunt.Quantize(context, encoding)(input=context.upload(a), out=rows, stream=None)
        host = shunt.convert_weights(source=b, format=format)
        weights = shunt.Weights(host.data, host.format, host.scales, host.tensor_scales, bias)
        desc = shunt.GemmDesc(
            num_groups=2, max_rows=8, n=24, k=160, layout=shunt.GemmLayout.RAGGED, format=format, c_dtype=DType.F32,
            epilogue=shunt.Epilogue.STORE, config=CONFIG,
        )
        gemm, c = shunt.Gemm(context, desc), context.empty((5, 24), DType.F32)
        assert gemm.config(expected_rows=5).tile_m == 32 and shunt.Gemm.query_sizes(desc) == gemm.sizes
        gemm(a=rows, b=weights, out=c, offsets=i32(0, 2, 5), counts=None, expected_rows=5, workspace=None, stream=None)
        assert_allclose(c.numpy(), expected, atol=0.01)
    assert shunt.Quantize.query_sizes(encoding).workspace_bytes == 0


def masked_and_general_gemm() -> None:
    context, a, b = cpu(), integers(2, 4, 16), integers(2, 8, 16, seed=1)
    expected = np.einsum("gmk,gnk->gmn", a, b)
    expected[0, 3:] = 0
    arrays = context.upload(bf16(a)), context.upload(bf16(b)), context.upload(np.zeros((2, 4, 8), "float32"))
    desc = shunt.GemmDesc(num_groups=2, max_rows=4, n=8, k=16, layout=shunt.GemmLayout.MASKED, c_dtype=DType.F32)
    shunt.Gemm(context, desc)(*arrays, counts=i32(3, 4))
    assert_array_equal(arrays[2].numpy(), expected)

    desc = shunt.GemmDesc(num_groups=2, layout=shunt.GemmLayout.GENERAL, c_dtype=DType.F32, epilogue=shunt.Epilogue.REDUCE)
    gemm, problems = shunt.Gemm(context, desc), i32([3, 8, 16, 1], [4, 8, 16, 1])
    pointers = [np.array([array.address, array[1:].address]) for array in arrays]
    gemm.general(problems, *pointers)
    gemm.general(
        problems=problems, a_pointers=pointers[0], b_pointers=pointers[1], c_pointers=pointers[2], a_scale_pointers=None,
        b_scale_pointers=None, row_strides=np.array([[16, 16, 8]] * 2), expected_rows=7, workspace=None, stream=None,
    )
    assert_array_equal(arrays[2].numpy(), 3 * expected)


def layer_with_own_weights() -> None:
    """On a row of ones, expert e gives e + 1 and the shared expert gives 8."""
    desc = shunt.MoeDesc(
        max_tokens=1, hidden=WIDTH, intermediate=WIDTH, shared_intermediate=WIDTH, receive_capacity=0, num_experts=4,
        top_k=2, dtype=DType.F32, format=Format.BF16, activation=shunt.Activation.SWIGLU, activation_limit=0.0,
        combine=shunt.CombineMode.ORDERED, token_mode=shunt.TokenMode.SHARDED, scoring=shunt.Scoring.SIGMOID,
        renormalize=True, num_groups=0, top_groups=0, routed_scale=1.0, num_slots=4, max_replicas=1,
        role_split=shunt.Toggle.OFF, block_size=0, n_trips=0, gate_up_config=CONFIG, down_config=shunt.GemmConfig(),
    )
    context = cpu()
    moe = shunt.Moe(context=context, desc=desc, mesh=None, own_workspace=True)
    gate_up, down = moe.config(num_tokens=1)
    assert gate_up.tile_m == 32 and down.tile_m > 0 and moe.local_slots == 4
    assert moe.role_split.hidden == WIDTH and not moe.role_split.flag
    gate, up = context.upload(diagonals(*[16] * 4)), context.upload(diagonals(*[1 / 16] * 4))
    weights = shunt.MoeWeights(
        gate=gate,
        up=shunt.Weights(up),
        down=shunt.Weights(data=context.upload(diagonals(1, 2, 3, 4)), format=Format.BF16, scales=None, tensor_scales=None, bias=None),
        shared_gate=gate[:1],
        shared_up=up[:1],
        shared_down=context.upload(diagonals(8)[0]),
        router=shunt.Router(context.upload(np.zeros((4, WIDTH), "float32"))),
    )
    x, slots, load = context.upload(np.ones((1, WIDTH), "float32")), i32([0], [1], [2], [3]), np.zeros(4, "int64")
    y = moe(
        input=x, weights=weights, out=context.empty((1, WIDTH), DType.F32), ids=i32([2, 3]), route_weights=f32([0.25, 0.75]),
        logits=None, expert_map=slots, expert_load=load, workspace=None, stream=None,
    )
    assert_array_equal(y.numpy(), np.full((1, WIDTH), 11.75))
    assert_array_equal(load, [0, 0, 1, 1])
    assert_allclose(moe(x, weights, logits=f32([0, 3, 0, 3]), expert_map=slots).numpy(), 11, atol=1e-4)
    assert_allclose(moe(x, weights, expert_map=slots).numpy(), 9.5, atol=1e-4)
    stream = shunt.Stream(context)
    moe(x, weights, ids=i32([0, 4]), route_weights=f32([1, 1]), expert_map=slots, stream=stream)
    stream.synchronize()
    assert raised(moe.poll).status == shunt.Status.BAD_INPUT


def checkpoint_on_two_ranks() -> None:
    checkpoint = shunt.Checkpoint(folder=FOLDER)
    assert checkpoint.info == shunt.CheckpointInfo(model_type="qwen3_moe", num_layers=1, first_moe_layer=0)
    desc = checkpoint.describe(layer=0, max_tokens=37, dtype=DType.BF16, format=Format.BF16)
    assert desc == checkpoint.describe(0, max_tokens=37) == checkpoint.describe(max_tokens=37)
    assert (desc.hidden, desc.intermediate, desc.num_experts, desc.top_k, desc.renormalize) == (128, 64, 8, 2, True)
    x, expected = (shunt.read_tensor(FOLDER / f"{name}.safetensors", "hidden_states") for name in ("input", "expected"))

    def work(rank: int, context: shunt.Context, mesh: shunt.Mesh, connect: Callable[[], None]) -> Any:
        reports = []
        layer: shunt.Layer = checkpoint.load(
            context=context, layer=0, rank=rank, num_ranks=2, format=Format.BF16, slot_experts=range(8),
            progress=lambda done, total: reports.append(done / total),
        )
        moe = shunt.Moe(context, desc, mesh)
        assert reports[-1] == 1 and moe.sizes == shunt.Moe.query_sizes(desc=desc, mesh=mesh.desc)
        connect()
        return moe(x[20 * rank : 20 * rank + 20], layer).numpy()

    context = cpu()
    for y in (np.concatenate(on_two_ranks(work)), shunt.Moe(context, desc)(x, checkpoint.load(context, 0)).numpy()):
        errors = np.linalg.norm(y - expected.numpy(), axis=1) / np.linalg.norm(expected.numpy(), axis=1)
        assert errors.shape == (37,) and (errors < 0.02).all()


def dispatch_and_combine() -> None:
    there = shunt.DispatchDesc(
        max_tokens=2, hidden=16, receive_capacity=6, num_experts=4, top_k=2, num_slots=0, max_replicas=0,
        dtype=DType.F32, format=Format.BF16, role_split=shunt.Toggle.AUTO, block_size=0, n_trips=0,
    )
    back = shunt.CombineDesc(
        max_tokens=2, hidden=16, receive_capacity=6, num_slots=4, top_k=2, row_dtype=DType.BF16, dtype=DType.F32
    )

    def work(rank: int, context: shunt.Context, mesh: shunt.Mesh, connect: Callable[[], None]) -> Any:
        dispatch, combine = shunt.Dispatch(context, there, mesh), shunt.Combine(context, back, mesh=mesh)
        assert (dispatch.capacity, dispatch.local_slots, dispatch.role_split.hidden) == (6, 2, 16)
        assert dispatch.sizes == shunt.Dispatch.query_sizes(there, mesh.desc)
        assert combine.sizes == shunt.Combine.query_sizes(back, mesh.desc)
        offsets, origins, routes = (context.empty(shape, "int32") for shape in (3, (6, 3), (2, 2)))
        rows, y = context.empty((6, 16), DType.BF16), context.empty((2, 16), DType.F32)
        x, ids, shares = context.upload(integers(2, 16, seed=rank)), i32([0, 3], [2, -1]), f32([1, 2], [3, 9])
        connect()
        ledger = shunt.Ledger(offsets, origins, routes)
        dispatch(x, ids, rows, ledger)
        combine(rows, ledger, shares, y)
        assert_array_equal(offsets.numpy(), [[0, 2, 2], [0, 2, 4]][rank])
        assert_array_equal(y.numpy(), 3 * x.numpy())
        ledger, doubled = shunt.Ledger(offsets=offsets, origins=origins, routes=routes), 2 * shares
        for phase in (shunt.Phase.SEND, shunt.Phase.RECEIVE):
            dispatch(
                input=x, ids=ids, rows=shunt.Rows(rows), ledger=ledger, expert_map=None, expert_load=None, phase=phase,
                workspace=None, stream=None,
            )
        combine(rows=rows, ledger=ledger, weights=doubled, out=y, phase=shunt.Phase.BOTH, stream=None)
        return y.numpy()

    assert_array_equal(on_two_ranks(work), [6 * integers(2, 16, seed=rank) for rank in range(2)])


def collectives() -> None:
    def work(rank: int, context: shunt.Context, mesh: shunt.Mesh, connect: Callable[[], None]) -> Any:
        scatter_desc = shunt.ReduceScatterDesc(
            shape=(5, 7), dim=-1, granularity=1, dtype=DType.F32, cluster_axis=shunt.ClusterAxis.NONE
        )
        scatter = shunt.ReduceScatter(context, scatter_desc, mesh)
        assert scatter.output_shape() == scatter.output_shape(shape=[5, 7]) == (5, 4 - rank)
        gather_desc = shunt.AllGatherDesc(
            shape=[5, 4 - rank], dim=1, element_bytes=4, shard_lengths=[4, 3], cluster_axis=shunt.ClusterAxis.AXIS_1,
            memory_config=shunt.MemoryConfig(strides=(7, 1), memory=shunt.Memory.DEVICE), topology=shunt.Topology.RING,
            num_links=1, num_workers=1, num_buffers_per_channel=2,
        )
        gather = shunt.AllGather(context, gather_desc, mesh)
        assert gather.output_shape() == (5, 7) and gather.output_shape(shard_lengths=(1, 1)) == (5, 2)
        assert gather.schedule == shunt.AllGatherSchedule(
            buffer_bytes=gather.schedule.buffer_bytes, bytes_per_link=gather.schedule.bytes_per_link,
            topology=shunt.Topology.RING, num_links=1, num_workers=1, num_buffers_per_channel=2, num_steps=1, num_peers=1,
        )
        fused_desc = shunt.GemmReduceScatterDesc(
            max_rows=8, n=16, k=32, format=Format.BF16, c_dtype=DType.F32, cluster_axis=shunt.ClusterAxis.NONE, config=CONFIG
        )
        fused = shunt.GemmReduceScatter(context, fused_desc, mesh)
        for plan in (scatter, gather, fused):
            assert plan.sizes == type(plan).query_sizes(plan.desc, mesh.desc)
        x, part = mesh.empty(shape=(5, 7), dtype=DType.F32), context.empty((5, 4 - rank), DType.F32)
        total, rows = context.empty((5, 7), DType.F32), context.empty(fused.output_shape(num_rows=5), DType.F32)
        context.copy(x, integers(5, 7, seed=rank))
        a, b = context.upload(bf16(integers(5, 32, seed=rank))), context.upload(bf16(integers(16, 32, seed=rank + 2)))
        connect()
        scatter(input=x, out=part, stream=None)
        gather(input=part, out=total, shard_lengths=(4, 3), stream=None)
        fused(a=a, b=b, out=rows, stream=None)
        by_keyword = total.numpy(), rows.numpy()
        scatter(x, part)
        gather(part, total)
        fused(shunt.Rows(a), shunt.Weights(b), rows)
        for array, earlier in zip((total, rows), by_keyword):
            assert_array_equal(array.numpy(), earlier)
        return by_keyword

    totals, rows = zip(*on_two_ranks(work))
    assert_array_equal(totals, [integers(5, 7) + integers(5, 7, seed=1)] * 2)
    assert_array_equal(np.concatenate(rows), sum(integers(5, 32, seed=r) @ integers(16, 32, seed=r + 2).T for r in range(2)))


def meshes() -> None:
    assert shunt.MeshDesc(rank=5, num_ranks=6, columns=2).group(cluster_axis=shunt.ClusterAxis.AXIS_0) == (2, 3)
    local, by_ticket = two_meshes(), two_meshes()
    shunt.connect_local(meshes=local)
    tickets = [mesh.export() for mesh in by_ticket]
    for mesh in by_ticket:
        mesh.connect(tickets=tickets)
    for mesh in local + by_ticket:
        mesh.poll()
        assert mesh.desc.transport == shunt.Transport.PEER
    local[0].abort()
    assert raised(local[0].poll).status == shunt.Status.ABORTED
    unconnected = shunt.Mesh(context=cpu(), desc=shunt.MeshDesc(rank=0, num_ranks=2))
    assert isinstance(raised(lambda: unconnected.connect_nccl(comm=0)), shunt.Error)


for part in (
    enumerations, errors, contexts_and_arrays, streams_events_and_graphs, building_blocks, tensor_files, route,
    quantize_and_gemm, masked_and_general_gemm, layer_with_own_weights, checkpoint_on_two_ranks, dispatch_and_combine,
    collectives, meshes,
):
    part()
print("the 1.0 program is right")
