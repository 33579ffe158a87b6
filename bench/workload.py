"""Model shapes, and random weights and batches for them."""

from dataclasses import dataclass

import torch

FP8 = torch.float8_e4m3fn
BLOCK = 128


@dataclass(frozen=True)
class Model:
    hidden: int
    intermediate: int
    experts: int
    top_k: int


MODELS = {
    "qwen3-30b": Model(2048, 768, 128, 8),
    "qwen3-235b": Model(4096, 1536, 128, 8),
    "mixtral": Model(4096, 14336, 8, 2),
    "deepseek-v3": Model(7168, 2048, 256, 8),
    "gpt-oss-120b": Model(2880, 2880, 128, 4),
    "olmoe": Model(2048, 1024, 64, 8),
    "glm-4.5": Model(5120, 1536, 160, 8),
}


@dataclass(frozen=True)
class Matrices:
    """One [N, K] matrix for each expert, in a format named as in the header."""

    format: str
    codes: torch.Tensor
    scales: torch.Tensor | None = None


def random_bf16(experts: int, n: int, k: int) -> Matrices:
    return Matrices("bf16", torch.empty(experts, n, k, device="cuda", dtype=torch.bfloat16).normal_(std=k**-0.5))


def to_fp8(matrices: Matrices) -> Matrices:
    experts, n, k = matrices.codes.shape
    codes = torch.empty(experts, n // BLOCK, BLOCK, k // BLOCK, BLOCK, device="cuda", dtype=FP8)
    scales = torch.empty(experts, n // BLOCK, 1, k // BLOCK, 1, device="cuda")
    for source, code, scale in zip(matrices.codes.view(codes.shape), codes, scales, strict=True):
        scale.copy_(source.abs().amax((1, 3), keepdim=True).float() / 448)
        code.copy_(source / scale)
    return Matrices("fp8", codes.view(experts, n, k), scales.view(experts, n // BLOCK, k // BLOCK))


def random_mxfp4(experts: int, n: int, k: int) -> tuple[Matrices, Matrices]:
    """Random codes, and the same values in BF16."""
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device="cuda", dtype=torch.bfloat16)
    values = torch.cat([magnitudes, -magnitudes])
    codes = torch.randint(256, (experts, n, k // 2), device="cuda", dtype=torch.uint8)
    scales = torch.randint(118, 121, (experts, n, k // 32), device="cuda", dtype=torch.uint8)
    wide = torch.empty(experts, n, k, device="cuda", dtype=torch.bfloat16)
    for code, scale, out in zip(codes, scales, wide, strict=True):
        nibbles = torch.stack([code & 15, code >> 4], -1).view(n, k // 32, 32).int()
        out.copy_((values[nibbles] * torch.exp2(scale.float() - 127)[..., None]).view(n, k))
    return Matrices("mxfp4", codes, scales), Matrices("bf16", wide)


def random_rows(rows: int, width: int) -> torch.Tensor:
    return torch.randn(rows, width, device="cuda", dtype=torch.bfloat16)


def random_logits(model: Model, tokens: int, zipf: float = 0.0) -> torch.Tensor:
    """With Gumbel noise, top-k draws experts without replacement, each as likely as its rank to the power -zipf."""
    popularity = -zipf * (torch.randperm(model.experts, device="cuda") + 1).log()
    return popularity - torch.empty(tokens, model.experts, device="cuda").exponential_().log()


def distance(result: torch.Tensor, reference: torch.Tensor) -> float:
    """The largest relative error of a row."""
    reference = reference.float()
    return float(((result.float() - reference).norm(dim=-1) / reference.norm(dim=-1)).max())
