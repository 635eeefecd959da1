"""The keys of a frame's info that the lab understands, and their types."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from lab.data.frame import Array
from models.condition import Condition
from models.errors import InputError
from strategies.section import no_boolean

TEXT_KEYS = (
    "sid",
    "slab_id",
    "group",
    "adsorbate",
    "kind",
    "fidelity",
    "label_key",
    "rejected_for",
)
CHARGE_KEYS = "charge", "total_charge", "total_charge_e"
SPIN_KEYS = "spin", "multiplicity", "total_spin"
NoFlag = Annotated[int, BeforeValidator(no_boolean)]


class Metadata(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)

    sid: str | None = None
    fid: int | None = None
    slab_id: str | None = None
    group: str | None = None
    adsorbate: str | None = None
    kind: str | None = None
    fidelity: str | None = None
    is_low_fi: bool | None = None
    is_spin_off: bool | None = None
    is_standalone: bool = False  # its label did not need the frames before it
    charge: NoFlag = Field(0, validation_alias=AliasChoices(*CHARGE_KEYS))
    spin: NoFlag = Field(0, ge=0, validation_alias=AliasChoices(*SPIN_KEYS))
    adsorption_energy: float | None = None
    core_seconds: Annotated[float, Field(ge=0)] | None = None
    label_key: str | None = None  # of the structure and the oracle that was asked
    rejected_for: str | None = None  # why the frame has no label that may be used

    @classmethod
    def of(cls, info: Mapping[str, Any]) -> "Metadata":
        plain = {k: v.item() if isinstance(v, np.generic) else v for k, v in info.items()}
        try:
            return cls.model_validate(plain)
        except ValidationError as error:
            fault = error.errors()[0]
            raise InputError(f"{fault['loc'][0]}={fault['input']}: {fault['msg']}") from None

    def condition(self, numbers: Array) -> Condition:
        """A spin of 0 means that none was set, as in fairchem's data."""
        electrons, unpaired = int(numbers.sum()) - self.charge, self.spin - 1
        if electrons < 0 or (self.spin and (unpaired > electrons or (electrons - unpaired) % 2)):
            raise InputError(
                f"charge={self.charge} leaves {electrons} electrons, which cannot have "
                f"spin={self.spin or 1}. Spin is the multiplicity, 2S + 1; correct one of the two"
            )
        by_flag = {None: None, True: "low", False: "high"}[self.is_low_fi]
        return Condition(self.fidelity or by_flag, self.is_spin_off, self.charge, self.spin or None)
