# A small classifier for images of any size, with a folder for each class:
#   isotrain train recipes/images.yaml --set data.train=PATH/TO/FOLDER
data:
  train: images
  validation: 0.1
  transforms:
    - resize: 72
    - random_crop: 64
    - random_flip # remove it where left and right matter, as for letters
    - normalize: {mean: 0.47, std: 0.25}
model:
  - repeat: {times: 2, layers: [conv: 32, batch_norm, relu]}
  - max_pool: 2
  - repeat: {times: 2, layers: [conv: 64, batch_norm, relu]}
  - max_pool: 2
  - repeat: {times: 2, layers: [conv: 128, batch_norm, relu]}
  - global_avg_pool
  - flatten
  - dense: classes
loss: {name: cross_entropy, label_smoothing: 0.1}
optimizer: {name: adamw, learning_rate: 0.002, weight_decay: 0.05}
schedule: {name: cosine, warmup_epochs: 1}
train: {epochs: 20, batch: 64, keep: best}
