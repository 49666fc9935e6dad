from pathlib import Path

SYNTAX = """\
data:
  train: "a \\u00e9\\tb"
  transforms: [resize: [8, 9], random_crop: {size: 4, padding: 1}, normalize: {mean: [0, 1, 2], std: 1e-3},
    random_resized_crop: 3, random_flip: both, random_rot90]
model:
  - conv: &wide {filters: 4, size: [3, 1], stride: 2}
  - repeat: {times: 2, layers: [transposed_conv: {<<: *wide}, batch_norm, dropout: 0.5]}
  - dense: !!str classes
optimizer: {sgd: {momentum: 0.9, nesterov: True}}
schedule: {step: [1, 2]}
distribute:
  timeout: >-
    2m
"""


def seeds():
    yield from (path.read_bytes() for path in sorted(Path(__file__).parents[2].glob("recipes/*.yaml")))
    yield SYNTAX.encode()
    yield SYNTAX.replace("\n", "\r\n").encode("utf-16")
