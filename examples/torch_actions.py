"""A plain PyTorch program that recognises actions in videos. The lines marked `isotrain` feed it clips
and make it distributed.

    python examples/draw_clips.py actions
    isotrain run -n 2 -- python examples/torch_actions.py actions

DATA holds ACTION/CLIP/FRAME.jpg, of which a fifth of the clips is held out, or those in train/ and val/. The
weights are the same on any number of processes.
"""

import argparse
from pathlib import Path

import isotrain.torch  # isotrain 1 of 5
import torch
from torch import nn


def block(inputs: int, filters: int, stride: int | tuple[int, int, int]) -> nn.Module:
    return nn.Sequential(
        nn.Conv3d(inputs, filters, 3, stride, 1, bias=False), nn.BatchNorm3d(filters), nn.ReLU()
    )


def network(classes: int) -> nn.Module:
    """Takes [samples, 3, frames, height, width]."""
    body = block(3, 16, (1, 2, 2)), block(16, 32, 2), block(32, 64, 2)
    return nn.Sequential(
        *body, nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Dropout(0.1), nn.Linear(64, classes)
    )


def main(words: list[str] | None = None) -> tuple[nn.Module, float]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--frames", type=int, default=8)
    parser.add_argument("--size", type=int, default=48, help="of a frame's square")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--micro-batch", type=int, default=16)
    parser.add_argument("--out", type=Path, help="a file for the weights")
    arguments = parser.parse_args(words)

    torch.manual_seed(1)
    # No random_flip: it would turn a move to the left into one to the right.
    transforms = [{"resize": arguments.size}, {"random_crop": arguments.size}, "random_color", "normalize"]
    recipe = {"data": {"train": arguments.data, "clips": arguments.frames, "transforms": transforms}}
    if not (arguments.data / "val").is_dir():
        recipe["data"]["validation"] = 0.2
    options = {"batch": arguments.batch, "micro_batch": arguments.micro_batch}
    loader = isotrain.Loader(recipe, **options)  # isotrain 2 of 5
    held_out = isotrain.Loader(recipe, **options, split="validation", whole=True)  # isotrain 3 of 5
    model = network(len(loader.classes))
    optimizer = torch.optim.AdamW(model.parameters())
    optimizer = isotrain.torch.DistributedOptimizer(optimizer, model)  # isotrain 4 of 5
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 0.01, arguments.epochs * loader.steps_per_epoch
    )

    for _ in range(arguments.epochs):
        for step in loader.steps():
            optimizer.zero_grad()
            for batch in optimizer.micro_batches(step):  # isotrain 5 of 5
                x, y = torch.from_numpy(batch.input), torch.from_numpy(batch.labels)
                nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
            scheduler.step()

    model.eval()
    with torch.no_grad():
        right = sum(
            (model(torch.from_numpy(each.input)).argmax(1).numpy() == each.labels).sum() for each in held_out
        )
    if isotrain.rank() == 0:  # isotrain: one process reports
        print(f"accuracy on {held_out.samples} held-out clips: {right / held_out.samples:.2%}")
        if arguments.out:
            torch.save(model.state_dict(), arguments.out)
    return model, right / held_out.samples


if __name__ == "__main__":
    main()
