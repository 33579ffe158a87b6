"""The measurements. Each gives one point's row, with its contenders' times in microseconds."""

from argparse import Namespace
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import peers
import shunt
import torch
from clock import Step
from contest import BF16_TOLERANCE, FP8_TOLERANCE, TWICE_ROUNDED_TOLERANCE, Contest, Lanes, noting_failure
from floor import Ceilings
from layers import gemm_step, in_form, layer_steps
from peers.serving import served_step
from report import W4A8
from workload import (
    BLOCK,
    DEVICE,
    FOUR_BIT_BLOCKS,
    FP8_FORMATS,
    Block,
    Experts,
    Matrices,
    Model,
    random_logits,
    random_matrices,
    random_rows,
)

Row = dict[str, Any]
Entrant = tuple[str, peers.StepMaker, float | None]  # with its tolerance, if that is not the format's
RANKS = 8
SAMPLED_ROWS = 8


def _sample(rows: int) -> torch.Tensor:
    return torch.linspace(0, rows - 1, min(rows, SAMPLED_ROWS), device=DEVICE).long()


def _num_blocks(tokens: int) -> int:
    """A graph runs several blocks, each with its own routing, so that the weights come from HBM and not from L2."""
    return 8 if tokens <= 16 else 2


class ModelBench:
    """One model's routed experts in one format, which all token counts share."""

    def __init__(self, model: Model, format: str, ceilings: Ceilings, arguments: Namespace) -> None:
        torch.manual_seed(0)
        self._model = model
        self._experts = Experts.random(format, model.experts, model.hidden, model.intermediate)
        self._experts_in_form = cache(partial(in_form, self._experts))
        self._ceilings = ceilings
        self._arguments = arguments
        self._unprepared: dict[str, str] = {}

    def served(self, tokens: int) -> Row:
        """From tokens to the output: the router's matrix, the routed experts and the shared ones."""
        model, (x, blocks) = self._model, self._served_blocks(tokens)
        contest, expected = self._contest(tokens), self._expected(model, x, blocks)
        wide = [replace(block, router=block.router.float()) for block in blocks if block.router is not None]
        self._enter_shunt(contest, model, x, blocks, expected)
        contest.enter("shunt, F32 router", partial(self._shunt, model, x, wide), expected)
        contest.enter("shunt, F16 tokens", partial(self._shunt, model, x.half(), blocks), expected)
        contest.enter("shunt, invariant", partial(self._shunt, model, x, blocks, batch_invariant=True), expected)
        contest.enter("shunt, cuBLAS's router", partial(self._shunt_after_cublas, model, x, blocks), expected)
        if model != model.with_plain_softmax():
            expected = self._expected(model.with_plain_softmax(), x, blocks)

        def lanes(make_step: peers.StepMaker) -> Lanes:
            return [[served_step(make_step, x, block) for block in blocks]]

        for name, make_step, tolerance in self._peer_variants(contest, tokens, must_route=True):
            tolerance = TWICE_ROUNDED_TOLERANCE if model.shared else tolerance  # for their shared experts
            contest.enter(name, partial(lanes, make_step), expected, tolerance)
        return self._row(contest, model, x, blocks)

    def routed(self, tokens: int) -> Row:
        """The routed experts alone, from tokens and logits."""
        torch.manual_seed(tokens)
        model, x = replace(self._model.with_plain_softmax(), shared=0), random_rows(tokens, self._model.hidden)
        all_logits = [random_logits(model, tokens, self._arguments.zipf) for _ in range(_num_blocks(tokens))]
        blocks = [Block(self._experts, logits=logits) for logits in all_logits]
        contest, expected = self._contest(tokens), self._expected(model, x, blocks)
        self._enter_shunt(contest, model, x, blocks, expected)
        reducing = partial(self._shunt, model, x, blocks, combine=shunt.CombineMode.REDUCE)
        contest.enter("shunt, REDUCE", reducing, expected)

        def lanes(make_step: peers.StepMaker) -> Lanes:
            return [[make_step(x, logits) for logits in all_logits]]

        for name, make_step, tolerance in self._peer_variants(contest, tokens, must_route=False):
            contest.enter(name, partial(lanes, make_step), expected, tolerance)
        return self._row(contest, model, x, blocks)

    def ranks(self, tokens: int) -> Row:
        """The served layer on one rank, and on several that share the GPU and the same tokens."""
        model, (x, blocks) = self._model, self._served_blocks(tokens)
        contest, expected = self._contest(tokens), self._expected(model, x, blocks)
        contest.enter("1 rank", partial(self._shunt, model, x, blocks), expected)
        several = partial(self._shunt, model, x, blocks, ranks=RANKS)
        contest.enter(f"{RANKS} ranks", several, expected)
        contest.enter(f"{RANKS} ranks, role split", partial(several, role_split=shunt.Toggle.ON), expected)
        return self._row(contest, model, x, blocks)

    def _enter_shunt(
        self, contest: Contest, model: Model, x: torch.Tensor, blocks: list[Block], expected: list[torch.Tensor]
    ) -> None:
        make = partial(self._shunt, model, x, blocks)
        contest.enter("shunt", make, expected)
        contest.enter("shunt, portable", partial(make, code_path=shunt.CodePath.PORTABLE), expected)
        if self._experts.format in FOUR_BIT_BLOCKS:
            contest.enter("shunt, as stored", partial(make, form="stored"), expected)
            contest.enter(f"shunt{W4A8}", partial(make, form="w4a8"), expected, TWICE_ROUNDED_TOLERANCE)

    @cached_property
    def _peers(self) -> dict[str, peers.Peer]:
        prepared = {}
        for module, kind in peers.installed(self._arguments.without).items():
            for name, formats in (module, kind.formats), (module + W4A8, kind.w4a8_formats):
                if self._experts.format in formats and name not in self._arguments.without:
                    with noting_failure(name, self._unprepared):
                        prepared[name] = kind(self._model, self._experts, is_w4a8=name != module)
        return prepared

    def _peer_variants(self, contest: Contest, tokens: int, must_route: bool) -> list[Entrant]:
        found: list[Entrant] = []
        for name, peer in self._peers.items():
            if peer.routes or not must_route:
                tolerance = TWICE_ROUNDED_TOLERANCE if peer.is_w4a8 else None
                with noting_failure(name, contest.failures):
                    found += [(name, partial(peer.unpadded, variant), tolerance) for variant in peer.variants(tokens)]
        contest.failures |= self._unprepared
        return found

    def _served_blocks(self, tokens: int) -> tuple[torch.Tensor, list[Block]]:
        torch.manual_seed(tokens)  # a point has the same routings whichever others are run
        model = self._model

        def block() -> Block:
            shared = Experts.random(self._experts.format, 1, model.hidden, model.shared) if model.shared else None
            return Block(self._experts, shared, router=random_rows(model.experts, model.hidden) * model.hidden**-0.5)

        return random_rows(tokens, model.hidden), [block() for _ in range(_num_blocks(tokens))]

    def _shunt(
        self, model: Model, x: torch.Tensor, blocks: list[Block], form: str = "packed", **settings: Any
    ) -> Lanes:
        routed = self._experts_in_form(form)
        blocks = [
            replace(block, routed=routed, shared=block.shared and in_form(block.shared, form)) for block in blocks
        ]
        return layer_steps(model, x, blocks, capacity=self._arguments.capacity, **settings)

    def _shunt_after_cublas(self, model: Model, x: torch.Tensor, blocks: list[Block]) -> Lanes:
        logits = torch.empty(len(x), model.experts, device=DEVICE)
        (layers,) = self._shunt(model, x, [replace(block, router=None, logits=logits) for block in blocks])

        def step(router: torch.Tensor, layer: Step) -> torch.Tensor:
            torch.mm(x, router.T, out_dtype=torch.float32, out=logits)
            return layer()

        routers = [block.router for block in blocks if block.router is not None]
        return [[partial(step, router, layer) for router, layer in zip(routers, layers, strict=True)]]

    def _contest(self, tokens: int) -> Contest:
        tolerance = FP8_TOLERANCE if self._experts.format in FP8_FORMATS else BF16_TOLERANCE
        return Contest(_sample(tokens), tolerance, self._arguments.without)

    @staticmethod
    def _expected(model: Model, x: torch.Tensor, blocks: list[Block]) -> list[torch.Tensor]:
        return [block.reference(model, x, _sample(len(x))) for block in blocks]

    def _row(self, contest: Contest, model: Model, x: torch.Tensor, blocks: list[Block]) -> Row:
        return {"floor": self._ceilings.floor(model, x, blocks)} | contest.result(not self._arguments.check_only)


def grouped_gemm(shape: str, ceilings: Ceilings, arguments: Namespace) -> Row:
    """The FP8 GEMM alone, with equal groups."""
    groups, rows, n, k = map(int, shape.split("x"))
    scales = torch.empty(k // BLOCK, groups * rows, device=DEVICE).uniform_(0.005, 0.015).T
    a = Matrices("fp8", random_matrices("fp8", groups, rows, k).codes, scales)
    b = random_matrices("fp8", groups, n, k)
    sample = _sample(groups * rows)
    wanted = [
        b.values(row // rows) @ (a.codes[row // rows, row % rows].float() * scales[row].repeat_interleave(BLOCK))
        for row in sample.tolist()
    ]
    repeats = 4
    expected = [torch.stack(wanted)] * repeats
    contest = Contest(sample, BF16_TOLERANCE, arguments.without)  # only the result is rounded
    contest.enter("shunt", lambda: [[gemm_step(a, b)] * repeats], expected)
    if "deepgemm" in peers.installed(arguments.without):
        from peers.deepgemm import gemm_alone

        def lanes(masked: bool) -> Lanes:
            return [[gemm_alone(a, b, masked)] * repeats]

        for masked in (False, True):
            contest.enter("deepgemm", partial(lanes, masked), expected)
    return {"floor": 2 * groups * rows * n * k / ceilings.fp8_flop} | contest.result(not arguments.check_only)
