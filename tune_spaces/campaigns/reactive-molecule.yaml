# Acetaldehyde and its reactions, from nothing, on xTB. A few minutes.
oracle: xtb
systems:
  - molecule: CH3CHO
samplers:
  - md: {temperature: 1000, steps: 200, walkers: 8}
  - afir: {explore: 8}
select: {per_round: 30}
train: {steps: 500}
stop: {rounds: 3}
baseline: random
