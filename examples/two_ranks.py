"""Runs a layer of four experts on two ranks of one process, with weights and routing of the caller's own.

The weights are diagonal, and chosen so that expert e turns a row of ones into a row of e + 1.
"""

import numpy
import shunt

WIDTH, EXPERTS, RANKS = 128, 4, 2
CHOICES = [[0, 3], [1, 0]]  # the two experts of each rank's one token
DESC = shunt.MoeDesc(
    max_tokens=1, hidden=WIDTH, intermediate=WIDTH, num_experts=EXPERTS, top_k=2, dtype=shunt.DType.F32
)


class Rank:
    def __init__(self, rank: int) -> None:
        # With a GPU for each rank, pass device=rank. Here the ranks share one, and so divide its SMs.
        self.context = shunt.Context(sm_budget=16)
        self.mesh = shunt.Mesh(self.context, shunt.MeshDesc(rank=rank, num_ranks=RANKS))
        self.moe = shunt.Moe(self.context, DESC, self.mesh)
        self.stream = shunt.Stream(self.context)

        own = shunt.partition(EXPERTS, rank, RANKS)  # a rank holds only its own experts' weights
        self.weights = shunt.MoeWeights(
            gate=self.diagonals([16] * own.rank_units),
            up=self.diagonals([1 / 16] * own.rank_units),
            down=self.diagonals([expert + 1 for expert in range(own.rank_start, own.rank_end)]),
        )
        self.x = self.context.upload(numpy.ones((1, WIDTH), "float32"))
        self.y = self.context.empty((1, WIDTH), "float32")
        self.ids = self.context.upload(numpy.array([CHOICES[rank]], "int32"))
        self.shares = self.context.upload(numpy.full((1, 2), 0.5, "float32"))

    def diagonals(self, values: list[float]) -> shunt.Array:
        """Uploads one BF16 matrix for each value. A PyTorch tensor on the GPU would be used as it is."""
        matrices = numpy.array([value * numpy.eye(WIDTH) for value in values], "float32")
        return self.context.upload(shunt.convert_weights(matrices, shunt.Format.BF16).data)


# Allocating may wait for the whole GPU, so every rank does it before any rank waits for a peer.
ranks = [Rank(rank) for rank in range(RANKS)]
shunt.connect_local([rank.mesh for rank in ranks])
for rank in ranks:
    rank.moe(rank.x, rank.weights, out=rank.y, ids=rank.ids, route_weights=rank.shares, stream=rank.stream)
for index, rank in enumerate(ranks):
    rank.stream.synchronize()
    rank.moe.poll()
    y = rank.y.numpy()[0]
    print(f"rank {index}: y = {y[0]:g} {y[1]:g} ...")
    assert (y == sum(CHOICES[index]) / 2 + 1).all()
