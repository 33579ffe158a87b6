"""The measurements. Each checks that its contenders agree, then yields a row of their times in microseconds."""

from collections.abc import Iterator
from typing import Any

import peers
import torch
from capi import Library
from clock import Recording, Step, microseconds
from plans import Layer, gemm_step
from workload import (
    BLOCK,
    FP8,
    Matrices,
    Model,
    distance,
    random_bf16,
    random_logits,
    random_mxfp4,
    random_rows,
    to_fp8,
)

Row = dict[str, Any]

# Of a row's norm. Two FP8 layers differ by their roundings of the activations, each about 3%; two BF16 layers by 0.5%.
TOLERANCE = {"fp8": 0.15, "bf16": 0.02}


def check(name: str, result: object, reference: object, tolerance: float) -> None:
    assert isinstance(result, torch.Tensor) and isinstance(reference, torch.Tensor)
    error = distance(result, reference)
    if not error < tolerance:
        raise SystemExit(f"{name} is off by {error:.3g} of a row's norm; the tolerance is {tolerance}")


class Batch:
    """Tokens under several routings, so that a small batch's weights come from HBM and not from L2."""

    def __init__(self, model: Model, tokens: int, zipf: float = 0.0) -> None:
        torch.manual_seed(tokens)  # a point has the same routings whichever others are run
        self.x = random_rows(tokens, model.hidden)
        self.y = torch.empty_like(self.x)
        self.logits = [random_logits(model, tokens, zipf) for _ in range(8 if tokens <= 16 else 2)]
        self.choices = [peers.Choices(model, logits) for logits in self.logits]

    def record(self, layer: Layer, reference: object, tolerance: float) -> Recording:
        """`reference` is the result under the last routing."""
        ranks = range(len(layer.plans))
        recording = Recording(*([layer.step(self.x, logits, self.y, rank) for logits in self.logits] for rank in ranks))
        self.y.fill_(torch.nan)
        recording.replay()
        torch.cuda.synchronize()
        for plan in layer.plans:
            plan.poll()
        check("Shunt", self.y, reference, tolerance)
        return recording


class ModelBench:
    def __init__(self, shunt: Library, model: Model, ceilings: peers.Ceilings) -> None:
        self._shunt = shunt
        self._model = model
        self._ceilings = ceilings
        self._bf16 = (
            random_bf16(model.experts, 2 * model.intermediate, model.hidden),
            random_bf16(model.experts, model.hidden, model.intermediate),
        )
        self._fp8 = (to_fp8(self._bf16[0]), to_fp8(self._bf16[1]))

    def _pytorch(self, batch: Batch) -> list[Step]:
        return [peers.pytorch_stack(self._model, batch.x, *self._bf16, choices) for choices in batch.choices]

    def _shunt_layer(
        self, batch: Batch, weights: tuple[Matrices, Matrices], reference: object, **options: Any
    ) -> Recording:
        options.setdefault("max_tokens", len(batch.x))
        layer = Layer(self._shunt, self._model, *weights, **options)
        return batch.record(layer, reference, TOLERANCE[weights[0].format])

    def against_peers(self, tokens: int, zipf: float = 0.0, capacity: int = 0) -> Row:
        batch = Batch(self._model, tokens, zipf)
        pytorch = self._pytorch(batch)
        reference = pytorch[-1]()
        row: Row = {}
        for weights in (self._fp8, self._bf16):
            name = weights[0].format
            contenders = {
                f"{name}_{mode}": self._shunt_layer(
                    batch, weights, reference, combine=self._shunt[f"combine_{mode}"], max_tokens=max(tokens, capacity)
                )
                for mode in ("ordered", "reduce")
            }
            contenders |= self._deep_gemm(batch, reference) if name == "fp8" else {"pytorch": Recording(pytorch)}
            row |= microseconds(contenders)
            row[f"{name}_floor"] = self._ceilings.floor(self._model, batch.choices, weights[0].codes.element_size())
        return best_layout(row)

    def _deep_gemm(self, batch: Batch, reference: object) -> dict[str, Recording]:
        recordings = {}
        for masked in (False, True) if peers.deep_gemm else ():
            # Under skew the masked layout pads every expert to the busiest, and may not fit.
            longest = max(int(choices.counts.max()) for choices in batch.choices)
            if masked and longest * self._model.experts > max(8 * batch.choices[0].weights.numel(), 1 << 16):
                continue
            steps = [
                peers.deep_gemm_stack(self._model, batch.x, *self._fp8, choices, masked) for choices in batch.choices
            ]
            check("DeepGEMM", steps[-1](), reference, TOLERANCE["fp8"])
            recordings[f"deepgemm:{masked}"] = Recording(steps)
        return recordings

    def ranks_and_roles(self, tokens: int) -> Row:
        batch = Batch(self._model, tokens)
        reference = self._pytorch(batch)[-1]()
        return microseconds(
            {
                f"ranks_{ranks}_split_{split}": self._shunt_layer(
                    batch,
                    self._fp8,
                    reference,
                    max_tokens=tokens // ranks,
                    ranks=ranks,
                    role_split=self._shunt[f"toggle_{split}"],
                )
                for ranks in (1, 8)
                for split in ("off", "on")
            }
        )


def best_layout(row: Row) -> Row:
    layouts = [row.pop(name) for name in list(row) if name.startswith("deepgemm:")]
    return row | ({"deepgemm": min(layouts)} if layouts else {})


def grouped_gemm(shunt: Library, groups: int, rows: int, n: int, k: int) -> Row:
    b = to_fp8(random_bf16(groups, n, k))
    blocks = random_rows(groups * rows, k).view(-1, k // BLOCK, BLOCK).float()
    a_scales = (blocks.abs().amax(2) / 448).T.contiguous().T
    a = (blocks / a_scales[..., None]).to(FP8).view(-1, k)
    steps = {"shunt": gemm_step(shunt, a, a_scales, b)}
    for masked in (False, True) if peers.deep_gemm else ():
        steps[f"deepgemm:{masked}"] = peers.deep_gemm_alone(a, a_scales, b, masked)
        check("Shunt's GEMM", steps["shunt"](), steps[f"deepgemm:{masked}"](), TOLERANCE["bf16"])
    return best_layout(microseconds({name: Recording([step] * 4) for name, step in steps.items()}))


def four_bit(shunt: Library, model: Model, token_counts: list[int]) -> Iterator[Row]:
    gate_up = random_mxfp4(model.experts, 2 * model.intermediate, model.hidden)
    down = random_mxfp4(model.experts, model.hidden, model.intermediate)
    for tokens in token_counts:
        batch = Batch(model, tokens)
        reference = peers.pytorch_stack(model, batch.x, gate_up[1], down[1], batch.choices[-1])()
        layers = {pair[0].format: Layer(shunt, model, *pair, tokens) for pair in zip(gate_up, down, strict=True)}
        recordings = {name: batch.record(layer, reference, TOLERANCE["bf16"]) for name, layer in layers.items()}
        yield {"tokens": tokens} | microseconds(recordings)
