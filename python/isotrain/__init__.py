"""Trains neural networks with the same weights on any number of workers.

This package needs only NumPy. What needs PyTorch is in `isotrain.torch`.
"""

from ._errors import Error, Stopped, UsageError
from ._job import barrier, local_rank, randperm, rank, sum, world_size
from ._loader import Batch, Loader, Step
from ._train import train

__all__ = [
    "Batch",
    "Error",
    "Loader",
    "Step",
    "Stopped",
    "UsageError",
    "barrier",
    "local_rank",
    "randperm",
    "rank",
    "sum",
    "train",
    "world_size",
]
