"""A parameter server's pieces, on NumPy arrays: sharding, aggregators, optimizers and the shard.

>>> import numpy as np
>>> from gradfuse.server import SGD
>>> weight = np.ones(2)
>>> SGD(0.5).step(weight, np.array([1.0, 4.0]))
>>> weight.tolist()
[0.5, -1.0]

Arrays are used where they lie, so they must be C-contiguous and of the right dtype. For a PyTorch
tensor on the CPU, pass `tensor.detach().numpy()`.
"""

# Without NumPy, fail here rather than inside the first kernel.
import numpy  # noqa: F401

from ._native import (
    FTRL,
    SGD,
    Adam,
    DenseMean,
    FedAvg,
    Momentum,
    Shard,
    Sharding,
    SparseMean,
    normal_rows,
    reduce_sparse,
)

__all__ = [
    "FTRL",
    "SGD",
    "Adam",
    "DenseMean",
    "FedAvg",
    "Momentum",
    "Shard",
    "Sharding",
    "SparseMean",
    "normal_rows",
    "reduce_sparse",
]
