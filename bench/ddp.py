"""Times DistributedOptimizer beside DistributedDataParallel over gloo, in the same processes.

    isotrain run -n 2 -- python bench/ddp.py

The two take turns of a few steps, so that other work on the machine slows both alike, and the ratio is the
median over pairs of turns. Each process has one thread and one micro-batch of random data.
"""

import argparse
import copy
import os
import runpy
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import isotrain.torch
import torch
import torch.distributed as dist
import torchvision
from torch import nn
from torch.nn.functional import cross_entropy

SHARE, STEPS_A_TURN = 32, 2
resnet = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "torch_resnet.py"))["resnet"]


def dense() -> nn.Module:
    hidden = nn.Linear(3072, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU()
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(1024, 10))


# How each is made, and the side of its images.
MODELS: dict[str, tuple[Callable[[], nn.Module], int]] = {
    "resnet": (lambda: resnet(3, 10), 32),
    "dense": (dense, 32),
    "resnet18": (lambda: torchvision.models.resnet18(num_classes=10), 64),
}


def steps(model: nn.Module, side: int) -> list[Callable[[], None]]:
    rank, ranks = isotrain.rank(), isotrain.world_size()
    images, labels = torch.randn(SHARE * ranks, 3, side, side), torch.randint(10, (SHARE * ranks,))
    parallel = nn.parallel.DistributedDataParallel(copy.deepcopy(model), gradient_as_bucket_view=True)
    plain = torch.optim.SGD(parallel.parameters(), 0.01, 0.9)
    wrapped = isotrain.torch.DistributedOptimizer(torch.optim.SGD(model.parameters(), 0.01, 0.9), model)

    def theirs() -> None:
        plain.zero_grad()
        cross_entropy(parallel(images.split(SHARE)[rank]), labels.split(SHARE)[rank]).backward()
        plain.step()

    def ours() -> None:
        wrapped.zero_grad()
        for x, y in wrapped.micro_batches(images, labels, size=SHARE):
            cross_entropy(model(x), y).backward()
        wrapped.step()

    return [theirs, ours]


def turn(step: Callable[[], None]) -> float:
    """Milliseconds a step, as a mean over the processes."""
    started = time.monotonic()
    for _ in range(STEPS_A_TURN):
        step()
    return float(isotrain.sum(time.monotonic() - started)) * 1000 / STEPS_A_TURN / isotrain.world_size()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=10, help="for each model")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    arguments = parser.parse_args()
    rank = isotrain.rank()
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    store = Path(tempfile.gettempdir(), f"isotrain-ddp-{isotrain.sum(time.time_ns() * (rank == 0))}")
    dist.init_process_group("gloo", init_method=store.as_uri(), rank=rank, world_size=isotrain.world_size())
    torch.manual_seed(1)
    if rank == 0:
        print("model      weights   DDP, ms  ours, ms  times as fast     quartiles  turns")
    for name in arguments.models:
        make, side = MODELS[name]
        model = make()
        both = steps(model, side)
        for step in both:  # to warm up
            turn(step)
        turns: list[list[float]] = []
        while len(turns) < 2 or sum(map(sum, turns)) * STEPS_A_TURN < arguments.seconds * 1000:
            turns.append([turn(step) for step in both])
        theirs, ours = map(statistics.median, zip(*turns, strict=True))
        low, ratio, high = statistics.quantiles([ddp / own for ddp, own in turns], method="inclusive")
        weights = sum(parameter.numel() for parameter in model.parameters())
        if rank == 0:
            ratios = f"{ratio:15.2f}{low:6.2f} to {high:.2f}"
            print(f"{name:8}{weights:10}{theirs:10.1f}{ours:10.1f}{ratios}{len(turns):7}")
    dist.destroy_process_group()
    isotrain.barrier()
    store.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
