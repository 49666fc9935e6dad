"""The library's batches as NumPy arrays."""

import os
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from ctypes import POINTER, c_void_p
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ._errors import UsageError
from ._job import Floats, local_size, place
from ._library import Buffer, LoaderOptions, RawBatch, RecipeDataOptions, call, check_range, create, library
from ._recipe import Recipe, to_yaml, with_absolute_paths

_SPLITS = ("train", "validation", "test")
_LENT_MOST = 3
MICRO_BATCH = 16


def _free(name: str, handle: Any, process: int) -> None:
    """A forked child has the memory, but not the threads that this may wait for."""
    if os.getpid() == process:
        getattr(library(), name)(handle)


def _own(owner: object, name: str, handle: Any) -> "weakref.finalize[..., object]":
    end = weakref.finalize(owner, _free, name, handle, os.getpid())
    end.atexit = False
    return end


@dataclass(frozen=True, eq=False)
class Batch:
    """A piece of a step's batch. Its arrays are the caller's to keep and to change.

    `input` and `target` are the loader's own memory, which it reuses only when no array or tensor refers to
    it any more. Images are [samples, channels, height, width], stored channels last, clips are
    [samples, channels, frames, height, width], and rows of numbers are [samples, features].
    """

    input: Floats
    target: Floats | None
    labels: NDArray[np.int64] | None
    indexes: NDArray[np.int64]
    skipped: int  # broken files that `on_error: skip` replaced or left out
    step: int  # from 0, through all epochs
    epoch: int
    step_samples: int  # over all processes, as is `micro_batches`
    micro_batches: int
    micro_batch: int  # which of them this is; -1 if this process has none
    ends_step: bool

    def __len__(self) -> int:
        return len(self.indexes)


class Step:
    """This process's micro-batches of one step, loaded as they are asked for. There may be none."""

    def __init__(self, first: Batch, rest: Iterator[Batch], size: int) -> None:
        self.number, self.samples, self.micro_batches = first.step, first.step_samples, first.micro_batches
        self._first: Batch | None = first if first.micro_batch >= 0 else None
        self._rest, self._ended, self._size = rest, first.ends_step, size

    def __iter__(self) -> "Step":
        return self

    def __next__(self) -> Batch:
        batch, self._first = self._first, None
        if batch is None:
            if self._ended:
                raise StopIteration
            batch = next(self._rest)
            self._ended = batch.ends_step
        return batch


class _Loan:
    """A batch of the library, which gets it back when this object ends."""

    def __init__(self, pointer: Any) -> None:
        self.raw: RawBatch = pointer.contents
        self.end = _own(self, "iso_batch_release", pointer)


class _Memory:
    """NumPy keeps this as the base of an array, and so of every view and tensor made from it."""

    def __init__(self, loan: _Loan, buffer: Buffer, kind: type) -> None:
        self.loan = loan
        self.__array_interface__ = {
            "version": 3,
            "data": (buffer.data, False),
            "shape": tuple(buffer.shape[: buffer.dimensions]),
            "typestr": np.dtype(kind).str,
        }


def _wrap(loan: _Loan, copy: bool) -> Batch:
    def floats(buffer: Buffer) -> Floats:
        array: Floats = np.asarray(_Memory(loan, buffer, np.float32))
        array = array.copy() if copy else array
        if array.ndim == 5:
            return array.transpose(0, 4, 3, 1, 2)
        return array[:, 0, 0] if array.shape[1:3] == (1, 1) else array.transpose(0, 3, 1, 2)

    def integers(buffer: Buffer, kind: type) -> NDArray[np.int64]:
        return np.asarray(_Memory(loan, buffer, kind)).astype(np.int64)

    raw = loan.raw
    names = "skipped", "step", "epoch", "step_samples", "micro_batches", "micro_batch", "ends_step"
    return Batch(
        input=floats(raw.input),
        target=floats(raw.target) if raw.target.data else None,
        labels=integers(raw.labels, np.int32) if raw.labels.data else None,
        indexes=integers(raw.indexes, np.int64),
        **{name: getattr(raw, name) for name in names},
    )


def _open(recipe: Recipe, split: str, local_processes: int) -> c_void_p:
    if not isinstance(recipe, Mapping) and os.path.isdir(recipe):
        recipe = {"data": {"train": recipe}}
    if isinstance(recipe, Mapping):
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="recipe-", suffix=".yaml") as file:
            file.write(to_yaml({"data": with_absolute_paths(recipe["data"])} if "data" in recipe else {}))
            file.flush()
            return _open(file.name, split, local_processes)
    dataset = c_void_p()
    wanted = [dataset if name == split else None for name in _SPLITS]
    options = RecipeDataOptions(local_processes=local_processes)
    call("iso_dataset_open_recipe", os.fsencode(recipe), options, *wanted)
    if not dataset:
        raise UsageError(f"the recipe has no data.{split}")
    _own(dataset, "iso_dataset_release", dataset.value)
    return dataset


class Loader:
    """Batches of a recipe's `data`, or of a folder of images. It reads no other key of the recipe.

    Each loop over it is the next epoch, and gives this process's share of each batch: in one piece, or in
    pieces of `micro_batch`. A process without a share gets an empty piece, so that all take equally many
    steps. `whole` and `ranks` are as for `randperm`. The training split is augmented, and shuffled as
    `data.shuffle` says. The length is the number of steps in an epoch.
    """

    def __init__(
        self,
        recipe: Recipe,
        batch: int,
        *,
        split: Literal["train", "validation", "test"] = "train",
        micro_batch: int | None = None,
        shuffle: bool | None = None,
        drop_last: bool = False,
        seed: int = 1,
        first_step: int = 0,
        threads: int = 1,
        whole: bool = False,
        ranks: int | None = None,
    ) -> None:
        if split not in _SPLITS:
            raise UsageError(f"`split` is train, validation or test, not {split!r}")
        check_range("batch", batch, 1, 30)
        if micro_batch is not None:
            check_range("micro_batch", micro_batch, 1, 30)
        self._micro_batch, self._place = micro_batch, place(ranks, whole)
        api = library()
        self._dataset = _open(recipe, split, local_size())
        self._options = {
            "batch": batch,
            "threads": threads,
            "held": _LENT_MOST + 1,
            "training": split == "train",
            "shuffle": api.iso_dataset_recipe_shuffles(self._dataset) if shuffle is None else shuffle,
            "drop_last": drop_last,
            "seed": seed,
        }
        probe = create("iso_loader_create", self._dataset, LoaderOptions(**self._options | {"threads": 0}))
        self.steps_per_epoch: int = api.iso_loader_steps_per_epoch(probe)
        api.iso_loader_destroy(probe)
        self.samples: int = api.iso_dataset_count(self._dataset)
        self.classes: list[str] = [
            os.fsdecode(api.iso_dataset_class_name(self._dataset, label))
            for label in range(api.iso_dataset_classes(self._dataset))
        ]
        self.first_step = first_step  # of the next loop, which runs to the end of that step's epoch

    def __len__(self) -> int:
        return self.steps_per_epoch

    def _next_epoch(self, size: int) -> Iterator[Batch]:
        check_range("first_step", self.first_step, 0)
        rank, ranks = self._place
        if rank >= ranks:  # a server: a rank past the last micro-batch gets none
            rank = self._options["batch"] // size + 2
            ranks = rank + 1
        epochs = self.first_step // self.steps_per_epoch + 1
        options = LoaderOptions(
            **self._options,
            micro_batch=size,
            rank=rank,
            ranks=ranks,
            first_step=self.first_step,
            epochs=epochs,
        )
        self.first_step = epochs * self.steps_per_epoch
        return self._load(options)

    def __iter__(self) -> Iterator[Batch]:
        return self._next_epoch(self._micro_batch or -(-self._options["batch"] // self._place[1]))

    def steps(self) -> Iterator[Step]:
        """The next epoch, a step at a time. `DistributedOptimizer.micro_batches` takes such a step. Without
        `micro_batch` the pieces have 16 samples, so that they do not depend on the number of processes."""
        size = self._micro_batch or MICRO_BATCH
        batches = self._next_epoch(size)
        for first in batches:
            step = Step(first, batches, size)
            del first
            yield step
            for _ in step:  # what the caller left
                pass

    def _load(self, options: LoaderOptions) -> Iterator[Batch]:
        handle, process = create("iso_loader_create", self._dataset, options), os.getpid()
        loans: list[Any] = []
        try:
            while True:
                if os.getpid() != process:
                    raise UsageError("a loop over a Loader cannot go on in a forked process; begin one there")
                pointer = POINTER(RawBatch)()
                call("iso_loader_next", handle, pointer)
                if not pointer:
                    return
                # The last place is never lent, so that a caller who keeps every batch gets copies.
                loans = [end for end in loans if end.alive]
                loan, copy = _Loan(pointer), len(loans) == _LENT_MOST
                loans.append(loan.end)
                batch = _wrap(loan, copy)
                if copy:
                    loan.end()
                del loan
                yield batch
                del batch
        finally:
            _free("iso_loader_destroy", handle, process)
