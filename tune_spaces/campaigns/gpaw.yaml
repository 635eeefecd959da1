# Oxygen and hydroxyl on Cu-Pd(111), for 500 core-hours.
oracle: {name: gpaw, fidelity: rpbe}
potential: emt
systems:
  - alloy: [Cu, Pd]
    size: [2, 2, 3]
    count: 12
    adsorbates: [O, OH]
    sites: 2
samplers:
  - relax: {steps: 60}
  - md: {temperature: 900, steps: 400}
select: {per_round: 40}
train: {steps: 2000}
stop: {core_hours: 500}
