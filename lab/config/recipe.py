"""A recipe: every setting of one training run. docs/configuration.md describes each."""

from dataclasses import fields
from typing import Annotated, Any, Literal, Self

from ase.data import atomic_numbers
from pydantic import (
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    TypeAdapter,
    model_validator,
)

from lab.config.cost import CostSettings
from lab.config.resources import Resources
from lab.data.labels import LabelKeys
from lab.data.sources import ReadOptions
from lab.data.splits import By
from models.architectures import TRAINABLE
from strategies.composition import FrameRule
from strategies.replay import ReplayRule
from strategies.section import Amount, Count, Listed, Positive, Section, Several, Share, Whole
from strategies.selection.registry import RANDOM, SelectorName

PRETRAIN = "pretrain"  # as `init`: first train on the replay data


class Source(Section):
    path: Several[str]
    fidelity: str | None = None
    energy_key: str | None = None
    forces_key: str | None = None
    stress_key: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _bare_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value

    @property
    def options(self) -> ReadOptions:
        return ReadOptions(
            LabelKeys(self.energy_key, self.forces_key, self.stress_key), self.fidelity
        )


class ReplaySource(Source):
    labels: Literal["given", "init"] = "given"


class Split(Section):
    fraction: float = Field(default=0.1, gt=0, lt=1)
    by: By = "auto"
    seed: Whole = 0
    source: Literal["train", "replay"] = "train"


Sources = Several[Source]
HeldOut = Annotated[
    Annotated[Split, Tag("<split>")] | Annotated[Sources, Tag("<files>")],
    Discriminator(
        lambda v: (
            "<split>"
            if isinstance(v, Split) or (isinstance(v, dict) and "path" not in v)
            else "<files>"
        )
    ),
]


def named_sets(value: Any) -> Any:
    """`test: file`, or a single split, is the set called test."""
    if value is None:
        return {}
    unnamed = not isinstance(value, dict) or set(value) & {
        *Source.model_fields,
        *Split.model_fields,
    }
    return {"test": value} if unnamed else value


class DataSettings(Section):
    train: Sources
    val: HeldOut = Split()
    test: Annotated[dict[str, HeldOut], BeforeValidator(named_sets)] = {}
    replay: Listed[ReplaySource] = []
    gas_references: dict[str, float] | str | None = None
    isolated_atoms: dict[str, float] | str | None = None

    @property
    def held_out(self) -> dict[str, Split | list[Source]]:
        return {**self.test, "val": self.val}

    @model_validator(mode="after")
    def _names(self) -> Self:
        if reserved := {"val", "train", "replay"} & set(self.test):
            raise ValueError(f"a test set cannot be called '{reserved.pop()}'")
        if isinstance(self.isolated_atoms, dict) and (
            odd := set(self.isolated_atoms) - set(atomic_numbers)
        ):
            raise ValueError(f"isolated_atoms: '{odd.pop()}' is not an element")
        return self


class ComposeSettings(Section):
    n_slabs: Count | None = None
    systems_per_slab: Count | None = None
    k_frames: Count | None = None
    frame_rule: FrameRule = "first"
    kinds: dict[str, Share] = {}
    n_frames: Count | None = None
    selector: SelectorName = RANDOM  # of the `n_frames`
    replay_size: Whole | Literal["all"] = 0
    replay_rule: ReplayRule = "random"


class ModelSettings(Section):
    """Further keys are the fields of the architecture's shape."""

    model_config = ConfigDict(extra="allow")
    name: str = "mace"
    conditioning: Literal["auto", "none", "input", "every_layer"] = "auto"
    dtype: Literal["float32", "float64"] = "float32"

    @model_validator(mode="after")
    def _shape(self) -> Self:
        if self.name not in TRAINABLE:
            raise ValueError(f"name '{self.name}' is unknown; choose from {', '.join(TRAINABLE)}")
        known = [field.name for field in fields(TRAINABLE[self.name].shape)]
        if unknown := sorted(set(self.shape_settings) - set(known)):
            raise ValueError(
                f"unknown key '{unknown[0]}'; {self.name} has"
                f" {', '.join([*type(self).model_fields, *known])}"
            )
        self.shape()
        return self

    @property
    def shape_settings(self) -> dict[str, Any]:
        return self.model_extra or {}

    def shape(self) -> Any:
        return TypeAdapter(TRAINABLE[self.name].shape).validate_python(self.shape_settings)


class TrainSettings(Section):
    steps: Whole = 3000
    batch_size: Count = 4
    optimizer: Literal["soap", "adamw"] = "soap"
    learning_rate: Positive | None = None
    warmup: Share = 0.05
    weight_decay: Amount = 0.0
    ema: Annotated[Amount, Field(lt=1)] = 0.98
    clip: Annotated[Amount, Field(ge=1)] | None = 2.0
    lambda_e: Amount = 2.0
    lambda_f: Amount = 100.0
    lambda_s: Amount = 0.0
    replay_fraction: Annotated[Amount, Field(lt=1)] | None = None
    target: Literal["total", "adsorption"] = "total"
    references: Literal["linear", "isolated", "formation"] = "linear"
    keep: Literal["best", "last"] = "best"
    freeze: Whole = 0
    thaw: Literal["never", "gradual"] = "never"
    pretrain_steps: Count | None = None
    correction_steps: Whole = 0

    @model_validator(mode="after")
    def _some_loss(self) -> Self:
        if not self.lambda_e + self.lambda_f + self.lambda_s:
            raise ValueError(
                "lambda_e, lambda_f and lambda_s are all zero, so nothing would be learned"
            )
        if self.correction_steps and self.target != "total":
            raise ValueError("correction_steps needs target: total")
        return self


class Recipe(Section):
    data: DataSettings
    compose: ComposeSettings = ComposeSettings()
    model: ModelSettings = ModelSettings()
    init: str | None = None
    train: TrainSettings = TrainSettings()
    seed: Whole = 0
    cost: CostSettings = CostSettings()
    resources: Resources = Resources()

    def on_workers(self) -> Self:
        """There, a run has the threads that Ray is told of."""
        resources = self.resources.model_copy(update={"cores": self.resources.cores or 1})
        return self.model_copy(update={"resources": resources})
