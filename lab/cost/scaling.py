"""Error as a function of how much data and training a recipe has, with what is left uncertain.

error = floor + one power law in all the data's factors + one for each factor that can be the
bottleneck by itself. A small sweep cannot pin down so many terms, so they have priors, and the fit
is an ensemble: each member has its own draw of the priors and of the noise.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.stats import norm

from lab.data.frame import Array

REPLAY, STEPS = "replay", "steps"
MEMBERS = 120
# Means and spreads of logarithms. Sizes are shares of the lowest error seen, at the largest recipe.
JOINT_SIZE, OWN_SIZE = (-0.7, 1.0), (-3.5, 1.6)
JOINT_EXPONENT, OWN_EXPONENT = (-0.2, 0.5), (0.2, 0.4)
REPLAY_EXPONENT, OFFSET = (0.03, 0.1), (0.0, 0.3)  # of either sign
LEAST_NOISE, USUAL_NOISE = 0.02, 0.08  # of one trial's log error
DRIFT = 0.04  # of the log error, for each e-fold beyond the trials: the law is not the truth
RISEN = 0.1, 0.6  # the least and most of the gap between them that the training error closes
SCATTER = 1.0  # that the noise of a trial grows by, for each e-fold below the largest
COVERAGE = 0.95


class Design(NamedTuple):
    """Recipes as the law sees them."""

    factors: Mapping[str, Array]  # each [recipes], positive
    others: Array  # [recipes, columns] of settings that only shift the log error


class Forecast(NamedTuple):
    error: Array
    low: Array
    high: Array


def _floor(sizes: Array, errors: Array, training_errors: Array) -> tuple[float, float]:
    """With more data the error falls, and that on the training frames rises, until they meet.

    Their slopes in the larger half of the trials say where. `sizes` are logarithms.
    """
    best, larger = (
        np.argsort(errors)[: -(-len(errors) // 6)],
        sizes >= np.quantile(sizes, 0.4, method="lower"),
    )
    gap = np.log((training_errors[best] / errors.min()).clip(0.01, 0.95)).mean()
    offsets = sizes[larger] - sizes[larger].mean()
    fall, rise = -offsets @ np.log(errors[larger]), offsets @ np.log(training_errors[larger])
    risen = np.clip(rise / (rise + fall), *RISEN) if min(rise, fall) > 0 else RISEN[0]
    return (1 - risen) * gap, 0.2 - 0.15 * gap


class ErrorLaw:
    def __init__(self, trials: Design, errors: Array, training_errors: Array) -> None:
        logs = {name: np.log(values) for name, values in trials.factors.items()}
        self.spans = {n: (own.min(), own.max()) for n, own in logs.items() if np.ptp(own) > 0.1}
        self.joint = [name for name in self.spans if name not in (REPLAY, STEPS)]
        self.own = [*self.joint * (len(self.joint) > 1), *{STEPS} & set(self.spans)]
        self.largest = (sizes := self._sizes(trials)).max()
        floor = _floor(sizes, errors, training_errors)
        scatter = self._scatter(trials)
        if STEPS in self.spans:  # then more steps may take any part of it away
            floor = floor[0] - np.log(2), np.hypot(floor[1], 0.7)
        priors = [floor, JOINT_SIZE, REPLAY_EXPONENT, *[JOINT_EXPONENT] * len(self.joint)]
        for name in self.own:
            priors += [floor if name == STEPS else OWN_SIZE, OWN_EXPONENT]
        means, spreads = np.array([*priors, *[OFFSET] * trials.others.shape[1]]).T
        self.unit, observed = np.log(errors.min()), np.log(errors)

        def fitted(start: Array, targets: Array, centres: Any, noise: float) -> Array:
            def misses(parameters: Array) -> Array:
                own = (self._logs(parameters, trials) - targets) / (noise * scatter)
                # Beyond three deviations a miss counts less: a bad run must not bend the law.
                own = own / (1 + (own / 3) ** 2) ** 0.25
                return np.concatenate([own, (parameters - centres) / spreads])

            return np.asarray(least_squares(misses, start, method="lm", ftol=1e-4).x)

        freedom = max(len(errors) - len(self.spans) - 2 - trials.others.shape[1] / 2, 0)
        best, self.noise = means, (usual := USUAL_NOISE / scatter.mean())
        for _ in range(3):  # or what the priors pull away from exact results would pass for noise
            best = fitted(best, observed, means, self.noise)
            squares = ((self._logs(best, trials) - observed) / scatter) ** 2
            self.noise = np.sqrt((squares.sum() + usual**2) / (freedom + 1))
        rng = np.random.default_rng(0)
        self.members = [
            fitted(
                best,
                rng.normal(observed, self.noise * scatter),
                rng.normal(means, spreads),
                self.noise,
            )
            for _ in range(MEMBERS)
        ]

    def _sizes(self, recipes: Design) -> Array:
        logs = (np.log(recipes.factors[name]) for name in self.joint)
        return sum(logs, np.zeros(len(recipes.others)))

    def _scatter(self, recipes: Design) -> Array:
        """Times the noise. Small trials scatter more, and say less of large recipes."""
        return np.asarray(1 + SCATTER * (self.largest - self._sizes(recipes)).clip(0))

    def _logs(self, parameters: Array, recipes: Design) -> Array:
        logs = {name: np.log(recipes.factors[name]) - top for name, (_, top) in self.spans.items()}
        floor, size, by_replay, *rest = parameters
        left = iter(rest)
        joint = np.full(len(recipes.others), size) - by_replay * logs.get(REPLAY, 0.0)
        joint -= sum(np.exp(next(left)) * logs[name] for name in self.joint)
        terms = [next(left) - np.exp(next(left)) * logs[name] for name in self.own]
        total = np.logaddexp.reduce([np.full_like(joint, floor), joint, *terms])
        return np.asarray(self.unit + total + recipes.others @ np.array(list(left)))

    def reach(self, recipes: Design) -> dict[str, Array]:
        """How many times each factor is above the largest of the trials, or below the smallest."""
        return {
            name: np.exp(own - own.clip(*span))
            for name, span in self.spans.items()
            for own in [np.log(recipes.factors[name])]
        }

    def draws(self, recipes: Design) -> Array:
        """[members, recipes] log errors."""
        return np.array([self._logs(member, recipes) for member in self.members])

    def forecast(self, recipes: Design) -> Forecast:
        """The interval is for one new trial, so it holds the luck of its seed."""
        draws = self.draws(recipes)
        beyond = sum(np.abs(np.log(times)) for times in self.reach(recipes).values())
        spread = norm.ppf((1 + COVERAGE) / 2) * np.sqrt(
            draws.var(axis=0)
            + (self.noise * self._scatter(recipes)).clip(LEAST_NOISE) ** 2
            + (DRIFT * beyond) ** 2
        )
        middle = np.median(draws, axis=0)
        return Forecast(np.exp(middle), np.exp(middle - spread), np.exp(middle + spread))
