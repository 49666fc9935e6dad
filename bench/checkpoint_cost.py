"""Trains a recipe with and without periodic checkpoints, in turns, and prints the ratio of the speeds.

A noisy machine moves that ratio by more than checkpoints do, so it also prints the run's own account of them.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
NEVER = "1000h"


def train(options: argparse.Namespace, every: str) -> Any:
    settings = [f"train.max_steps={options.steps}", f"checkpoint.every={every}", "data.validation=null"]
    with tempfile.TemporaryDirectory(dir=options.folder) as out:
        command = [options.isotrain, "train", options.recipe, "--out", out, "--json"]
        command += ["-n", str(options.processes), *(f"--set={setting}" for setting in settings)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    parser.add_argument("--every", default="10s")
    parser.add_argument("--steps", type=int, default=150, help="of each run; enough for several checkpoints")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--folder", default=".", help="on the disk to measure")
    parser.add_argument("--isotrain", default=ROOT / "build" / "isotrain")
    options = parser.parse_args()

    ratios, costs = [], []
    for turn in range(options.rounds):
        order = (NEVER, options.every) if turn % 2 else (options.every, NEVER)
        runs = {every: train(options, every) for every in order}
        saving, plain = runs[options.every], runs[NEVER]
        if saving["fingerprint"] != plain["fingerprint"]:
            raise SystemExit("the two runs gave different weights")
        ratios.append(saving["samples_per_second"] / plain["samples_per_second"])
        costs.append(saving["checkpoints"])
        print(
            f"{saving['samples_per_second']:.1f} samples/s with {costs[-1]['count']} checkpoints, "
            f"{plain['samples_per_second']:.1f} with only the first and last",
            flush=True,
        )
    print(f"speed ratio: median {statistics.median(ratios):.3f}, from {min(ratios):.3f} to {max(ratios):.3f}")
    count = sum(cost["count"] for cost in costs)
    for key in ("pause_seconds", "writer_seconds", "writer_processor_seconds"):
        print(f"{key} a checkpoint: {sum(cost[key] for cost in costs) / count:.4f}")


if __name__ == "__main__":
    main()
