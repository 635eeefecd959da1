# The demo's labels: with oxygen, about 17 core-seconds each with nickel, and 6 without.
name: gpaw
fidelity: high
cutoff: 400
smearing: fermi-dirac
width: 0.15
kpts: [4, 6, 1]
spin_elements: {Ni: 0.8}
vacuum: 4
parameters:
  setups: {Ni: "10", Pd: "10"}
  convergence: {energy: 1.0e-3, density: 1.0e-3, eigenstates: 1.0e-5}
  eigensolver: davidson
  mixer: {beta: 0.1}
  maxiter: 80
follow: {relax: {steps: 8, fmax: 0.05}}
time_limit: 600
