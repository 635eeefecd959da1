# AQCat25's figure 4: slabs against frames per relaxation, taken at random or from the start.
# On the full dataset, give its path and the paper's sizes:
#   lab sweep aqcat25-figure4 data.train=aqcat25.lab model.channels=128 train.steps=100000 \
#     'space.compose.n_slabs=[250, 1000, 4000, 10000]' 'space.compose.k_frames=[10, 40, 80]' --out DIR
data:
  train: data/alloy-slabs/high.extxyz
  val: {fraction: 0.2, by: slab}
  test:
    test: {fraction: 0.15, by: slab}
model: {channels: 16, cutoff: 4.5, radial_widths: [32, 32]}
train: {steps: 1000, batch_size: 8}
space:
  compose.n_slabs: [3, 6, 12, 24]
  compose.k_frames: [2, 4, 6]
  compose.frame_rule: [first, random]
seeds: [0, 1, 2]
