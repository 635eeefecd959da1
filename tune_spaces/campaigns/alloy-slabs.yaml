# Metal adatoms on alloy slabs, from nothing, on EMT. A few minutes.
oracle: emt
systems:
  - alloy: [Cu, Ag, Pd]
    size: [2, 2, 3]
    count: 8
    adsorbates: [Au, Pt]
samplers:
  - relax: {steps: 20}
  - md: {temperature: 900, timestep: 4, steps: 50}
select: {per_round: 15}
train: {steps: 300}
stability: {steps: 100}
stop: {rounds: 3}
baseline: random
