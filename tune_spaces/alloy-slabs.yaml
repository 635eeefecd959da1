# The demo with two more knobs: replay of cheap spin-off data, and the weight of energies.
# About a quarter of an hour on two cores.
data:
  train: data/alloy-slabs/high.extxyz
  val: {fraction: 0.2, by: slab}
  test:
    test: {fraction: 0.15, by: slab}
  replay: {path: data/alloy-slabs/low.extxyz, fidelity: low}
model: {channels: 16, cutoff: 4.5, radial_widths: [32, 32]}
train: {steps: 1000, batch_size: 8}
space:
  compose.n_slabs: [3, 6, 12, 24]
  compose.k_frames: [2, 4, 8]
  compose.replay_size: [0, 30, all]
  train.lambda_e: {loguniform: [1, 100]}
search: {method: optuna, trials: 60}
seeds: [0, 1]
