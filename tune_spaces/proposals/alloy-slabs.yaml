# The starting structures of the demo's data. Its README gives the commands.
systems:
  - alloy: [Ni, Cu, Pd]
    lattice: {Ni: 3.56, Cu: 3.68, Pd: 3.98}
    facet: 111
    size: [2, 1, 2]
    vacuum: 9
    count: 36
    adsorbates: O
    clean: true
