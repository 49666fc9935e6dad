"""A batch as micro-batches, and the random numbers of each."""

import contextlib
import hashlib
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .. import _job
from .._errors import UsageError
from .._library import check_range
from .._loader import MICRO_BATCH, Step

_PROBED = 64


@dataclass
class Pieces:
    count: int
    size: int  # of a full one, whose weight is 1, so that its gradient needs no scaling
    # The micro-batch of a number, as the caller's arguments are, and how many samples it has.
    get: Callable[[int], tuple[tuple[Any, ...], int]]
    traits: bytes  # which tell this batch from others


def _map(value: Any, change: Callable[[Any], Any]) -> Any:
    """Changes each column: a tensor, array or list with an item for each sample."""
    if isinstance(value, Mapping):
        changed = {key: _map(part, change) for key, part in value.items()}
        try:
            return type(value)(changed)  # type: ignore[call-arg]
        except TypeError:
            return changed
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*(_map(part, change) for part in value))
    if value is None or isinstance(value, str | bytes | int | float) or getattr(value, "ndim", 1) == 0:
        return value
    if not isinstance(value, Sized) or not hasattr(value, "__getitem__"):
        raise UsageError(
            "micro_batches takes tensors, arrays, lists, dictionaries of them, or one of a Loader's steps(), "
            f"not a {type(value).__name__}"
        )
    return change(value)


def probe(column: Any) -> bytes:
    """The middle number of some samples, which costs little and tells most batches apart."""
    some = slice(None, None, len(column) // _PROBED + 1)
    if isinstance(column, list | tuple | range):
        return repr([item for item in column[some] if isinstance(item, int | str)]).encode()
    is_tensor = isinstance(column, torch.Tensor) and column.layout == torch.strided and not column.is_nested
    is_array = isinstance(column, np.ndarray) and column.dtype.kind != "O"
    if not (is_tensor or is_array) or 0 in column.shape:
        return b""
    middles = column[(some, *(size // 2 for size in column.shape[1:]))]
    return repr((column.shape, middles.tolist())).encode()


def _slices(batch: tuple[Any, ...], size: int) -> Pieces:
    check_range("size", size, 1)
    columns: list[Any] = []

    def note(column: Any) -> Any:
        columns.append(column)
        return column

    for part in batch:
        _map(part, note)
    lengths = [len(column) for column in columns]
    if len(set(lengths)) != 1 or not lengths[0]:
        raise UsageError(f"micro_batches needs arrays of one length above 0, and got the lengths {lengths}")
    slices = _job.cut(lengths[0], size)

    def get(number: int) -> tuple[tuple[Any, ...], int]:
        place = slices[number]
        return tuple(_map(part, lambda column: column[place]) for part in batch), place.stop - place.start

    return Pieces(len(slices), size, get, b"".join(map(probe, columns)) if _job.world_size() > 1 else b"")


def _loaded(step: Step, size: int | None) -> Pieces:
    if size not in (None, step._size):
        raise UsageError(
            f"the loader cuts its steps itself; give it micro_batch={size}, and leave `size` out"
        )

    def get(number: int) -> tuple[tuple[Any, ...], int]:
        batch = next(step, None)
        if batch is None or batch.micro_batch != number:
            raise UsageError("the loader shares its steps otherwise; give it ranks=optimizer.workers")
        return (batch,), len(batch)

    return Pieces(step.micro_batches, step._size, get, b"%d" % step.number)


def cut(batch: tuple[Any, ...], size: int | None) -> Pieces:
    if len(batch) == 1 and isinstance(batch[0], Step):
        return _loaded(batch[0], size)
    return _slices(batch, MICRO_BATCH if size is None else size)


@contextlib.contextmanager
def seeding(tensors: Iterable[torch.Tensor]) -> Iterator[Callable[[int, int, int], None]]:
    """Gives a function that seeds the global generators for a micro-batch, and then puts them back."""
    gpus = {each.device.index for each in tensors if each.is_cuda}
    generators = [torch.default_generator, *(torch.cuda.default_generators[index] for index in gpus)]
    states = [generator.get_state() for generator in generators]
    pythons, numpys = random.getstate(), np.random.get_state(legacy=False)

    def seed(optimizer: int, loop: int, number: int) -> None:
        """A saved state goes on with these numbers, so the formula must stay."""
        key = hashlib.blake2b(b"%d %d %d" % (optimizer, loop, number), digest_size=15).digest()
        for generator in generators:
            generator.manual_seed(int.from_bytes(key[:7], "little"))
        random.seed(int.from_bytes(key[7:11], "little"))
        np.random.seed(int.from_bytes(key[11:], "little"))

    try:
        yield seed
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
        random.setstate(pythons)
        np.random.set_state(numpys)
