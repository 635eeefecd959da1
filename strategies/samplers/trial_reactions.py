"""Bond changes worth trying on a system whose reactions are not known."""

import numpy as np
from ase.constraints import FixAtoms, constrained_indices

from strategies.bonds import BondChange, Pair, bonds, environments
from strategies.geometry import near_pairs
from strategies.systems.system import System

REACH = 4.0  # Å within which two atoms may be pulled together
VALENCES = {1: 1, 6: 4, 7: 3, 8: 2, 9: 1, 17: 1}  # with this many bonds, a new one replaces one
DRAWS = 50  # for each trial wanted


def trial_reactions(system: System, count: int, rng: np.random.Generator) -> list[BondChange]:
    """Dissociations, additions, transfers and eliminations, no two of them alike by symmetry.

    Where there is an adsorbate, each involves it.
    """
    atoms, bonded = system.atoms, bonds(system.atoms)
    active = system.adsorbate if system.adsorbate.any() else np.ones(len(atoms), bool)
    fixed = set(constrained_indices(atoms, FixAtoms).tolist())

    def usable(pairs: set[Pair]) -> list[Pair]:
        return sorted(
            p for p in pairs if p[0] != p[1] and active[list(p)].any() and fixed.isdisjoint(p)
        )

    near = {(i, j) for i, j in np.sort(near_pairs(atoms, REACH)[0]).tolist()}
    breakable, formable = usable(bonded), usable(near - bonded)
    names = environments(atoms, bonded)

    def one_of(pairs: list[Pair]) -> Pair:
        return pairs[rng.integers(len(pairs))]

    def draw() -> BondChange:
        if breakable and (not formable or rng.random() < 0.2):
            return BondChange.of([], [one_of(breakable)])
        new, lost, left = one_of(formable), [], []
        for atom in new:
            own = [pair for pair in breakable if atom in pair]
            if own and (
                len(own) >= VALENCES.get(atoms.numbers[atom], np.inf) or rng.random() < 0.3
            ):
                lost.append(one_of(own))
                left.append(sum(lost[-1]) - atom)
        partners = tuple(sorted(left))
        joins = [(left[0], left[1])] if partners in formable and partners != new else []
        return BondChange.of([new, *joins], lost)

    trials: dict[str, BondChange] = {}
    for _ in range(DRAWS * count if breakable or formable else 0):
        change = draw()
        signature = [sorted(sorted(names[i] for i in pair) for pair in side) for side in change]
        trials.setdefault(repr(signature), change)
        if len(trials) == count:
            break
    return list(trials.values())
