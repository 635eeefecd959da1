# AQCat25's figure 6: protocol against replay and conditioning.
#   init pretrain, no replay: direct fine-tuning      init pretrain, replay: cotuning
#   no init, replay: cotraining                       no init, no replay: the new data alone
# `pretrain` first trains on the replay data. The set `old` is held out of it, and measures forgetting.
# On the full datasets:
#   lab sweep aqcat25-figure6 data.train=aqcat25.lab data.replay=oc20.lab model.channels=128 \
#     train.steps=100000 'space.compose.replay_size=[0, 2000000]' --out DIR
data:
  train: data/alloy-slabs/high.extxyz
  val: {fraction: 0.2, by: slab}
  test:
    test: {fraction: 0.15, by: slab}
    old: {fraction: 0.2, by: slab, source: replay}
  replay: {path: data/alloy-slabs/low.extxyz, fidelity: low}
model: {channels: 16, cutoff: 4.5, radial_widths: [32, 32]}
train: {steps: 800, batch_size: 8}
space:
  init: [pretrain, null]
  compose.replay_size: [0, all]
  model.conditioning: [none, input, every_layer]
seeds: [0, 1, 2]
