"""PyTorch's and CuPy's tensors and streams, where those are installed."""

import threading
from typing import Any

import pytest
import shunt
from support import BF16_TOLERANCE, QWEN, hidden_states, worst_error

EXPECTED = hidden_states(QWEN, "expected").numpy()


def make_layer(context: shunt.Context, dtype: shunt.DType) -> tuple[shunt.Moe, shunt.Layer]:
    checkpoint = shunt.Checkpoint(QWEN)
    return shunt.Moe(context, checkpoint.describe(max_tokens=37, dtype=dtype)), checkpoint.load(context)


def on_gpu(name: str, context: shunt.Context) -> Any:
    if context.info.backend != shunt.Backend.CUDA:
        pytest.skip("only CUDA has other libraries' streams")
    return pytest.importorskip(name)


def test_torch_tensors(context: shunt.Context) -> None:
    torch = pytest.importorskip("torch")
    moe, layer = make_layer(context, shunt.DType.BF16)
    tokens = context.upload(hidden_states(QWEN, "input"))
    x = torch.from_dlpack(tokens)
    assert x.data_ptr() == tokens.address
    y = moe(x[None].requires_grad_(), layer)
    assert (y.dtype, y.device, y.shape) == (torch.bfloat16, x.device, (1, 37, 128))
    assert worst_error(y[0].detach().float().cpu().numpy(), EXPECTED) < BF16_TOLERANCE


def test_torch_weights_whose_data_is_replaced() -> None:
    torch = pytest.importorskip("torch")
    context = shunt.Context(shunt.Backend.CPU)
    desc = shunt.MoeDesc(max_tokens=1, hidden=64, intermediate=64, num_experts=1, top_k=1)
    moe, stream, gate = shunt.Moe(context, desc), shunt.Stream(context), threading.Event()
    fused, down, x = (torch.rand(shape).bfloat16() for shape in ((1, 128, 64), (1, 64, 64), (1, 64)))
    weights, logits = shunt.MoeWeights(gate=fused[:, :64], up=fused[:, 64:], down=down), torch.zeros(1, 1)
    expected = moe(x, weights, logits=logits)
    stream.call_host(lambda: gate.wait(30))
    before = moe(x, weights, logits=logits, stream=stream)
    x.data, fused.data = x.data.clone(), fused.data.clone()
    litter = [torch.full_like(each, torch.nan) for each in (x, fused) * 20]  # takes any memory that was freed
    with pytest.raises(ValueError, match="has been replaced"):
        moe(x, weights, logits=logits, stream=stream)
    gate.set()
    stream.synchronize()
    del litter
    assert torch.equal(before, expected)


@pytest.mark.parametrize("way", ["current", "named", "graph"])
def test_torch_stream_orders_the_layer_after_slow_work(context: shunt.Context, way: str) -> None:
    torch = on_gpu("torch", context)
    moe, layer = make_layer(context, shunt.DType.BF16)
    tokens = torch.from_dlpack(hidden_states(QWEN, "input")).cuda()
    x, side, other = torch.zeros_like(tokens), torch.cuda.Stream(), torch.cuda.Stream()
    if way == "graph":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = moe(x, layer)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(200_000_000)
        x.copy_(tokens)
        if way == "graph":
            graph.replay()
        else:
            y = moe(x, layer, stream=other if way == "named" else None)
    torch.cuda.synchronize()
    assert worst_error(y.float().cpu().numpy(), EXPECTED) < BF16_TOLERANCE
    with pytest.raises(ValueError, match="input is on the CPU"):
        moe(x.cpu(), layer)


def test_cupy_stream_orders_the_layer_after_slow_work(context: shunt.Context) -> None:
    cupy = on_gpu("cupy", context)
    moe, layer = make_layer(context, shunt.DType.F32)
    tokens = cupy.asarray(hidden_states(QWEN, "input").numpy())
    x, ballast = cupy.zeros_like(tokens), cupy.empty(2**30, "uint8")
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for _ in range(100):
            ballast.fill(0)
        x.data.copy_from_device_async(tokens.data, tokens.nbytes, stream)
        y = moe(x, layer)
        assert worst_error(y.get(), EXPECTED) < BF16_TOLERANCE
