"""Heats of formation of gaseous atoms, as the mendeleev package (1.4) tabulates them."""

from ase.data import atomic_numbers
from ase.units import kJ, mol

_KJ_PER_MOL = {
    "H": 217.998, "Li": 159.3, "Be": 324, "B": 565, "C": 716.87, "N": 472.44, "O": 249.229,
    "F": 79.335, "Na": 107.5, "Mg": 147.1, "Al": 330.9, "Si": 450, "P": 316.5, "S": 277.17,
    "Cl": 121.302, "K": 89, "Ca": 177.8, "Sc": 377.8, "Ti": 473, "V": 515.5, "Cr": 397.48,
    "Mn": 283.3, "Fe": 415.5, "Co": 426.7, "Ni": 430.1, "Cu": 337.4, "Zn": 130.4,
    "Ga": 271.96, "Ge": 372, "As": 302.5, "Se": 227.2, "Br": 111.85, "Rb": 80.9, "Sr": 164,
    "Y": 424.7, "Zr": 610, "Nb": 733, "Mo": 658.98, "Tc": 678, "Ru": 650.6, "Rh": 556,
    "Pd": 376.6, "Ag": 284.9, "Cd": 111.8, "In": 243, "Sn": 301.2, "Sb": 264.4,
    "Te": 196.6, "I": 106.757, "Cs": 76.5, "Ba": 179.1, "La": 431, "Ce": 420.1,
    "Pr": 356.9, "Nd": 326.9, "Sm": 206.7, "Eu": 177.4, "Gd": 397.5, "Tb": 388.7,
    "Dy": 290.4, "Ho": 300.6, "Er": 316.4, "Tm": 232.2, "Yb": 155.6, "Lu": 427.6,
    "Hf": 618.4, "Ta": 782, "W": 851, "Re": 774, "Os": 787, "Ir": 669, "Pt": 565.7,
    "Au": 368.2, "Hg": 61.38, "Tl": 182.2, "Pb": 195.2, "Bi": 209.6, "Ra": 159, "Ac": 406,
    "Th": 602, "Pa": 563, "U": 533, "Np": 464.8, "Pu": 345, "Am": 284, "Cm": 386, "Bk": 310,
    "Cf": 196, "Es": 133,
}  # fmt: skip
# eV. Noble gases are absent, as theirs is zero.
FORMATION = {atomic_numbers[symbol]: heat * kJ / mol for symbol, heat in _KJ_PER_MOL.items()}
