# VASP relaxations as in table 3 of AQCat25. For first-k data, add follow.relax.steps=K.
name: vasp
follow: {relax: {steps: 800, fmax: 0.03}}
