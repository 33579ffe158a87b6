"""What an engine adds to a peer's routed experts: the router's product, and the shared experts on a second stream.

Both are cuBLAS's. That flatters the peers, because their shared experts then have one scale and not one for each block.
"""

import torch
from clock import Step, stream_named
from workload import DEVICE, FP8, Block, Experts, Matrices

from . import StepMaker


def _shared_step(experts: Experts, x: torch.Tensor) -> Step:
    from .vllm_ops import swiglu

    def with_one_scale(matrices: Matrices) -> tuple[torch.Tensor, torch.Tensor]:
        values = matrices.values(0)
        scale = values.abs().max() / 448
        return (values / scale).clamp(-448, 448).to(FP8), scale

    def multiply(rows: torch.Tensor, codes: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
        return torch._scaled_mm(rows.to(FP8), codes.T, unit, scale, out_dtype=torch.bfloat16)

    gate_up, down = with_one_scale(experts.gate_up), with_one_scale(experts.down)
    unit = torch.ones((), device=DEVICE)
    return lambda: multiply(swiglu(multiply(x, *gate_up)), *down)


def served_step(make_routed: StepMaker, x: torch.Tensor, block: Block) -> Step:
    assert block.router is not None
    router = block.router.T
    logits = torch.mm(x, router, out_dtype=torch.float32)
    routed_experts = make_routed(x, logits)

    def route_and_run() -> torch.Tensor:
        torch.mm(x, router, out_dtype=torch.float32, out=logits)
        return routed_experts()

    if block.shared is None:
        return route_and_run
    shared_experts, side = _shared_step(block.shared, x), stream_named("shared experts")

    def step() -> torch.Tensor:
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            shared = shared_experts()
        y = route_and_run()
        torch.cuda.current_stream().wait_stream(side)
        return y.add_(shared)

    return step
