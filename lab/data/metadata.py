"""The keys of a frame's info that the lab understands, and their types."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError

from lab.data.frame import Array
from models.condition import Condition
from models.errors import InputError

TEXT_KEYS = ("sid", "slab_id", "group", "adsorbate", "kind", "fidelity")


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
    charge: int = Field(
        0, validation_alias=AliasChoices("charge", "total_charge", "total_charge_e")
    )
    spin: int = Field(0, ge=0, validation_alias=AliasChoices("spin", "multiplicity", "total_spin"))
    adsorption_energy: float | None = None
    core_seconds: Annotated[float, Field(ge=0)] | None = None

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
