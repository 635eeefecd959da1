# The cheap labels of the demo: a lower cutoff and no spin. About 5 core-seconds each.
name: gpaw
fidelity: low
cutoff: 300
smearing: fermi-dirac
width: 0.15
kpts: [4, 6, 1]
spin: off
vacuum: 4
parameters:
  setups: {Ni: "10", Pd: "10"}
  convergence: {energy: 1.0e-3, density: 1.0e-3, eigenstates: 1.0e-5}
  eigensolver: davidson
  mixer: {beta: 0.1}
  maxiter: 80
follow: {relax: {steps: 4, fmax: 0.05}}
time_limit: 600
