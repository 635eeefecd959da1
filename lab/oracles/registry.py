"""From what the user wrote to an oracle. A new one is an `Oracle`, and one entry below."""

from collections.abc import Iterable, Mapping
from typing import Any

from lab.config.oracle_paths import anchor_oracle
from lab.config.reading import SHIPPED, Config, Override, gather, parse_yaml, validate
from lab.model_files.foundation import FOUNDATION_MODELS
from lab.objects import is_mirrored, located
from lab.oracles.calculators import ByImportPath, Emt, Xtb
from lab.oracles.gpaw_oracle import Gpaw
from lab.oracles.oracle import Oracle
from lab.oracles.orca import Orca
from lab.oracles.pyscf_oracle import Pyscf
from lab.oracles.stand_ins import Pool, Teacher
from lab.oracles.vasp import Vasp
from models.errors import InputError

ORACLES: dict[str, type[Oracle]] = {
    "emt": Emt,
    "xtb": Xtb,
    "pyscf": Pyscf,
    "gpaw": Gpaw,
    "vasp": Vasp,
    "orca": Orca,
    "teacher": Teacher,
    "pool": Pool,
}
SHIPPED_ORACLES = SHIPPED / "oracles"


def load_oracle(given: Config, overrides: Iterable[Override] = ()) -> Oracle:
    """A name, an import path, a model, or settings: as a mapping, as YAML or in a YAML file."""
    raw, place = gather(_spelled_out(given), overrides, SHIPPED_ORACLES, anchor_oracle)
    place = "oracle" if place == "config" else place
    if set(raw) == {"oracle"} and isinstance(raw["oracle"], dict):  # as it stands in a campaign
        raw = raw["oracle"]
    name = str(raw.setdefault("name", "teacher" if "model" in raw else ""))
    if ":" in name:
        return validate(ByImportPath, raw, place)
    if name.lower() not in ORACLES:
        raise InputError(f"{place}: {_unknown(name)}")
    return validate(ORACLES[name.lower()], {**raw, "name": name.lower()}, place)


def _spelled_out(given: Any) -> Config:
    if isinstance(given, Mapping):
        return given
    if hasattr(given, "blueprint"):
        return {"name": "teacher", "model": given}
    text = str(given)
    if text.lstrip().startswith("{"):
        return dict(parse_yaml(text, "oracle"))
    if text.lower() in ORACLES:
        return {"name": text}
    if text.endswith((".yaml", ".yml")) or (SHIPPED_ORACLES / f"{text}.yaml").is_file():
        return text
    if text in FOUNDATION_MODELS or is_mirrored(located(text)) or located(text).exists():
        return {"name": "teacher", "model": text}
    if ":" in text or ("." in text and all(part.isidentifier() for part in text.split("."))):
        return {"name": text if ":" in text else ":".join(text.rsplit(".", 1))}
    raise InputError(_unknown(text))


def _unknown(name: Any) -> str:
    return (
        f"'{name}' is not an oracle. Name one of {', '.join(ORACLES)}, a model, a YAML file, or an"
        " ASE calculator as module:Class."
    )
