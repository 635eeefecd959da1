"""AFIR on the six reactions of ML-FSM: on xTB, and on a model that is trained here on xTB labels.

The model learns from AFIR paths and MD of the same reactions, with other seeds and settings. The
given transition states are used only to score.
"""

import argparse
import json
import tempfile
from pathlib import Path

import ase.io
import numpy as np

import lab
from benchmarks.common import DATA, data, header, row
from strategies.bonds import BondChange

REACTIONS = sorted(path.parent for path in DATA.glob("reactions-ml-fsm/*/initial.xyz"))
SYSTEMS = [{"reaction": folder / "initial.xyz"} for folder in REACTIONS]


def distance_from_transition_state(folder, frames):
    """Å: the RMS error of the changing bonds, in the nearest frame."""
    pairs = BondChange.between(*ase.io.read(folder / "initial.xyz", ":")).pairs

    def bond_lengths(atoms):
        return np.array([atoms.get_distance(*pair) for pair in pairs])

    aim = bond_lengths(ase.io.read(folder / "ts.xyz"))
    return min(np.sqrt(np.mean((bond_lengths(frame) - aim) ** 2)) for frame in frames)


def score(potential, scratch):
    """A row for each reaction."""
    path = scratch / "afir.extxyz"
    lab.propose({"potential": potential, "systems": SYSTEMS, "samplers": ["afir"]}, to=path)
    frames, rows = ase.io.read(path, ":"), []
    walkers = json.loads(Path(f"{path}.json").read_text())["walkers"]
    for folder, walker in zip(REACTIONS, walkers, strict=True):
        own = [frame for frame in frames if frame.info["parent"] == walker["parent"]]
        has_state = (folder / "ts.xyz").exists()
        rows.append(
            {
                "reaction": folder.name,
                **{key: walker[key] for key in ("forward", "reverse", "evaluations", "kept")},
                "from_ts": distance_from_transition_state(folder, own) if has_state else None,
            }
        )
    return rows


def train_model(scratch, steps):
    paths = {"afir": {"frames": 40, "first_force": 0.2, "force_step": 0.3}}
    lab.propose(
        {"potential": "xtb", "systems": SYSTEMS, "samplers": [paths]}, to=scratch / "paths.extxyz"
    )
    around = [{"rattle": {"count": 1, "sigma": 0.05}}, {"md": {"temperature": 1500, "steps": 20}}]
    config = {
        "potential": "xtb",
        "systems": [{"file": scratch / "paths.extxyz"}],
        "samplers": around,
    }
    lab.propose(config, "seed=1", to=scratch / "around.extxyz")
    store = lab.label(
        [scratch / "paths.extxyz", scratch / "around.extxyz"], oracle="xtb", to=scratch / "xtb.lab"
    )
    data = {"train": store, "val": {"by": "frame", "fraction": 0.05}}
    print(
        lab.train(
            {"data": data, "train": {"steps": steps}, "resources": {"cores": 1}},
            out=scratch / "run",
        )
    )
    return scratch / "run"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000, help="of training; 0 for xTB alone")
    steps = parser.parse_args().steps
    data("reactions-ml-fsm")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        potentials = {"xTB": "xtb", **({"model": train_model(scratch, steps)} if steps else {})}
        header(
            "Potential", "Reaction", "Forward", "Reverse", "Evaluations", "Kept", "Å from the TS"
        )
        for name, potential in potentials.items():
            for scores in score(potential, scratch):
                row(name, *(f"{v:.2f}" if isinstance(v, float) else v for v in scores.values()))


if __name__ == "__main__":
    main()
