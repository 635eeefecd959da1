"""Which untried recipe is likely to add most to the front, for the training that it takes.

Its label bill is known beforehand. Its error and its training cost come from Gaussian processes.
"""

from itertools import product

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import cdist
from scipy.stats import norm

from lab.data.frame import Array

LENGTHS, SIZES, NOISES = (0.5, 1.0, 2.0), (0.1, 0.3), (0.02, 0.06, 0.15)  # the likeliest are taken
TREND = 0.5  # spread of the log's slope across a setting's range
MARGIN = 0.1  # of the reference point beyond the worst, in logs
LEVELS = norm.ppf((np.arange(24) + 0.5) / 24)
MOST_POINTS = 500  # the latest


def regressed(known: Array, values: Array, wanted: Array) -> tuple[Array, Array]:
    """Mean and deviation at `wanted`. Both sets of points are [points, settings], within 0 to 1."""
    known, values = known[-MOST_POINTS:] - 0.5, values[-MOST_POINTS:]
    wanted, centred = wanted - 0.5, values - values.mean()

    def kernel(a: Array, b: Array, length: float, size: float) -> Array:
        smooth = size**2 * np.exp(-cdist(a, b, "sqeuclidean") / (2 * length**2))
        return np.asarray(1 + TREND**2 * a @ b.T + smooth)

    fits = []
    for length, size, noise in product(LENGTHS, SIZES, NOISES):
        factor = cho_factor(kernel(known, known, length, size) + noise**2 * np.eye(len(known)))
        surprise = centred @ cho_solve(factor, centred) / 2 + np.log(factor[0].diagonal()).sum()
        fits.append((surprise, factor, length, size))
    _, factor, length, size = min(fits, key=lambda fit: fit[0])
    between = kernel(known, wanted, length, size)
    weights = cho_solve(factor, between)
    variance = kernel(wanted, wanted, length, size).diagonal() - (between * weights).sum(axis=0)
    return values.mean() + centred @ weights, np.sqrt(variance.clip(0))


def most_promising(settings: Array, bills: Array, outcomes: Array, n_running: int) -> int:
    """Rows are the ended recipes, those that are running, and then the candidates.

    `outcomes` is [ended, 2]: cost and error. Returns a place among the candidates.
    """
    ended, first = len(outcomes), len(outcomes) + n_running
    tiny = 1e-6 * outcomes[:, 0].min() + 1e-30
    logs = np.log(bills + tiny)
    points = np.column_stack([settings, (logs - logs.min()) / max(np.ptp(logs), 1e-9)])
    rest = outcomes[:, 0] - bills[:ended]  # a selector's picks can cost less than the bill
    rest = np.log(rest.clip(max(np.median(rest) / 100, tiny)))
    training = np.exp(regressed(points[:ended], rest, points)[0])
    costs, observed = np.log(bills + training), np.log(outcomes[:, 1].clip(1e-30))
    errors, _ = regressed(points[:ended], observed, points)
    # What is running is believed to end as predicted, so that its neighbours are not sent too.
    errors[:ended] = observed
    _, deviations = regressed(points[:first], errors[:first], points[first:])

    order = np.argsort(costs[:first])
    edges = np.array([-np.inf, *costs[order], costs.max() + MARGIN])
    heights = np.array([errors.max() + MARGIN, *np.minimum.accumulate(errors[order])])
    widths = np.diff(np.maximum(edges, costs[first:, None]))  # [candidates, stairs]
    possible = errors[first:, None] + deviations[:, None] * LEVELS  # [candidates, levels]
    drops = (heights - possible[:, :, None]).clip(0).mean(axis=1)
    return int(np.argmax((widths * drops).sum(axis=1) / np.sqrt(training[first:])))
