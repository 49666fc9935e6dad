"""PyTorch doing the same jobs as recipes/, from the same image files. Prints images a second last.

pytorch_baseline.py JOB DATA [--how plain|threads|ddp] [--bf16] [--seconds S]
  plain    what a tutorial gives: eager, default layout, DataLoader workers
  threads  channels_last, one process with two threads
  ddp      channels_last, two single-thread ranks over gloo, cache-sized micro-batches
Run the tuned forms with MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=17000000000.
"""

import argparse
import contextlib
import tempfile
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
import torch.nn as nn
import torch.nn.functional as F
import torchvision
from torchvision import transforms as T


def block(i: int, o: int) -> list[nn.Module]:
    return [nn.Conv2d(i, o, 3, padding=1, bias=False), nn.BatchNorm2d(o), nn.ReLU(True)]


def cifar_net() -> nn.Module:
    layers, i = [], 3
    for width in (32, 64, 128):
        for _ in range(4):
            layers += block(i, width)
            i = width
        layers.append(nn.MaxPool2d(2) if width < 128 else nn.AvgPool2d(8))
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(128, 10))


def denoiser() -> nn.Module:
    layers, i = [], 3
    for width in (16, 32, 64):
        layers += block(i, width) + [nn.MaxPool2d(2)]
        i = width
    layers.append(nn.Dropout(0.5))
    for width in (64, 32, 16):
        layers += [nn.ConvTranspose2d(i, width, 2, 2, bias=False), nn.BatchNorm2d(width), nn.ReLU(True)]
        i = width
    return nn.Sequential(*layers, nn.Conv2d(16, 3, 1), nn.Hardtanh(0, 1))


def noisy_pair(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    x = torch.rot90((x - x.min()) / (x.max() - x.min()), int(torch.randint(4, ())), (1, 2))
    u = torch.rand_like(x)
    return torch.where(u < 0.05, (u < 0.025).float(), x), x


PHOTO = T.Compose(
    [
        T.RandomResizedCrop(224),
        T.RandomHorizontalFlip(),
        T.ToTensor(),
        T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
)
# model, transform, batch, micro-batch
JOBS: dict[str, tuple[Callable[[], nn.Module] | None, T.Compose, int, int]] = {
    "cifar10": (cifar_net, T.Compose([T.RandomCrop(32, 4), T.RandomHorizontalFlip(), T.ToTensor()]), 256, 32),
    "denoise": (
        denoiser,
        T.Compose([T.Resize((224, 224), T.InterpolationMode.BICUBIC), T.ToTensor(), noisy_pair]),
        32,
        2,
    ),
    "resnet18": (lambda: torchvision.models.resnet18(num_classes=5), PHOTO, 32, 16),
    "loader": (None, PHOTO, 32, 32),
}


def work(rank: int, a: argparse.Namespace, ranks: int, store: str) -> None:
    torch.set_num_threads(2 // ranks)
    make, transform, batch, micro = JOBS[a.job]
    data = torchvision.datasets.ImageFolder(a.data, transform)
    sampler = torch.utils.data.RandomSampler(data, num_samples=10**6)
    batches = torch.utils.data.DataLoader(
        data, batch // ranks, sampler=sampler, num_workers=0 if ranks > 1 else 2
    )
    layout = torch.contiguous_format if a.how == "plain" else torch.channels_last
    if ranks > 1:
        dist.init_process_group("gloo", init_method=f"file://{store}/store", rank=rank, world_size=ranks)
    else:
        micro = batch
    if make:
        model = make().to(memory_format=layout)
        model = nn.parallel.DistributedDataParallel(model) if ranks > 1 else model
        denoise = a.job == "denoise"
        opt = (
            torch.optim.Adam(model.parameters())
            if denoise
            else torch.optim.SGD(model.parameters(), 0.01, 0.9)
        )
    for step, (x, y) in enumerate(batches):
        if make:
            x, y = x if denoise else (x, y)
            opt.zero_grad()
            parts = list(zip(x.split(micro), y.split(micro), strict=True))
            for k, (xs, ys) in enumerate(parts):
                with model.no_sync() if k + 1 < len(parts) else contextlib.nullcontext():
                    with torch.autocast("cpu", torch.bfloat16, enabled=a.bf16):
                        out = model(xs.contiguous(memory_format=layout))
                    ((F.mse_loss if denoise else F.cross_entropy)(out.float(), ys) / len(parts)).backward()
            opt.step()
        if step == 1:
            start = time.time()
        if step > 3:
            done = torch.tensor(float(time.time() - start > a.seconds))
            if ranks > 1:
                dist.all_reduce(done)
            if done:
                break
    if rank == 0:
        print(round((step - 1) * batch / (time.time() - start), 1))


if __name__ == "__main__":
    p = argparse.ArgumentParser()
    p.add_argument("job", choices=JOBS)
    p.add_argument("data")
    p.add_argument("--how", default="ddp")
    p.add_argument("--bf16", action="store_true")
    p.add_argument("--seconds", type=float, default=6)
    a = p.parse_args()
    with tempfile.TemporaryDirectory() as store:
        if a.how == "ddp":
            torch.multiprocessing.start_processes(work, (a, 2, store), 2, start_method="fork")
        else:
            work(0, a, 1, store)
