"""What all rounds of a campaign share: its systems, oracles, log and budget."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain
from math import inf
from pathlib import Path

from lab.cluster.site import Site
from lab.cluster.storage import paths_in
from lab.config.campaign import Campaign
from lab.config.recipe import PRETRAIN
from lab.data.frame import Frame
from lab.data.sources import find
from lab.data.store import Store
from lab.files import digest, remove
from lab.model_files.foundation import FOUNDATION_MODELS
from lab.model_files.loading import load_model, locate_model, model_digest
from lab.oracles.calculators import Emt, Xtb
from lab.oracles.oracle import Oracle
from lab.oracles.registry import load_oracle
from lab.oracles.stand_ins import Teacher
from lab.studies.campaigns.exclusions import Exclusions
from lab.studies.campaigns.labeller import Labeller
from lab.studies.campaigns.rounds import Arm, Round
from lab.studies.campaigns.tariff import Tariff
from lab.studies.proposing import build_systems, send_out
from lab.studies.trial import StartingModel
from lab.training.blueprint import check_compatible
from models.errors import InputError, at
from strategies.selection.registry import RANDOM
from strategies.systems.system import System

STORE, YARDSTICK, ROUNDS = "store", "yardstick", "rounds"


@dataclass(frozen=True)
class Plan:
    """A config, resolved and checked before anything is written or bought."""

    config: Campaign
    oracles: list[Oracle]  # then the cheap one, if any
    systems: list[System]
    init: StartingModel | None

    @classmethod
    def of(cls, config: Campaign) -> "Plan":
        given = [config.oracle, *([config.cheap.oracle] if config.cheap else [])]
        oracles = [load_oracle(oracle) for oracle in given]
        systems = build_systems(config.systems, seed=0)  # the seed changes only what is picked
        send_out(config.samplers, systems, config.seed)
        for oracle in oracles:
            if oracle.follow:
                raise InputError("oracle: a campaign's samplers move the atoms. Remove `follow`.")
            oracle.check_installed()
            for system in systems:
                with at(system.name):
                    oracle.check(system.atoms)
        if len({oracle.fidelity_name() for oracle in oracles}) < len(oracles):
            raise InputError("cheap.oracle has the oracle's own fidelity. Give another oracle.")
        path = locate_model(config.init).resolve() if config.init not in (None, PRETRAIN) else None
        if path:
            check_compatible(config, load_model(path).blueprint, config.model.conditioning)
        for source in chain(config.data.train, config.data.replay, config.data.held_out_files):
            find(source.path)
        find(config.select.target, any_format=True)
        return cls(
            config, oracles, systems, StartingModel(path, model_digest(path)) if path else None
        )

    @property
    def adjustable(self) -> dict[str, object]:
        """What may change from one round to the next."""
        names = {*self.config.swept, "potential", "cost"}
        return self.config.model_dump(mode="json", include=names) | {"systems": self.identity}

    @property
    def inputs(self) -> set[Path]:
        """What workers read where it is. Other data reaches them through the output folder."""
        data = self.config.data
        sources = chain(data.train, data.replay, data.held_out_files)
        stores = {f.path for source in sources for f in find(source.path) if Store.exists(f.path)}
        model = [self.init.path] if self.init and self.config.init not in FOUNDATION_MODELS else []
        return {*stores, *model, *paths_in([oracle.model_dump() for oracle in self.oracles])}

    @property
    def identity(self) -> str:
        return digest([system.identity for system in self.systems])

    @property
    def stand_in(self) -> str | dict[str, object] | None:
        """What may move walkers at next to no cost, where no model of the campaign's may."""
        is_quick = isinstance(self.oracles[0], Emt | Xtb | Teacher)
        own = self.config.oracle if is_quick else str(self.init.path) if self.init else None
        return self.config.potential or own


class Setting:
    def __init__(
        self, plan: Plan, out: Path, log: Path, stack: ExitStack, site: Site, is_swept: bool
    ) -> None:
        """`out` has the stores and trials, which a sweep's campaigns share; `log` is one's own."""
        self.plan, self.config, self.out, self.log = plan, plan.config, out, log
        self.site = site
        self.labellers = [
            Labeller(oracle, out / STORE, Tariff(self.config.cost), stack, site, is_swept)
            for oracle in plan.oracles
        ]
        self.tariff = self.labellers[0].tariff
        self.examiner = Labeller(
            plan.oracles[0], out / YARDSTICK, self.tariff, stack, site, is_swept
        )
        self.examiner.job = replace(self.labellers[0].job, store=out / YARDSTICK)  # one process
        self.exclusions = Exclusions(out)
        self.is_limited = self.config.stop.core_hours is not None
        self._read_log()

    def forget(self) -> None:
        remove(self.log / ROUNDS)
        self._read_log()

    def _read_log(self) -> None:
        self.yardstick = Round(self.log / ROUNDS / YARDSTICK)
        self.arms = [Arm(self.log / ROUNDS, *arm) for arm in self.config.arms.items()]
        # A baseline that was turned off has still been paid for.
        self.every_arm = [
            self.arms[0],
            *(self.arms[1:] or [Arm(self.log / ROUNDS, RANDOM, RANDOM)]),
        ]
        self.examiner.recall(self.yardstick.picks)
        for labeller in self.labellers:
            labeller.recall(frame for arm in self.every_arm for frame in arm.picks)

    @property
    def fidelity(self) -> str:
        return self.examiner.job.fidelity

    @property
    def labels(self) -> dict[str, Frame]:
        return {key: f for labeller in self.labellers for key, f in labeller.labels.items()}

    def bill(self) -> dict[str, float]:
        """Core-hours of all that was spent or reserved. What is shared has the same name."""
        items = {k: v for each in (self.examiner, *self.labellers) for k, v in each.bill.items()}
        for round in (self.yardstick, *(r for arm in self.every_arm for r in arm.rounds)):
            for stage, hours in round.notes.core_hours.items():
                owner = round.notes.trials if stage == "train" else round.folder
                items[f"{owner} {stage}"] = hours
        return items

    def spent(self) -> float:
        return sum(self.bill().values())

    def left(self) -> float:
        """For labels. Training on them is taken to cost what it cost last."""
        if self.config.stop.core_hours is None:
            return inf
        trainings = [r.notes.core_hours.get("train") for r in self.arms[0].rounds]
        last = next(filter(None, reversed(trainings)), 0.0)
        due = sum(len(arm.rows) < len(self.arms[0].rounds) for arm in self.arms)
        return self.config.stop.core_hours - self.spent() - due * last
