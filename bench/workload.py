"""Model shapes, random weights for them, and the layer's result in plain PyTorch."""

import math
from dataclasses import dataclass, replace

import torch
from torch.nn.functional import pad, silu

DEVICE = "cuda"
FP8 = torch.float8_e4m3fn
BLOCK = 128  # the rows and columns that share an FP8 scale
# For each four-bit format, the columns that share a scale.
FOUR_BIT_BLOCKS = {"mxfp4": 32, "nvfp4": 16, "int4_g32": 32, "int4_g64": 64, "int4_g128": 128}
FP8_FORMATS = ("fp8", "fp8_row")
FORMATS = ("bf16", *FP8_FORMATS, *FOUR_BIT_BLOCKS)


@dataclass(frozen=True)
class Model:
    """The chosen scores are always renormalised."""

    hidden: int
    intermediate: int
    experts: int
    top_k: int
    shared: int = 0  # the width of the shared experts
    sigmoid: bool = False
    groups: int = 1
    top_groups: int = 1

    def with_plain_softmax(self) -> "Model":
        return replace(self, sigmoid=False, groups=1, top_groups=1)


MODELS = {
    "qwen3-30b": Model(2048, 768, 128, 8),
    "qwen3-next": Model(2048, 512, 512, 10, 512),
    "deepseek-v3-tp8": Model(7168, 256, 256, 8, 256, sigmoid=True, groups=8, top_groups=4),
    "glm-4.5-air": Model(4096, 1408, 128, 8, 1408, sigmoid=True),
    "qwen3-235b": Model(4096, 1536, 128, 8),
    "mixtral": Model(4096, 14336, 8, 2),
    "deepseek-v3": Model(7168, 2048, 256, 8, 2048, sigmoid=True, groups=8, top_groups=4),
    "gpt-oss-120b": Model(2880, 2880, 128, 4),
    "kimi-k2-ep8": Model(7168, 2048, 48, 1),  # one rank's experts, with one choice for each row that arrives
}


def model_named(name: str) -> Model:
    if name in MODELS:
        return MODELS[name]
    hidden, intermediate, experts, top_k, *shared = map(int, name.split("x"))
    return Model(hidden, intermediate, experts, top_k, sum(shared))


@dataclass(frozen=True)
class Matrices:
    """One [N, K] matrix for each expert, in a format named as in the header."""

    format: str
    codes: torch.Tensor
    scales: torch.Tensor | None = None

    @property
    def bytes_each(self) -> int:
        return sum(part[0].nbytes for part in (self.codes, self.scales) if part is not None)

    def values(self, expert: int) -> torch.Tensor:
        """One matrix in F32."""
        codes = self.codes[expert]
        if self.scales is None:
            return codes.float()
        scales = self.scales[expert].float()
        if self.format == "fp8":
            return codes.float() * scales.repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)
        if self.format == "fp8_row":
            return codes.float() * scales
        nibbles = torch.stack([codes & 15, codes >> 4], -1).flatten(1).int()
        magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device=DEVICE)
        numbers = nibbles - 8 if self.format.startswith("int4") else torch.cat([magnitudes, -magnitudes])[nibbles]
        scales = torch.exp2(scales - 127) if self.format == "mxfp4" else scales
        return numbers * scales.repeat_interleave(FOUR_BIT_BLOCKS[self.format], 1)[:, : numbers.shape[1]]

    def padded(self, parts: int, n: int, k: int) -> "Matrices":
        """Of a four-bit format. Each matrix is `parts` sets of rows, and each set grows to [n, k] with zeros."""

        def grown(tensor: torch.Tensor, columns: int, filler: float) -> torch.Tensor:
            sets = tensor.unflatten(1, (parts, -1))
            return pad(sets, (0, columns - sets.shape[3], 0, n - sets.shape[2]), value=filler).flatten(1, 2)

        assert self.scales is not None
        codes = grown(self.codes, k // 2, 0x88 if self.format.startswith("int4") else 0)
        scales = grown(self.scales, -(-k // FOUR_BIT_BLOCKS[self.format]), self.scales.max().item())
        return Matrices(self.format, codes, scales)


def random_rows(rows: int, width: int) -> torch.Tensor:
    return torch.randn(rows, width, device=DEVICE, dtype=torch.bfloat16)


def _random_four_bit_scales(format: str, shape: tuple[int, int, int], k: int) -> torch.Tensor:
    if format == "mxfp4":
        exponent = 127 + round(math.log2(k**-0.5 / 3))
        return torch.randint(exponent - 1, exponent + 2, shape, device=DEVICE, dtype=torch.uint8)
    spread, dtype = (3, FP8) if format == "nvfp4" else (4.6, torch.bfloat16)  # of the codes' numbers
    return (torch.empty(shape, device=DEVICE).uniform_(0.5, 1.5) * k**-0.5 / spread).to(dtype)


def random_matrices(format: str, experts: int, n: int, k: int) -> Matrices:
    """The values are about k ** -0.5 in size. The scales differ, so that a kernel that misreads them is caught."""
    if format == "bf16":
        return Matrices(format, torch.empty(experts, n, k, device=DEVICE, dtype=torch.bfloat16).normal_(std=k**-0.5))
    if format in FOUR_BIT_BLOCKS:
        scales = _random_four_bit_scales(format, (experts, n, -(-k // FOUR_BIT_BLOCKS[format])), k)
        return Matrices(format, torch.randint(256, (experts, n, k // 2), device=DEVICE, dtype=torch.uint8), scales)
    if format == "fp8" and (n % BLOCK or k % BLOCK):
        raise SystemExit(f"an FP8 matrix is {n} x {k}; this benchmark needs multiples of {BLOCK}")
    spread = 100  # of the codes, so that a block's largest is near FP8's 448
    codes = torch.empty(experts, n, k, device=DEVICE, dtype=FP8)
    for matrix in codes:
        matrix.copy_((spread * random_rows(n, k)).clamp_(-448, 448))
    blocks = (n // BLOCK, k // BLOCK) if format == "fp8" else (n, 1)
    scales = torch.empty(experts, *blocks, device=DEVICE).uniform_(0.5, 1.5)
    return Matrices(format, codes, scales * k**-0.5 / spread)


@dataclass(frozen=True)
class Experts:
    gate_up: Matrices  # all of an expert's gate rows, then its up rows
    down: Matrices

    @staticmethod
    def random(format: str, count: int, hidden: int, width: int) -> "Experts":
        return Experts(random_matrices(format, count, 2 * width, hidden), random_matrices(format, count, hidden, width))

    @property
    def format(self) -> str:
        return self.down.format

    @property
    def bytes_each(self) -> int:
        return self.gate_up.bytes_each + self.down.bytes_each

    def padded(self, hidden: int, width: int) -> "Experts":
        return Experts(self.gate_up.padded(2, width, hidden), self.down.padded(1, hidden, width))

    def apply(self, expert: int, x: torch.Tensor) -> torch.Tensor:
        gate, up = (x @ self.gate_up.values(expert).T).chunk(2, 1)
        return (silu(gate) * up) @ self.down.values(expert).T


@dataclass(frozen=True)
class Block:
    """One layer's operands. It has a router's matrix, or else is given logits."""

    routed: Experts
    shared: Experts | None = None
    router: torch.Tensor | None = None
    logits: torch.Tensor | None = None

    def choose(self, model: Model, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Each token's weights and ids."""
        logits = self.logits if self.router is None else x.double() @ self.router.double().T
        assert logits is not None
        scores = logits.sigmoid() if model.sigmoid else logits.softmax(1)
        if model.groups > 1:
            grouped = scores.unflatten(1, (model.groups, -1))
            kept = grouped.topk(2).values.sum(2).topk(model.top_groups).indices
            mask = torch.zeros_like(grouped[..., 0]).scatter_(1, kept, 1)
            scores = (grouped * mask[..., None]).flatten(1)
        weights, ids = scores.topk(model.top_k)
        return (weights / weights.sum(1, keepdim=True)).float(), ids

    def reference(self, model: Model, x: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
        """The output for some of the tokens, in F32."""
        weights, ids = (part[tokens] for part in self.choose(model, x))
        rows = x[tokens].float()
        y = self.shared.apply(0, rows) if self.shared else torch.zeros_like(rows)
        for expert in ids.unique().tolist():
            y += (weights * (ids == expert)).sum(1, keepdim=True) * self.routed.apply(expert, rows)
        return y


def random_logits(model: Model, tokens: int, zipf: float) -> torch.Tensor:
    """With Gumbel noise, top-k draws experts without replacement, each as likely as its rank to the power -zipf."""
    popularity = -zipf * (torch.randperm(model.experts, device=DEVICE) + 1).log()
    return popularity - torch.empty(tokens, model.experts, device=DEVICE).exponential_().log()
