"""L-BFGS with a trust radius. It needs no line search, so every evaluation is a step."""

from collections import deque
from collections.abc import Callable

import numpy as np

from strategies.geometry import Array, lengths
from strategies.samplers.walker import Steps, Visit

MEMORY = 20
FIRST_STIFFNESS = 70.0  # eV/Å², as in ASE
LEAST_STIFFNESS = 5.0  # eV/Å², assumed of directions that no step has probed
NOISE = 1e-3  # eV: a smaller rise is not taken for an overshoot


def minimise(
    visit: Callable[[Array], Steps[Visit]], start: Array, fmax: float, steps: int, max_move: float
) -> Steps[tuple[Visit, bool]]:
    """The lowest point after at most `steps` evaluations, and whether it is converged."""
    here = yield from visit(start)
    history: deque[tuple[Array, Array, float]] = deque(maxlen=MEMORY)
    radius = max_move
    for _ in range(steps - 1):
        if lengths(here.forces).max() < fmax:
            break
        move = _newton_step(here.forces.ravel(), history).reshape(-1, 3)
        longest = lengths(move).max()
        there = yield from visit(here.positions + move * min(1, radius / longest))
        s, y = (there.positions - here.positions).ravel(), (here.forces - there.forces).ravel()
        if (curvature := s @ y) > 0:
            history.append((s, y, curvature))
        if there.energy > here.energy + NOISE:
            radius = min(radius, longest) / 2
        else:
            here, radius = there, min(2 * radius, max_move)
    return here, bool(lengths(here.forces).max() < fmax)


def _newton_step(forces: Array, history: deque[tuple[Array, Array, float]]) -> Array:
    """Nocedal's two loops, over steps s, changes of the gradient y, and their products."""
    if not history:
        return forces / FIRST_STIFFNESS
    step, weights = forces.copy(), []
    for s, y, curvature in reversed(history):
        weights.append(s @ step / curvature)
        step -= weights[-1] * y
    _, y, curvature = history[-1]
    step /= np.clip(y @ y / curvature, LEAST_STIFFNESS, FIRST_STIFFNESS)
    for (s, y, curvature), weight in zip(history, reversed(weights), strict=True):
        step += (weight - y @ step / curvature) * s
    return step
