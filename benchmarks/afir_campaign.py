"""Does AFIR in the mix halve the error along reaction paths that it was not given?

Two campaigns start from the reactants alone, and buy as many xTB labels. As xTB is slower on
broken bonds, a third gives MD more labels. The test frames lie on xTB's paths to the published
products, which no campaign sees.
"""

import argparse
import tempfile
from pathlib import Path

import ase.io

import lab
from benchmarks.common import data, header, row, spread

REACTIONS = "01_formaldehyde", "03_ethanal"
MD = {"md": {"temperature": 1000, "timestep": 0.5, "steps": 300, "walkers": 4}}
MIXES = {
    "MD": {"samplers": [MD]},
    "MD and AFIR": {"samplers": [MD, {"afir": {"explore": 8, "stage_steps": 15}}]},
    "MD, 8 times the labels": {"samplers": [MD], "select.first_round": 30, "select.per_round": 240},
}
ROUNDS = 4


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, help="to keep the campaigns, and resume them")
    options = parser.parse_args()
    pairs = [data(f"reactions-ml-fsm/{name}/initial.xyz") for name in REACTIONS]
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.out or Path(scratch)
        paths = {"potential": "xtb", "samplers": {"afir": {"frames": 40}}}
        paths["systems"] = [{"reaction": pair} for pair in pairs]
        test = lab.label(
            lab.propose(paths, to=folder / "paths.extxyz"), oracle="xtb", to=folder / "paths.lab"
        )
        for pair in pairs:
            ase.io.write(folder / f"{pair.parent.name}.xyz", ase.io.read(pair, 0))
        config = {
            "oracle": "xtb",
            "data": {"test": test},
            "systems": [{"file": folder / f"{name}.xyz"} for name in REACTIONS],
            "yardstick": {"samplers": MD, "frames": 10},
            "select": {"per_round": 30},
            "model": {"channels": 16},
            "train": {"steps": 400, "keep": "last"},
            "stability": {"steps": 0},
            "stop": {"rounds": ROUNDS},
            "seeds": list(range(options.seeds)),
        }
        header("Samplers", *(f"Round {n}" for n in range(ROUNDS + 1)), "Labels, core-seconds")
        for name, changes in MIXES.items():
            table = lab.campaign(config, changes, out=folder / name).table
            rounds = [table.filter(round=number) for number in range(ROUNDS + 1)]
            errors = (spread(each["test_force_mae"]) for each in rounds)
            row(name, *errors, f"{3600 * rounds[-1]['label_core_hours'].mean():.2f}")


if __name__ == "__main__":
    main()
