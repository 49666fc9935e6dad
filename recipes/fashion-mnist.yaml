# A small network that passes 90% on Fashion-MNIST in three epochs. The paths are those of Debian's
# package dataset-fashion-mnist.
data:
  train: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
  validation: /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
  channels: 1
  transforms:
    - normalize: {mean: 0.29, std: 0.35}
model:
  - conv: {filters: 16, size: 3}
  - batch_norm
  - relu
  - max_pool: 2
  - conv: {filters: 32, size: 3}
  - batch_norm
  - relu
  - max_pool: 2
  - conv: {filters: 64, size: 3}
  - batch_norm
  - relu
  - flatten
  - dense: classes
optimizer: {name: adam, learning_rate: 0.003}
schedule: {name: cosine, warmup_epochs: 0.2}
train: {epochs: 3, batch: 128, micro_batch: 32}
