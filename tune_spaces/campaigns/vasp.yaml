# CO dissociation on Ni-Cu(111) at AQCat25's two fidelities, for 20,000 core-hours.
# Where VASP is not installed, each round's inputs are written for your queue.
oracle: {name: vasp, fidelity: high, cores: 32}
cheap: {oracle: {name: vasp, fidelity: low, cores: 32}, per_round: 100}
systems:
  - alloy: [Ni, Cu]
    size: [3, 3, 4]
    count: 16
    adsorbates: [CO, C, O, {name: CO, stretch: [0, 1]}]
samplers:
  - relax: {steps: 80}
  - md: {temperature: 900, steps: 400}
select: {per_round: 100}
yardstick: {frames: 100}
train: {steps: 4000}
cost: {label_seconds: 10}
stop: {core_hours: 20000}
