"""What TensorBoard and Optuna's dashboard read, and how to open them."""

import json
import re
import shlex
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lab.objects import is_mirrored, publish, shown

if TYPE_CHECKING:
    from lab.config.sweep import Axis

CURVES = "tensorboard"
SEARCH = "optuna.log"
METRICS = "val_force_mae", "val_loss"


@contextmanager
def curves(
    study: Path, name: str, settings: Mapping[str, Any]
) -> Iterator[Callable[[Mapping[str, float]], None]]:
    """Yields a function that takes each validation of one trial. `settings` has dotted keys."""
    from tensorboardX import FileWriter
    from tensorboardX.summary import hparams, scalar

    folder = study / CURVES / re.sub(r"[^\w ,.=-]", "_", name)[-200:]
    writer = FileWriter(str(folder))

    def add(check: Mapping[str, float]) -> None:
        for metric in METRICS:
            writer.add_summary(scalar(metric, check[metric]), int(check["step"]))
        writer.flush()
        publish(folder, folder)

    try:
        # Without the summary that lists the columns, TensorBoard takes those of all trials.
        given = {key: "none" if value is None else value for key, value in settings.items()}
        writer.add_summary(hparams(given, dict.fromkeys(METRICS))[1])
        yield add
    finally:
        writer.close()
        publish(folder, folder)  # only closing waits for the writer's thread


class SearchLog:
    """A sweep's points as an Optuna study, be it a grid. Each command writes it anew."""

    def __init__(self, study: Path, space: Mapping[str, "Axis"]) -> None:
        import optuna
        from optuna.storages.journal import JournalFileBackend, JournalStorage

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.path, self.space = study / SEARCH, space
        for stale in (self.path, study / f"{SEARCH}.lock"):
            stale.unlink(missing_ok=True)
        self.study = optuna.create_study(
            storage=JournalStorage(JournalFileBackend(str(self.path))),
            study_name=study.name,
            directions=["minimize", "minimize"],
        )
        with warnings.catch_warnings(action="ignore"):
            self.study.set_metric_names(["cost, core-hours", "validation error"])

    def add(self, point: Mapping[str, Any], outcome: tuple[float, float] | None) -> None:
        import optuna

        distributions = {key: distribution_of(axis) for key, axis in self.space.items()}
        self.study.add_trial(
            optuna.trial.create_trial(
                state=optuna.trial.TrialState["COMPLETE" if outcome else "FAIL"],
                values=outcome,
                params=as_params(point, self.space),
                distributions=distributions,
            )
        )
        publish(self.path, self.path)


def distribution_of(axis: "Axis") -> Any:
    from optuna import distributions

    if axis.kind == "choice":
        return distributions.CategoricalDistribution(list(map(as_text, axis.values)))
    if axis.kind == "randint":
        return distributions.IntDistribution(*axis.values)
    return distributions.FloatDistribution(
        axis.values[0], axis.values[1], log=axis.kind == "loguniform"
    )


def as_text(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def as_params(point: Mapping[str, Any], space: Mapping[str, "Axis"]) -> dict[str, Any]:
    """Optuna's choices must be plain values, and ours may be lists or mappings."""
    return {key: as_text(v) if space[key].kind == "choice" else v for key, v in point.items()}


def how_to_open(study: Path, ray: str | None, has_search: bool) -> str:
    def argument(name: str) -> str:
        return shlex.quote(name if is_mirrored(study) else str(study / name))

    lines = [f"Curves and settings: tensorboard --logdir {argument(CURVES)}"]
    lines += [f"The search: optuna-dashboard {argument(SEARCH)}"] * has_search
    lines += [f"Copy {'these' if has_search else 'it'} from {shown(study)} first."] * is_mirrored(
        study
    )
    return "\n".join([*lines, f"Ray's dashboard: {ray or 'add resources.dashboard=true'}"])
