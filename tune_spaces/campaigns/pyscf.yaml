# Methanol on real DFT, from nothing to stable MD: about a quarter of a core-hour.
# Without `xc` and `basis`, the oracle works at OMol25's level.
oracle: {name: pyscf, fidelity: pbe, xc: pbe, basis: def2-svp}
potential: xtb
systems:
  - molecule: CH3OH
samplers:
  - md: {temperature: [300, 1200], timestep: 0.5, steps: 400, walkers: 4}
select: {per_round: 12}
yardstick: {frames: 12}
train: {steps: 500}
stability: {steps: 2000, temperature: 600}
stop: {rounds: 3, core_hours: 1}
