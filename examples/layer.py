"""Runs the first MoE layer of a Hugging Face checkpoint on four made-up tokens.

python layer.py MODEL_DIR
"""

import sys

import numpy
import shunt

context = shunt.Context()  # a Hopper GPU if there is one, else the CPU
checkpoint = shunt.Checkpoint(sys.argv[1])
layer = checkpoint.load(context)
moe = shunt.Moe(context, checkpoint.describe(max_tokens=4, dtype=shunt.DType.F32))

tokens = numpy.arange(4 * moe.desc.hidden, dtype="float32").reshape(4, -1) % 17 / 8 - 1
y = moe(context.upload(tokens), layer).numpy()  # PyTorch's and CuPy's tensors need neither copy
print(f"{context.info.name}: y[0] = {y[0, 0]:g} {y[0, 1]:g} {y[0, 2]:g} ...")
