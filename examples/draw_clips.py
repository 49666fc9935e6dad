"""Draws clips of a stick figure, as FOLDER/ACTION/CLIP/FRAME.jpg, for trying torch_actions.py without videos.

    pip install pillow
    python examples/draw_clips.py actions

Each action has a twin that is the same clip played backwards, so that no more than half of all clips can be
told without the order of their frames. Size, place, pace, length, colours and background are random.
"""

import argparse
import math
import random
from pathlib import Path

from PIL import Image, ImageDraw

ACTIONS = [
    ("walk_right", "walk_left"),
    ("sit_down", "stand_up"),
    ("raise_arms", "lower_arms"),
    ("approach", "recede"),
]
HEIGHT, WIDTH = 48, 64
FINE = 3  # frames are drawn this many times as large, and shrunk

Point = tuple[float, float]


def limb(start: Point, length: float, *angles: float) -> list[Point]:
    """A chain of bones. An angle of 0 points down."""
    points = [start]
    for angle in angles:
        points.append((points[-1][0] + length * math.sin(angle), points[-1][1] + length * math.cos(angle)))
    return points


def pose(action: str, time: float, pace: float) -> list[list[Point]]:
    """The limbs of a figure that is about 1 tall, with its feet at 0. `time` runs from 0 to 1."""
    swing = 0.5 * math.sin(pace * time) if action in ("walk_right", "approach") else 0.1
    bend = 1.3 * time if action == "sit_down" else 0
    lift = 0.3 + 2.3 * time if action == "raise_arms" else 0.3 + swing
    hip = (time - 0.5 if action == "walk_right" else 0, -0.25 - 0.25 * math.cos(bend))
    neck = (hip[0], hip[1] - 0.35)
    legs = [limb(hip, 0.25, bend + side * swing, side * swing) for side in (1, -1)]
    return [[neck, hip], *legs, *(limb(neck, 0.18, side * lift, side * lift) for side in (1, -1))]


def draw_clip(action: str, chance: random.Random) -> list[Image.Image]:
    size = WIDTH * FINE, HEIGHT * FINE
    patches = Image.frombytes("RGB", (6, 4), bytes(chance.randrange(110, 256) for _ in range(6 * 4 * 3)))
    background = patches.resize(size, Image.Resampling.BICUBIC)
    ink = tuple(chance.randrange(110) for _ in range(3))
    tall, pace, count = chance.uniform(0.45, 0.7) * size[1], chance.uniform(6, 14), chance.randint(12, 24)
    left, ground = chance.uniform(0.35, 0.65) * size[0], chance.uniform(0.8, 0.95) * size[1]
    frames = []
    for time in (number / (count - 1) for number in range(count)):
        scale = tall * (0.6 + 0.5 * time if action == "approach" else 1)
        limbs = [
            [(left + x * scale, ground + y * scale) for x, y in each] for each in pose(action, time, pace)
        ]
        frame = background.copy()
        pen = ImageDraw.Draw(frame)
        for points in limbs:
            pen.line(points, ink, round(0.06 * scale), "curve")
        x, y = limbs[0][0]
        pen.ellipse((x - 0.08 * scale, y - 0.17 * scale, x + 0.08 * scale, y), ink)
        frames.append(frame.reduce(FINE))
    return frames


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--clips", type=int, default=100, help="of each action")
    arguments = parser.parse_args(words)
    chance = random.Random(1)
    for twins in ACTIONS:
        for name, direction in zip(twins, (1, -1), strict=True):
            for clip in range(arguments.clips):
                folder = arguments.folder / name / f"{clip:04d}"
                folder.mkdir(parents=True, exist_ok=True)
                for number, frame in enumerate(draw_clip(twins[0], chance)[::direction], 1):
                    frame.save(folder / f"{number}.jpg")


if __name__ == "__main__":
    main()
