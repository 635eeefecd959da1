# AQCat25's table 6: the weight of energies in direct fine-tuning, and what each setting forgets.
# On the full datasets:
#   lab sweep aqcat25-table6 data.train=aqcat25.lab data.replay=oc20.lab model.channels=128 \
#     train.steps=100000 train.target=adsorption --out DIR
data:
  train: data/alloy-slabs/high.extxyz
  val: {fraction: 0.2, by: slab}
  test:
    test: {fraction: 0.15, by: slab}
    old: {fraction: 0.2, by: slab, source: replay}
  replay: {path: data/alloy-slabs/low.extxyz, fidelity: low}
model: {channels: 16, cutoff: 4.5, radial_widths: [32, 32]}
init: pretrain
train: {steps: 800, batch_size: 8, lambda_f: 100}
space:
  train.lambda_e: [4, 100]
seeds: [0, 1, 2]
