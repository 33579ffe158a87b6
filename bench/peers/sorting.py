"""The top-k and the sorting that the two stacks of plain grouped GEMMs get free."""

import torch
from workload import DEVICE, Model


class Choices:
    """A batch's routing, sorted by expert."""

    def __init__(self, model: Model, logits: torch.Tensor) -> None:
        best, ids = logits.topk(model.top_k)
        self.weights = best.softmax(1)
        self._sorted_ids, self._order = torch.sort(ids.view(-1), stable=True)
        self.counts = torch.bincount(self._sorted_ids, minlength=model.experts)

    def rows(self, room: torch.Tensor) -> torch.Tensor:
        """Each choice's row, if expert e has room[e] of them."""
        padding = room - self.counts
        rows = torch.empty_like(self._order)
        rows[self._order] = torch.arange(len(rows), device=DEVICE) + (padding.cumsum(0) - padding)[self._sorted_ids]
        return rows
