"""What a sweep's results say about error, and whether that is enough to plan with."""

import numpy as np
import polars as pl
from scipy.stats import t as student

from lab.cost.scaling import REPLAY, STEPS, Design, ErrorLaw
from lab.data.frame import Array
from lab.reporting.results import Results
from models.errors import InputError

SLABS, SYSTEMS, FRAMES = "compose.n_slabs", "compose.systems_per_slab", "compose.k_frames"
CAP, REPLAYED, TRAINED = "compose.n_frames", "compose.replay_size", "train.steps"
AMOUNTS = SLABS, SYSTEMS, FRAMES, CAP, REPLAYED, TRAINED  # the knobs that a plan turns
REALISED = {SLABS: "n_train_slabs", CAP: "n_train_frames", REPLAYED: "n_replay_frames"}
ERROR = "val_force_mae"
LEVELS = 3  # of some knob, to see a curve
FEWEST_TRIALS, MOST_TRIALS = 5, 600
FEW_VALUES = 4  # of another setting, each of which gets its own offset
REPLAY_UNIT = 10  # frames
SURE = 0.95

_slabs, _systems = pl.col("n_train_slabs").clip(1), pl.col("n_train_systems").clip(1)
# What was realised, not what was asked: a k beyond a trajectory's end adds nothing.
FACTORS = {
    "slabs": _slabs,
    "systems on a slab": _systems / _slabs,
    "frames of a system": pl.col("n_train_frames") / _systems,
    REPLAY: 1 + pl.col("n_replay_frames") / REPLAY_UNIT,
    STEPS: pl.col(TRAINED).cast(pl.Float64).clip(1),
}


class Evidence:
    def __init__(self, results: Results) -> None:
        if "oracle" in results.study["config"]:
            raise InputError(f"{results.folder} holds a campaign. A plan needs a sweep of recipes.")
        ended = results.table.filter(status="ok")
        self.trials = (
            ended.filter(pl.all_horizontal(pl.col(ERROR, "train_force_mae", TRAINED) > 0))
            if len(ended)
            else ended
        )
        if self.trials.is_empty():
            raise InputError(f"No trial of {results.folder} has ended with a force error to fit.")
        varied = [knob for knob in results.knobs if self.trials[knob].n_unique() > 1]
        self.amounts = [knob for knob in AMOUNTS if knob in varied]
        self.others = [knob for knob in varied if knob not in AMOUNTS]
        self._require_spread()
        rows = self.trials.sample(min(len(self.trials), MOST_TRIALS), seed=0)
        self.law = ErrorLaw(self.design(rows), *rows.select(ERROR, "train_force_mae").to_numpy().T)
        self._require_trend()

    def design(self, recipes: pl.DataFrame) -> Design:
        factors = recipes.select(**FACTORS).cast(pl.Float64)
        columns = [np.empty((len(recipes), 0)), *(self._coded(recipes[k]) for k in self.others)]
        return Design({own.name: own.to_numpy() for own in factors}, np.column_stack(columns))

    def _coded(self, values: pl.Series) -> Array:
        """A parabola in a setting that was drawn from a range, so that it can have an optimum."""
        tried = self.trials[values.name]
        if tried.n_unique() <= FEW_VALUES or tried.null_count() or not tried.dtype.is_numeric():
            kinds = tried.unique(maintain_order=True)
            return np.column_stack([values.eq_missing(kind) for kind in kinds]) - 1 / len(kinds)
        seen, own = (
            np.log(x) if (tried > 0).all() else x for x in (tried.to_numpy(), values.to_numpy())
        )
        z = (own - seen.mean()) / seen.std()
        return np.column_stack([z, z**2 - 1]) / 2

    def _require_spread(self) -> None:
        if not self.amounts:
            slabs, frames = (
                self.trials[f"n_train_{what}"].to_numpy().max() for what in ("slabs", "frames")
            )
            knob, most = (SLABS, slabs) if slabs >= 4 else (CAP, frames)
            ladder = sorted({max(int(most) // share, 1) for share in (4, 2, 1)})
            raise _refusal(
                "no trial has more data or steps than another", f"'space.{knob}={ladder}'"
            )
        if all(self.trials[knob].n_unique() < LEVELS for knob in self.amounts):
            raise _refusal(f"a curve needs {LEVELS} values of some knob", self._wider())
        if len(self.trials) < FEWEST_TRIALS:
            raise _refusal(f"it has only {len(self.trials)} trials", self._more_seeds())

    def _require_trend(self) -> None:
        """From the least to the most of every factor, by plain regression: the law's priors would
        find a fall in any results.
        """
        design, spans = self.design(self.trials), self.law.spans
        shares = [
            (np.log(design.factors[n]) - low) / (top - low) for n, (low, top) in spans.items()
        ]
        terms = np.column_stack([*shares, design.others, np.ones(len(self.trials))])
        errors, inverse = np.log(self.trials[ERROR].to_numpy()), np.linalg.pinv(terms, 1e-6)
        freedom = max(len(errors) - np.linalg.matrix_rank(terms, rtol=1e-6), 1)
        noise = np.sqrt(((terms @ inverse @ errors - errors) ** 2).sum() / freedom)
        weights = -inverse[: len(shares)].sum(axis=0)
        if weights @ errors <= student.ppf(SURE, freedom) * noise * np.linalg.norm(weights) + 0.01:
            steps = 4 * self.trials[TRAINED].cast(pl.Int64).to_numpy().max()
            raise _refusal(
                f"the error falls by no more than its noise of {noise:.0%}",
                f"{self._wider()} {self._more_seeds()}, or with train.steps={steps}",
            )

    def _wider(self) -> str:
        """Below what was tried, where the data is sure to suffice and the trials are cheap."""
        knob = max(self.amounts, key=lambda knob: self.trials[knob].n_unique())
        given = self.trials[knob].unique(maintain_order=True)
        numbers = given.cast(pl.Int64, strict=False).drop_nulls().to_list() or [2]
        low = min(numbers)
        high = max([*numbers, *(self.trials[REALISED[knob]] if knob in REALISED else ())])
        ladder = sorted(
            {*numbers, low // 2 or low, (low + high) // 2, *[2 * high] * (high - low < 2)}
        )
        whole = ["all" if knob == REPLAYED else "null"] * (len(numbers) < len(given))
        return f"'space.{knob}=[{', '.join([*map(str, ladder), *whole])}]'"

    def _more_seeds(self) -> str:
        seeds = sorted(set(self.trials["seed"]))
        return f"'seeds={[*seeds, seeds[-1] + 1, seeds[-1] + 2]}'"


def _refusal(reason: str, trials: str) -> InputError:
    return InputError(
        f"These results cannot carry a plan: {reason}. Run the sweep again with {trials}."
    )
