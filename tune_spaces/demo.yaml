# What do more slabs buy, and what do more frames per relaxation? About two minutes on two cores.
data:
  train: data/alloy-slabs/high.extxyz
  val: {fraction: 0.2, by: slab}
  test:
    test: {fraction: 0.15, by: slab}
model: {channels: 16, cutoff: 4.5, radial_widths: [32, 32]}
train: {steps: 800, batch_size: 8}
space:
  compose.n_slabs: [6, 12, 24]
  compose.k_frames: [2, 4, 8]
seeds: [0, 1]
