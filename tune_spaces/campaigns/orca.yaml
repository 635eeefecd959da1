# Small oxygenates and their reactions at OMol25's level, for 2,000 core-hours.
# Where ORCA is not installed, each round's inputs are written for your queue.
oracle: {name: orca, cores: 8}
potential: xtb
systems:
  - molecule: [CH3CHO, CH3CH2OH, CH3COOH, CH3OCH3, CH3COCH3]
samplers:
  - md: {temperature: [300, 1500], timestep: 0.5, steps: 1000, walkers: 4}
  - afir: {explore: 12}
select: {per_round: 150}
yardstick: {frames: 150}
train: {steps: 4000}
cost: {label_seconds: 10}
stop: {core_hours: 2000}
