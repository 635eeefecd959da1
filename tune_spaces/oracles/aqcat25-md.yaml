# VASP MD as in table 4 of AQCat25. The paper starts it from relaxed structures.
name: vasp
follow: {md: {temperature: 900, steps: 80, timestep: 2, ensemble: nve}}
