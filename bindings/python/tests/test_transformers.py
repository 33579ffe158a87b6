"""Shunt as transformers' implementation of experts. The tests skip without transformers."""

import copy
import os
import runpy
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest
import shunt
from support import BF16_TOLERANCE, CHECKPOINTS, FP8_TOLERANCE, QWEN, ROOT, worst_error

if not TYPE_CHECKING:
    pytest.importorskip("transformers", minversion="5.17")

import safetensors.torch
import shunt.transformers
import torch
import transformers
from families import FAMILIES, VOCABULARY, experts_of, tiny_model
from transformers.integrations.finegrained_fp8 import replace_with_fp8_linear
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

# Of the largest element of a token's result. Shunt rounds the activations, each choice's row and the sum to BF16, each
# by at most 2^-8, and the rows can be larger than their sum.
TOLERANCE = 2**-6
LAYOUTS = ["qwen3_moe", "gpt_oss", "nemotron_h"]  # fused; transposed and interleaved, with biases; with no gate
TEXT = (
    "Water boils at one hundred degrees Celsius at sea level, and freezes at zero degrees. "
    "The capital of France is Paris, and the capital of Italy is"
)


@pytest.fixture
def device(backend: shunt.Backend) -> Iterator[str]:
    torch.compiler.reset()
    with torch.no_grad():
        yield "cuda" if backend == shunt.Backend.CUDA else "cpu"


def shunted(family: str, device: str, **fields: Any) -> Any:
    model = tiny_model(family, device, **fields)
    model.set_experts_implementation("shunt")
    return model


def prompt(device: str, *shape: int) -> Any:
    return torch.randint(3, VOCABULARY, shape, generator=torch.manual_seed(1)).to(device)


def routed_tokens(experts: Any, count: int) -> tuple[Any, Any, Any]:
    """Tokens, ids and weights for a tiny model's experts."""
    shares, ids = torch.randn(count, 8, generator=torch.manual_seed(2)).softmax(-1).topk(2)
    x = torch.randn(count, experts.config.hidden_size)
    return tuple(each.to(experts.down_proj.device) for each in (x.bfloat16(), ids, shares.bfloat16()))


def own_result(experts: Any, x: Any, ids: Any, shares: Any) -> Any:
    """What the family's own forward pass gives in F32."""
    return type(experts).forward.__wrapped__(copy.deepcopy(experts).float(), x.float(), ids, shares.float())


def assert_close(given: Any, expected: Any, tolerance: float = TOLERANCE) -> None:
    assert given.shape == expected.shape and expected.any()
    assert ((given - expected).abs() <= tolerance * expected.abs().amax(-1, keepdim=True)).all()


@contextmanager
def every_block_checked(model: Any) -> Iterator[None]:
    """Blocks are compared on the same input. Between whole models, a rounding can change a later choice of experts."""
    calls = []

    def record(experts: Any, arguments: Any, options: Any, result: Any) -> None:
        calls.append((experts, [each.clone() for each in (*arguments, *options.values())], result.clone()))

    hooks = [experts.register_forward_hook(record, with_kwargs=True) for experts in experts_of(model)]
    yield
    for hook in hooks:
        hook.remove()
    assert calls
    for experts, arguments, result in calls:
        assert hasattr(experts, "_shunt_names"), "Shunt was not called"
        assert_close(result, own_result(experts, *arguments))


def test_the_families_are_found() -> None:
    assert len(FAMILIES) > 50 and set(LAYOUTS) < set(FAMILIES)


@pytest.mark.parametrize("family", FAMILIES)
def test_family(family: str, device: str) -> None:
    model = shunted(family, device)
    with every_block_checked(model):
        assert model(input_ids=prompt(device, 2, 9), use_cache=False)[0].isfinite().all()


@pytest.mark.parametrize(
    "family, fields",
    [
        ("qwen3_moe", {"hidden_act": "gelu"}),
        ("qwen3_moe", {"hidden_act": "gelu_new"}),
        ("deepseek_v4", {"swiglu_limit": 0.75}),
        ("gpt_oss", {"swiglu_limit": 1.25}),
        ("nemotron_h", {"moe_latent_size": 32}),
    ],
)
def test_activation_follows_the_configuration(family: str, fields: dict[str, Any], device: str) -> None:
    model = shunted(family, device, **fields)
    with every_block_checked(model):
        model(prompt(device, 1, 9))


def load(folder: Path | str, device: str) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.bfloat16, device_map=device, experts_implementation="shunt"
    )


@pytest.mark.parametrize("name", ["deepseek_v3", "gpt_oss", "granitemoe", "mixtral", "olmoe", "qwen3_moe"])
def test_from_pretrained(name: str, device: str) -> None:
    model = load(CHECKPOINTS / name, device)
    with every_block_checked(model):
        model(prompt(device, 2, 9) % model.config.vocab_size)


def save_in_block_fp8(model: Any, folder: Path) -> None:
    """As Qwen3's FP8 checkpoints are stored. The model's experts get the values that the codes and scales stand for."""
    tensors = {name: tensor for name, tensor in model.state_dict().items() if ".experts." not in name}
    experts = model.model.layers[0].mlp.experts
    for name, stack in zip(("gate", "up", "down"), (*experts.gate_up_proj.chunk(2, 1), experts.down_proj), strict=True):
        for index, matrix in enumerate(stack):
            codes = torch.randn(matrix.shape).to(torch.float8_e4m3fn)
            scales = 2.0 ** torch.randint(-7, -2, [extent // 128 for extent in matrix.shape])
            matrix.copy_(codes.float() * torch.kron(scales, torch.ones(128, 128)))
            key = f"model.layers.0.mlp.experts.{index}.{name}_proj.weight"
            tensors |= {key: codes, f"{key}_scale_inv": scales}
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    kept = ["lm_head", "model.layers.0.self_attn"]
    model.config.quantization_config = transformers.FineGrainedFP8Config(modules_to_not_convert=kept)
    model.config.save_pretrained(folder)


def test_from_pretrained_in_block_fp8(device: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    if device == "cpu":  # With no GPU, transformers would dequantise the model.
        monkeypatch.setattr(FineGrainedFP8HfQuantizer, "validate_environment", lambda *_, **__: None)
    source = tiny_model("qwen3_moe", hidden_size=256, moe_intermediate_size=128, num_hidden_layers=1)
    save_in_block_fp8(source, tmp_path)
    model, plain = load(tmp_path, device), experts_of(source)[0].to(device)
    experts, arguments = experts_of(model)[0], routed_tokens(plain, 19)
    assert experts.down_proj.dtype == torch.float8_e4m3fn
    y = experts(*arguments)
    assert_close(y, own_result(plain, *arguments), FP8_TOLERANCE)
    assert torch.equal(torch.compile(experts, fullgraph=True, backend="aot_eager")(*arguments), y)
    assert model(prompt(device, 1, 3)).logits.isfinite().all()


def quantised(device: str, family: str = "qwen3_moe", width: int = 128, **options: Any) -> tuple[Any, Any]:
    """A family's experts, and transformers' quantised stand-in for them, whose weights are yet to be written."""
    model = shunted(family, device, hidden_size=256, moe_intermediate_size=width)
    plain = experts_of(model)[0]
    holder = torch.nn.ModuleDict({"mlp": torch.nn.ModuleDict({"experts": plain})})
    holder.config = model.config
    replace_with_fp8_linear(holder, quantization_config=transformers.FineGrainedFP8Config(**options))
    return plain, holder.mlp.experts.to_empty(device=device)


@pytest.mark.parametrize(
    "options",
    [{"scale_fmt": "ue8m0"}, {"scale_fmt": "ue8m0", "weight_block_size": (1, 32)}],
    ids=["fp8", "mxfp8"],
)
def test_scales_in_e8m0(options: dict[str, Any], device: str) -> None:
    plain, experts = quantised(device, **options)
    rows, columns = experts.block_size
    for name in ("gate_up_proj", "down_proj"):
        codes, scales = getattr(experts, name), getattr(experts, f"{name}_scale_inv")
        codes.copy_(torch.randn(codes.shape))
        scales.copy_(2.0 ** torch.randint(-7, -2, scales.shape))
        getattr(plain, name).copy_(
            codes.float() * scales.float().repeat_interleave(rows, 1).repeat_interleave(columns, 2)
        )
    arguments = routed_tokens(plain, 19)
    assert_close(experts(*arguments), own_result(plain, *arguments), TOLERANCE if rows == 1 else FP8_TOLERANCE)


def test_fp4_experts(device: str) -> None:
    if not hasattr(transformers.FineGrainedFP8Config(), "expert_dtype"):
        pytest.skip("this transformers has no expert_dtype in its quantization_config")
    plain, experts = quantised(device, scale_fmt="ue8m0", expert_dtype="fp4")
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    for name in ("gate_up_proj", "down_proj"):
        nibbles, scales = torch.randint(16, getattr(plain, name).shape), getattr(experts, f"{name}_scale_inv")
        getattr(experts, name).copy_((nibbles[..., ::2] | nibbles[..., 1::2] << 4).to(torch.int8))
        scales.copy_(2.0 ** torch.randint(-8, -3, scales.shape))
        values = torch.cat([magnitudes, -magnitudes])[nibbles].to(device)
        getattr(plain, name).copy_(values * scales.float().repeat_interleave(32, 2))
    arguments = routed_tokens(plain, 19)
    assert_close(experts(*arguments), own_result(plain, *arguments))


@pytest.mark.parametrize("family", LAYOUTS)
def test_any_batch_size(family: str, device: str) -> None:
    experts = experts_of(shunted(family, device))[0]
    for count in (1, 3, 64, 65, 4097, 2):
        arguments = routed_tokens(experts, count)
        assert_close(experts(*arguments), own_result(experts, *arguments))
    assert experts(*routed_tokens(experts, 0)).shape == (0, 64)


@pytest.mark.parametrize("family", sorted({"gpt_oss", "ergo"} & set(FAMILIES)))
def test_another_ranks_experts_add_nothing(family: str, device: str) -> None:
    experts = experts_of(shunted(family, device))[0]
    x, ids, shares = routed_tokens(experts, 5)
    expected = own_result(experts, x, ids[:, :1], shares[:, :1])
    ids[:, 1] = 8
    assert_close(experts(x, ids, shares), expected)


@pytest.mark.parametrize("family", LAYOUTS)
def test_weights_are_held_once_and_keep_their_values(family: str, device: str, tmp_path: Path) -> None:
    model = shunted(family, device)
    before = copy.deepcopy(model.state_dict())
    old = [weakref.ref(parameter.untyped_storage()) for parameter in model.parameters()]
    logits = model(prompt(device, 1, 5)).logits
    now = [parameter.untyped_storage() for parameter in model.parameters()]
    assert all(reference() is None or reference() is storage for reference, storage in zip(old, now, strict=True))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    model.save_pretrained(tmp_path)
    torch.testing.assert_close(load(tmp_path, device).state_dict(), before, rtol=0, atol=0, check_dtype=False)
    assert torch.equal(copy.deepcopy(model)(prompt(device, 1, 5)).logits, logits)

    memory = weakref.ref(experts_of(model)[0].down_proj.untyped_storage())
    del now
    experts_of(model)[0].to("meta")
    assert memory() is None


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("family", LAYOUTS)
def test_replaced_weights_are_used(family: str, compiled: bool, device: str) -> None:
    experts = experts_of(shunted(family, device))[0]
    call = torch.compile(experts, fullgraph=True, backend="aot_eager") if compiled else experts
    arguments = routed_tokens(experts, 3)
    for _ in range(2):
        assert_close(call(*arguments), own_result(experts, *arguments))
        experts.down_proj.data = 2 * (experts.down_proj.data if compiled else experts.down_proj.data.contiguous())
    experts.load_state_dict({name: -tensor for name, tensor in experts.state_dict().items()}, assign=True)
    assert_close(call(*arguments), own_result(experts, *arguments))


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss"])
def test_generate_with_a_static_cache_and_compilation(family: str, device: str) -> None:
    model = shunted(family, device, eos_token_id=None)
    options = {"max_new_tokens": 4, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    with every_block_checked(model):
        expected = model.generate(prompt(device, 2, 5), cache_implementation="static", disable_compile=True, **options)
    graphs = []

    def backend(graph: Any, inputs: Any) -> Any:
        graphs.append(graph.code)
        return torch._dynamo.lookup_backend("cudagraphs" if device == "cuda" else "aot_eager")(graph, inputs)

    compilation = transformers.CompileConfig(fullgraph=True, backend=backend, mode=None)
    compilation._compile_all_devices = True  # transformers would not compile on the CPU
    given = model.generate(prompt(device, 2, 5), cache_implementation="static", compile_config=compilation, **options)
    assert graphs and all("shunt.moe" in code for code in graphs)
    assert torch.equal(given.sequences, expected.sequences)
    assert_close(torch.stack(given.logits), torch.stack(expected.logits))


def test_generate_with_the_default_compiler(device: str) -> None:
    if device == "cpu":
        pytest.skip("transformers compiles by default only on a GPU")
    model = shunted("qwen3_moe", device, eos_token_id=None, num_hidden_layers=1, initializer_range=0.02)
    options = {"max_new_tokens": 5, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    given = model.generate(prompt(device, 1, 5), cache_implementation="static", **options)
    assert hasattr(model, "_compiled_call")
    expected = model(given.sequences[:, :-1]).logits[0, 4:].float()
    assert worst_error(torch.cat(given.logits).cpu().numpy(), expected.cpu().numpy()) < BF16_TOLERANCE


def test_first_call_may_be_captured(device: str) -> None:
    if device == "cpu":
        pytest.skip("only CUDA has PyTorch's graphs")
    experts = experts_of(shunted("qwen3_moe", device, moe_intermediate_size=40))[0]  # a width that has no plan yet
    arguments, graph = routed_tokens(experts, 1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = experts(*arguments)
    arguments[0].neg_()
    graph.replay()
    assert_close(y, own_result(experts, *arguments))


@pytest.mark.parametrize("family", sorted({*LAYOUTS, "ergo"} & set(FAMILIES)))
def test_export(family: str, device: str) -> None:
    experts = experts_of(shunted(family, device))[0]
    shapes = [{0: torch.export.Dim("tokens")}] * 3
    program = torch.export.export(experts, routed_tokens(experts, 3), dynamic_shapes=shapes)
    arguments = routed_tokens(experts, 70)
    assert_close(program.module()(*arguments), own_result(experts, *arguments))


def test_backward_pass_raises(device: str) -> None:
    with torch.enable_grad(), pytest.raises(shunt.UnsupportedError, match="no backward pass"):
        shunted("qwen3_moe", device)(prompt(device, 1, 3), labels=prompt(device, 1, 3)).loss.backward()


def test_blocks_that_shunt_cannot_compute_are_refused_by_name(device: str) -> None:
    def plain(family: str = "qwen3_moe", **fields: Any) -> Any:
        return experts_of(shunted(family, device, **fields))[0]

    other_alpha = plain("gpt_oss")
    other_alpha.alpha = 1.5
    for experts, message in (
        (plain().float(), "Qwen3MoeExperts: its weights are torch.float32"),
        (plain(hidden_act="relu"), "Qwen3MoeExperts: its activation, ReLU,"),
        (plain("nemotron_h", mlp_hidden_act="silu"), "NemotronHExperts: its activation, SiLU.* with no gate"),
        (other_alpha, "GptOssExperts: its activation, _apply_gate,"),
        (plain(moe_intermediate_size=36), "Qwen3MoeExperts: its widths are 64 and 36"),
        (quantised(device, activation_scheme="static")[1], "FP8Experts: its activation_scheme is 'static'"),
        (quantised(device, weight_block_size=(64, 64))[1], r"FP8Experts: .* weight_block_size of \(64, 64\)"),
        (quantised(device, width=192)[1], "FP8Experts: its width is 192"),
    ):
        with pytest.raises(shunt.UnsupportedError, match=f"Shunt cannot compute {message}"):
            experts(*routed_tokens(experts, 2))


def test_example(monkeypatch: pytest.MonkeyPatch) -> None:
    main = runpy.run_path(str(ROOT / "examples/transformers_model.py"))["main"]
    assert main(str(QWEN)) == 0
    monkeypatch.setattr(shunt.transformers, "_weighted_sum", lambda _experts, x, *_: 0 * x)
    assert main(str(QWEN)) == 1


def test_published_model_on_real_text(device: str) -> None:
    name = os.environ.get("SHUNT_TEST_MODEL") or pytest.skip("SHUNT_TEST_MODEL names no published model to download")
    model, tokenizer = load(name, device), transformers.AutoTokenizer.from_pretrained(name)
    ids = tokenizer(TEXT, return_tensors="pt").input_ids.to(device)
    with every_block_checked(model):
        given = model(ids, labels=ids)
    assert "Rome" in tokenizer.decode(model.generate(ids, max_new_tokens=3, do_sample=False)[0, -3:])
    model.set_experts_implementation("eager")
    expected = model(ids, labels=ids)
    print(f"loss {given.loss:.4f}, and with transformers' own experts {expected.loss:.4f}")
    assert abs(given.loss - expected.loss) < BF16_TOLERANCE * expected.loss
