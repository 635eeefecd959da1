"""OMol25's subsampling of reaction paths: closely where forces are high, sparsely elsewhere."""

from collections.abc import Sequence

import numpy as np

from strategies.geometry import Array, lengths, rmsd
from strategies.samplers.walker import Visit

# A frame whose score is above each edge needs the next smaller RMSD from every chosen frame.
SCORE_EDGES = 0.18, 0.3, 0.4, 0.6  # eV/Å or eV
LEAST_RMSD = np.array([0.14, 0.10, 0.07, 0.04, 0.03])  # Å


def _scores(path: Sequence[Visit], watched: Array) -> Array:
    """The larger of the mean force and the largest change of energy to a neighbour."""
    changes = np.pad(np.abs(np.diff([visit.energy for visit in path])), 1)
    forces = [lengths(visit.forces[watched]).mean() for visit in path]
    return np.maximum(forces, np.maximum(changes[:-1], changes[1:]))


def informative_frames(
    paths: Sequence[Sequence[Visit]],
    wanted: Sequence[Visit],
    watched: Array,
    align: bool,
    limit: int | None,
) -> set[int]:
    """Their steps. `watched` [atoms] says which atoms count.

    First come each path's highest frame, those `wanted`, and each path's last. The rest follow by
    how far they exceed the RMSD that they need, so that a `limit` thins the whole path and does not
    cut off its end.
    """
    paths = [path for path in paths if path]
    visits = [visit for path in paths for visit in path]
    if not visits:
        return set()
    scores = np.concatenate([_scores(path, watched) for path in paths])
    needed = LEAST_RMSD[np.searchsorted(SCORE_EDGES, scores)]
    positions = np.array([visit.positions[watched] for visit in visits])
    place = {visit.step: index for index, visit in enumerate(visits)}
    highest = [max(path, key=lambda visit: visit.energy) for path in paths]
    first = [place[visit.step] for visit in (*highest, *wanted, *(path[-1] for path in paths))]
    nearest, chosen = np.full(len(visits), np.inf), set[int]()
    while len(chosen) != limit and (first or (nearest > needed).any()):
        index = first.pop(0) if first else int((nearest / needed).argmax())
        chosen.add(visits[index].step)
        nearest = np.minimum(nearest, rmsd(positions, positions[index], align))
    return chosen
