"""Finds a frame's labels under their usual keys, and refuses values that cannot be right."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from ase.stress import full_3x3_to_voigt_6_stress

from lab.data.frame import Array, Frame
from models.errors import InputError

SOURCE = r"(ref|dft|true|target|total|qm)"
USUAL_KEYS = {
    label: re.compile(rf"({SOURCE}_)?{word}(_{SOURCE})?", re.IGNORECASE)
    for label, word in {"energy": "energy", "forces": "forces?", "stress": "stress"}.items()
}
AGREEMENT = 1e-6  # eV or eV/Å


@dataclass(frozen=True)
class LabelKeys:
    """Keys that the user chose. None means to look under the usual ones."""

    energy: str | None = None
    forces: str | None = None
    stress: str | None = None


def settle_labels(frame: Frame, keys: LabelKeys) -> None:
    """Puts each label into `frame.results` as float64. Other keys stay as they are."""
    shapes = {"energy": (), "forces": frame.positions.shape, "stress": (6,)}
    for label, shape in shapes.items():
        others: Mapping[str, Any] = frame.arrays if label == "forces" else frame.info
        values, chosen = {**others, **frame.results}, getattr(keys, label)
        names = [k for k in values if (k == chosen if chosen else USUAL_KEYS[label].fullmatch(k))]
        found = {name: _numbers(name, values[name], shape) for name in names}
        for name in names[1:]:
            if not np.allclose(found[name], found[names[0]], rtol=0, atol=AGREEMENT):
                raise InputError(
                    f"'{names[0]}' and '{name}' both look like the {label}, and they differ. "
                    f"Choose one with `lab import --{label}-key` or `{label}_key` in the source"
                )
        if chosen and chosen != label:
            # The calculator's own values are another method's: keep them, but not as labels.
            for name in ("energy", "free_energy") if label == "energy" else (label,):
                if name != chosen and name in frame.results:
                    target = frame.arrays if label == "forces" else frame.info
                    target[f"unused_{name}"] = frame.results.pop(name)
        if names:
            frame.results[label] = found[names[0]] if shape else float(found[names[0]])
    if "free_energy" in frame.results:
        if keys.energy == "energy":
            frame.info["unused_free_energy"] = frame.results.pop("free_energy")
        else:
            _numbers("free_energy", frame.results["free_energy"], ())


def _numbers(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    try:
        array = np.asarray(value, dtype=np.float64)
        if shape == (6,) and array.size == 9:
            array = full_3x3_to_voigt_6_stress(array.reshape(3, 3))
        array = array.reshape(shape)
    except (ValueError, TypeError):
        wanted = " x ".join(map(str, shape)) + " numbers" if shape else "a number"
        raise InputError(f"'{name}' is not {wanted}: {str(value)[:60]}. Correct it") from None
    if not np.isfinite(array).all():
        raise InputError(f"'{name}' holds NaN or infinity. Remove the frame or label it again")
    return array
