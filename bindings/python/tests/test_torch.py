"""The layer under PyTorch: eager, traced, and with autograd and weights that move. They skip without PyTorch."""

import copy
import dataclasses
import gc
import io
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pytest
import shunt
from support import BF16_TOLERANCE, QWEN, hidden_states, make_ranks, worst_error

if TYPE_CHECKING:
    import torch
else:
    torch = pytest.importorskip("torch")

WIDTH = 128
DESC = shunt.MoeDesc(max_tokens=64, hidden=WIDTH, intermediate=WIDTH, num_experts=4, top_k=2)
EXPECTED = hidden_states(QWEN, "expected").numpy()


class Diagonal(torch.nn.Module):  # type: ignore[misc]
    """Expert e turns a row of c into a row of c * c * (e + 1), so the choices [2, 3] give 3.5 * c * c."""

    def __init__(self, context: shunt.Context, desc: shunt.MoeDesc = DESC, **options: Any) -> None:
        super().__init__()
        self.device = "cuda" if context.info.backend == shunt.Backend.CUDA else "cpu"
        eye = torch.eye(WIDTH, dtype=torch.bfloat16, device=self.device)
        self.fused = torch.nn.Parameter(torch.cat([16 * eye, eye / 16]).repeat(4, 1, 1), requires_grad=False)
        self.down = torch.nn.Parameter(torch.stack([(e + 1) * eye for e in range(4)]), requires_grad=False)
        self.moe = shunt.Moe(context, desc, **options)
        self.weights = self.make_weights()

    def make_weights(self) -> shunt.MoeWeights:
        gate, up = self.fused.chunk(2, 1)
        return shunt.MoeWeights(gate=gate, up=up, down=self.down)

    def ones(self, *shape: int) -> Any:
        return torch.ones(*shape, WIDTH, dtype=torch.bfloat16, device=self.device)

    def routing(self, x: Any) -> dict[str, Any]:
        ids = torch.arange(2, 4, device=x.device).repeat(*x.shape[:-1], 1)
        return {"ids": ids, "route_weights": torch.full_like(ids, 0.5, dtype=torch.float32)}

    def forward(self, x: Any, **options: Any) -> Any:
        return self.moe(x, self.weights, **self.routing(x), **options)


@pytest.fixture
def block(context: shunt.Context) -> Diagonal:
    torch.compiler.reset()
    return Diagonal(context)


def is_all(tensor: Any, value: float) -> bool:
    return tensor.numel() > 0 and bool((tensor == value).all())


def traced(function: Any, **options: Any) -> Any:
    """As torch.compile, but without generating code, which takes seconds."""
    return torch.compile(function, fullgraph=True, backend="aot_eager", **options)


def test_importing_shunt_leaves_pytorch_alone() -> None:
    subprocess.run([sys.executable, "-c", "import shunt, sys; assert 'torch' not in sys.modules"], check=True)


def test_repeated_calls_use_each_calls_own_tensors(block: Diagonal) -> None:
    results = [block(c * block.ones(3)) for c in (1, 2, 4)]
    assert [is_all(y, value) for y, value in zip(results, (3.5, 14, 56), strict=True)] == [True] * 3
    other = Diagonal(block.moe.context)
    other.down *= 2
    assert is_all(block.moe(block.ones(3), other.weights, **block.routing(block.ones(3))), 7)
    for _ in range(2):
        wide = block.ones(3, 2)
        block(wide[:, 0], out=wide[:, 1])
        assert is_all(wide[:, 0], 1) and is_all(wide[:, 1], 3.5)


@pytest.mark.parametrize("source", ["logits", "router_input", "token_ids", "expert_map", "shared_input"])
def test_repeated_calls_read_every_argument_anew(context: shunt.Context, source: str) -> None:
    """Each call has a new tensor for the source, and must give what a plan's first call gives."""
    desc = dataclasses.replace(DESC, shared_intermediate=WIDTH, max_replicas=1 if source == "expert_map" else 0)
    block = Diagonal(context, desc)
    x, results = block.ones(2), []
    torch.manual_seed(0)

    def random(*shape: int) -> Any:
        return torch.randn(shape, dtype=torch.bfloat16, device=block.device)

    table = torch.tensor([[0, 1], [2, 3]], dtype=torch.int32, device=block.device) if source == "token_ids" else None
    shared = {name: random(WIDTH, WIDTH) / 16 for name in ("shared_gate", "shared_up", "shared_down")}
    weights = dataclasses.replace(block.weights, router=shunt.Router(random(4, WIDTH) / 16, id_table=table), **shared)
    for step in range(2):
        order = torch.arange(4, dtype=torch.int32, device=block.device).roll(step)
        choices = {"logits": random(2, 4), "token_ids": order[:2] % 2, "expert_map": order[:, None]}
        given = {source: choices.get(source, random(2, WIDTH))}
        loads = [torch.zeros(4, dtype=torch.int64, device=block.device) for _ in range(2)]
        results.append((block.moe(x, weights, expert_load=loads[0], **given), given))
        assert torch.equal(results[-1][0], shunt.Moe(context, desc)(x, weights, expert_load=loads[1], **given))
        assert torch.equal(*loads) and loads[0].sum() == 4
    assert not torch.equal(results[0][0], results[1][0])


def test_repeated_calls_are_still_checked(block: Diagonal) -> None:
    x = block.ones(3)
    block(x)
    for bad, message in ((x.half(), "float16"), (x._neg_view(), "negated"), (x.t().contiguous().t(), "contiguous")):
        with pytest.raises(ValueError, match=message):
            block(bad)
    with pytest.raises(ValueError, match=r"aligned|16"):
        block(block.ones(4).flatten()[1 : 3 * WIDTH + 1].view(3, WIDTH))
    with pytest.raises(shunt.Error) as raised:
        block.moe(x, block.weights, **block.routing(x) | {"ids": torch.full((3, 2), 9, device=x.device)})
        torch.cuda.synchronize()
        block.moe.poll()
    assert raised.value.status == shunt.Status.BAD_INPUT


def test_threads_take_turns_at_a_checked_call(block: Diagonal) -> None:
    wrong: list[int] = []

    def work(c: int) -> None:
        wrong.extend(c for _ in range(100) if not is_all(block(c * block.ones(1)), 3.5 * c * c))

    threads = [threading.Thread(target=work, args=(c,)) for c in (1, 2, 4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == []


def test_plan_without_a_workspace_borrows_pytorchs_memory(context: shunt.Context) -> None:
    block = Diagonal(context, own_workspace=False)
    assert all(is_all(block(block.ones(5)), 3.5) for _ in range(2))


def test_tensors_on_a_gpu_that_is_not_the_current_one() -> None:
    if torch.cuda.device_count() < 2:
        pytest.skip("it needs two GPUs")
    with torch.cuda.device(1):
        block = Diagonal(shunt.Context(shunt.Backend.CUDA, device=1))
        x = block.ones(3)
    assert all(is_all(block(x), 3.5) for _ in range(2))
    assert torch.cuda.current_device() == 0


# ---- The operator


@pytest.mark.parametrize("name", ["moe", "moe_with_load"])
def test_opcheck(block: Diagonal, name: str) -> None:
    from shunt.torch import operands

    x = block.ones(2, 3)
    operator, arguments = getattr(torch.ops.shunt, name).default, (x, *operands(block.moe, block.weights))
    torch.library.opcheck(operator, arguments, block.routing(x))
    tracked = (x.clone().requires_grad_(), *arguments[1:])
    torch.library.opcheck(operator, tracked, block.routing(x), test_utils="test_autograd_registration")


def test_operator_makes_its_own_plan_for_any_batch(block: Diagonal) -> None:
    from shunt.torch import operands

    weights, labels, _ = operands(block.moe, block.weights)
    plan = "num_experts=4 hidden=128 intermediate=128"
    for x in (block.ones(1), block.ones(70).float(), block.ones(2, 2100)):
        assert is_all(torch.ops.shunt.moe(x, weights, labels, plan, **block.routing(x)), 3.5)
    assert torch.ops.shunt.moe(x[:0], weights, labels, plan, **block.routing(x[:0])).shape == (0, 2100, WIDTH)
    for bad_labels, bad_plan, message in (
        (labels, f"{plan} colour=3", "colour=3"),
        (labels, "num_experts=4 hidden=128", "plan lacks intermediate"),
        (labels, f"{plan} rank=1 num_ranks=2", "does not exist in this process"),
        (labels.replace("down", "dawn"), plan, "dawn"),
        ("up:BF16", plan, "each of the weights"),
        ("@0", plan, "do not exist in this process"),
    ):
        with pytest.raises(ValueError, match=message):
            torch.ops.shunt.moe(x[0], weights, bad_labels, bad_plan, **block.routing(x[0]))


def test_plain_call_in_compiled_code(block: Diagonal) -> None:
    quickly = {"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False}  # These halve the C++ compiler's work.
    compiled = torch.compile(lambda x: x + block(2 * x), fullgraph=True, options=quickly)
    assert is_all(compiled(block.ones(1)), 15)


def test_one_graph_serves_every_batch_and_layer(block: Diagonal) -> None:
    def step(x: Any, weights: shunt.MoeWeights) -> Any:
        return block.moe(x, weights, **block.routing(x))

    compiled, other = traced(step, dynamic=True), Diagonal(block.moe.context)
    other.down *= 2
    assert is_all(compiled(block.ones(3), block.weights), 3.5)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert is_all(compiled(block.ones(9), other.weights), 7)


def test_weights_made_in_compiled_code(block: Diagonal) -> None:
    compiled = traced(lambda x: block.moe(x, block.make_weights(), **block.routing(x)))
    assert is_all(compiled(block.ones(2)), 3.5)
    block.fused.data = 2 * block.fused.data
    assert is_all(compiled(block.ones(2)), 14)


def test_compiled_code_writes_out_and_the_load(block: Diagonal) -> None:
    x, load = block.ones(3), torch.ones(4, dtype=torch.int64, device=block.device)
    traced(lambda x, load: block(x, out=x, expert_load=load))(x, load)
    assert is_all(x, 3.5) and load.tolist() == [1, 1, 4, 4]


def test_compiled_code_refuses_a_stream(block: Diagonal) -> None:
    stream = shunt.Stream(block.moe.context)
    with pytest.raises(Exception, match="cannot be given in traced code"):
        traced(lambda x: block(x, stream=stream))(block.ones(1))


def test_compiled_code_takes_a_layer_and_arrays(context: shunt.Context, block: Diagonal) -> None:
    checkpoint = shunt.Checkpoint(QWEN)
    moe, layer = shunt.Moe(context, checkpoint.describe(max_tokens=37)), checkpoint.load(context)
    y = traced(lambda x: moe(x, layer))(torch.from_dlpack(context.upload(hidden_states(QWEN, "input"))))
    assert worst_error(y.float().cpu().numpy(), EXPECTED) < BF16_TOLERANCE
    block.weights = dataclasses.replace(block.weights, down=context.upload(block.down))
    assert is_all(traced(block)(block.ones(2)), 3.5)


def test_traced_ranks_scatter_their_tokens() -> None:
    from shunt.torch import operands

    ranks = make_ranks(shunt.Backend.CPU)
    desc = dataclasses.replace(DESC, token_mode=shunt.TokenMode.REPLICATED_SCATTER)
    blocks = [Diagonal(rank.context, desc, mesh=rank.mesh) for rank in ranks]
    shunt.connect_local([rank.mesh for rank in ranks])
    x, results = blocks[0].ones(5), {}

    def work(rank: int, arguments: tuple[Any, ...]) -> None:
        results[rank] = torch.ops.shunt.moe(x, *arguments, **blocks[rank].routing(x))

    threads = []
    for rank, block in enumerate(blocks):
        own = slice(2 * rank, 2 * rank + 2)
        weights = shunt.MoeWeights(gate=block.fused[own, :WIDTH], up=block.fused[own, WIDTH:], down=block.down[own])
        arguments = operands(block.moe, weights)
        assert torch.ops.shunt.moe(x.to("meta"), [], *arguments[1:]).shape == (3 - rank, WIDTH)
        threads.append(threading.Thread(target=work, args=(rank, arguments)))
        threads[-1].start()
    for thread in threads:
        thread.join()
    assert [(len(results[rank]), is_all(results[rank], 3.5)) for rank in range(2)] == [(3, True), (2, True)]


@pytest.mark.parametrize("strict", [False, True])
def test_export(block: Diagonal, strict: bool) -> None:
    shapes = {"x": {0: torch.export.Dim("tokens", max=64)}}
    program = torch.export.export(block, (block.ones(3),), dynamic_shapes=shapes, strict=strict)
    assert "shunt.moe" in str(program.graph)
    assert strict or all(each.is_contiguous() for each in program.constants.values())  # A GPU saves only these rightly.
    assert is_all(program.module()(2 * block.ones(7)), 14)


@pytest.mark.parametrize("strict", [False, True])
def test_export_of_weights_made_in_the_forward_pass(block: Diagonal, strict: bool) -> None:
    class Slicing(Diagonal):
        def forward(self, x: Any, **_: Any) -> Any:
            return self.moe(x, self.make_weights(), **self.routing(x))

    program = torch.export.export(Slicing(block.moe.context), (block.ones(3),), strict=strict)
    assert is_all(program.module()(block.ones(3)), 3.5) and not program.constants


def test_exported_program_runs_in_another_process(block: Diagonal, tmp_path: Path) -> None:
    torch.export.save(torch.export.export(block, (block.ones(3),)), tmp_path / "block.pt2")
    torch.save(block.ones(3), tmp_path / "x.pt")
    code = (
        "import shunt.torch, torch\nassert (torch.export.load('block.pt2').module()(torch.load('x.pt')) == 3.5).all()"
    )
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)


def test_cuda_graphs_replay_on_new_input(block: Diagonal) -> None:
    if block.device != "cuda":
        pytest.skip("only CUDA has PyTorch's graphs")
    compiled = torch.compile(lambda x: x + block(x), fullgraph=True, mode="reduce-overhead")
    assert all(is_all(compiled(c * block.ones(2)), c + 3.5 * c * c) for c in (1, 2, 4, 1))
    x, graph = block.ones(2), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = block(x)
    x *= 2
    graph.replay()
    assert is_all(y, 14)


# ---- Autograd


def test_writing_a_saved_tensor_fails_its_backward_pass(block: Diagonal) -> None:
    for _ in range(2):  # the first call is checked in full, and the second is not
        saved, factor = block.ones(1), block.ones(1).requires_grad_()
        product = saved * factor
        block(block.ones(1), out=saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            product.sum().backward()


@pytest.mark.parametrize("wrap", [lambda function: function, traced], ids=["eager", "compiled"])
@pytest.mark.parametrize("source", ["input", "weights", "out"])
def test_backward_pass_raises(block: Diagonal, wrap: Callable[[Any], Any], source: str) -> None:
    x = block.ones(1).requires_grad_(source != "weights")
    block.fused.requires_grad_(source == "weights")
    block.weights = block.make_weights()
    y = wrap(lambda x: x + block(2 * x, out=1 * x if source == "out" else None))(x)
    assert is_all(y, 15)
    with pytest.raises(shunt.UnsupportedError, match="no backward pass"):
        y.sum().backward()
    with torch.no_grad():
        assert not block(x).requires_grad


def test_inference_mode_and_weights_written_in_place(block: Diagonal) -> None:
    block.requires_grad_()
    block.weights = block.make_weights()
    block.load_state_dict({name: 2 * tensor for name, tensor in block.state_dict().items()})
    assert is_all(block(block.ones(1)), 28)
    with torch.inference_mode():
        x = block.ones(1)
        assert all(is_all(block(block.ones(1), out=x), 28) for _ in range(2))


# ---- Weights that move


def _swap(parameter: Any, new: Any) -> None:
    parameter.data = new


def _reallocate(parameter: Any, new: Any) -> None:
    """As offloading frees a storage and fills it again."""
    storage = parameter.untyped_storage()
    size = storage.nbytes()
    storage.resize_(0)
    litter = torch.full_like(new, torch.nan)
    storage.resize_(size)
    parameter.copy_(new)
    del litter


REPLACEMENTS: dict[str, Callable[[Any, Any], object]] = {
    "data": _swap,
    "set_": lambda parameter, new: parameter.set_(new),
    "resize_": _reallocate,
    "copy_": lambda parameter, new: parameter.copy_(new),
}


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("calls_before", [0, 2])
@pytest.mark.parametrize("way", REPLACEMENTS)
def test_replaced_storage_is_used_or_refused(block: Diagonal, way: str, calls_before: int, compiled: bool) -> None:
    call = traced(block) if compiled else block
    for _ in range(calls_before):
        call(block.ones(1))
    doubled = block.fused.clone()
    doubled[:, WIDTH:] *= 2
    REPLACEMENTS[way](block.fused, doubled)
    REPLACEMENTS[way](block.down, 2 * block.down)
    try:
        assert is_all(call(block.ones(1)), 14)
    except ValueError as error:
        assert way != "copy_" and "has been replaced" in str(error)
        block.weights = block.make_weights()
        assert is_all(call(block.ones(1)), 14)


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("way", ["data", "inference_mode"])
def test_slices_that_do_not_know_their_parameter_are_refused(block: Diagonal, way: str, compiled: bool) -> None:
    with torch.inference_mode(way == "inference_mode"):
        block.fused, block.down = (torch.nn.Parameter(each.clone(), False) for each in (block.fused, block.down))
        gate, up = (block.fused.data if way == "data" else block.fused).chunk(2, 1)
        block.weights = shunt.MoeWeights(gate=gate, up=up, down=block.down)
        block.fused.data, block.down.data = 2 * block.fused.data, 2 * block.down.data
        with pytest.raises(ValueError, match="has been replaced"):
            (traced(block) if compiled else block)(block.ones(1))
        block.weights = block.make_weights()
        assert is_all(block(block.ones(1)), 28)


def test_reinterpreted_weights_are_refused(block: Diagonal) -> None:
    block(block.ones(1))
    block.down.data = block.down.data.view(torch.float16)
    with pytest.raises(ValueError, match="has been replaced"):
        block(block.ones(1))


def _saved_and_loaded(value: Any) -> Any:
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value)), _saved_and_loaded]
)
def test_copied_weights_are_slices_of_the_copied_parameters(block: Diagonal, duplicate: Callable[[Any], Any]) -> None:
    block.requires_grad_()
    block.weights = block.make_weights()
    x = block.ones(1)
    block(x)
    fused, weights = duplicate((block.fused, block.weights))
    with torch.no_grad():
        fused *= 2
    assert is_all(block(x), 3.5)
    block.weights = weights
    gc.collect()
    assert is_all(block(x), 14)


def test_numpy_routing_with_torch_tokens() -> None:
    block = Diagonal(shunt.Context(shunt.Backend.CPU))
    ids, shares = np.array([[2, 3]]), np.full((1, 2), 0.5, "float32")
    assert all(is_all(block.moe(block.ones(1), block.weights, ids=ids, route_weights=shares), 3.5) for _ in range(2))
