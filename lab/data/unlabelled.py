"""Structures to label or to start from: read from anywhere, and rid of the labels they had."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from lab.data.dataset import Data, as_list
from lab.data.frame import Frame
from lab.data.labels import USUAL_KEYS
from lab.data.metadata import CHARGE_KEYS, SPIN_KEYS, Metadata
from lab.data.slabs import tagged_adsorbate
from lab.data.sources import ReadOptions, find, read_frames
from strategies.systems.system import System

# What an oracle measured, and what described its calculation.
OF_A_LABEL = {
    *("fidelity", "is_low_fi", "is_spin_off", "core_seconds", "label_key", "is_standalone"),
    *("adsorption_energy", "free_energy", "fmax", "total_magnetization", "magmom", "magmoms"),
    *("s_squared", "homo_lumo_gap", "dipole", "energies", "charges", "virial", "core_hours"),
}
# What stays true of a structure when its atoms move.
LASTING = {
    *("slab_id", "adsorbate", "group", "charge", "spin"),
    *("tags", "masses", "initial_magmoms", "initial_charges"),
}


def read_unlabelled(data: Data) -> Iterator[Frame]:
    options = ReadOptions(needs_labels=False)
    return map(without_labels, read_frames(find(as_list(data), any_format=True), options))


def without_labels(frame: Frame) -> Frame:
    """Its charge and spin are spelled out where ASE's initial charges and moments imply them."""

    def stays(key: str) -> bool:
        is_label = key in OF_A_LABEL or key.startswith(("rejected_", "unused_"))
        return not is_label and not any(usual.fullmatch(key) for usual in USUAL_KEYS.values())

    given = Metadata.of(frame.info)
    info = {k: v for k, v in frame.info.items() if stays(k) and k not in (*CHARGE_KEYS, *SPIN_KEYS)}
    charge, spin = given.charge, given.spin
    if "charge" not in given.model_fields_set:
        charge = round(float(np.sum(frame.arrays.get("initial_charges", 0))))
    if not spin and not frame.pbc.any():
        unpaired = round(float(np.linalg.norm(np.sum(frame.arrays.get("initial_magmoms", 0), 0))))
        electrons = int(frame.numbers.sum()) - charge
        spin = unpaired + 1 if unpaired and (electrons - unpaired) % 2 == 0 else 0
    if charge or "charge" in given.model_fields_set:
        info["charge"] = charge
    if spin:
        info["spin"] = spin
    arrays = {key: values for key, values in frame.arrays.items() if stays(key)}
    return replace(frame, results={}, info=info, arrays=arrays)


def with_groups(frames: Sequence[Frame]) -> list[Frame]:
    """Frames of one trajectory are related, so whatever comes of them must share a split."""
    lengths = Counter(frame.info["sid"] for frame in frames)
    return [
        (
            replace(f, info={"group": str(f.info["sid"]), **f.info})
            if lengths[f.info["sid"]] > 1
            else f
        )
        for f in frames
    ]


def as_system(frame: Frame) -> System:
    sid, fid, kind = frame.info["sid"], frame.info["fid"], frame.info.get("kind", "start")
    info = {key: value for key, value in frame.info.items() if key in LASTING}
    arrays = {key: values for key, values in frame.arrays.items() if key in LASTING}
    atoms = replace(frame, info=info, arrays=arrays).to_atoms()
    atoms.calc = None
    tagged = tagged_adsorbate(frame)
    adsorbate = np.zeros(len(atoms), bool) if tagged is None else tagged
    return System(f"{sid}.{fid}" if fid else str(sid), atoms, adsorbate, str(kind))


def read_systems(path: str, which: Literal["all", "first", "last"]) -> list[System]:
    frames = with_groups(list(read_unlabelled(path)))
    if which != "all":
        frames.sort(key=lambda frame: frame.info["fid"], reverse=which == "first")
        frames = list({(f.info["sid"], f.numbers.tobytes()): f for f in frames}.values())
    return [as_system(frame) for frame in frames]
