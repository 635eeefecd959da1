"""The commands and their options.

Each option is an argument of the Python function of the same name.
"""

import argparse

import lab

SUMMARY = "What each choice in a dataset buys, for machine-learned interatomic potentials."
MODEL = "a run folder, its model/, a mace-torch .model file, or a foundation model's name"
DATA = "a store, or labelled files, folders or globs"


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lab", description=SUMMARY)
    parser.add_argument("--version", action="version", version=f"mlip-lab {lab.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    demo = command("demo", "run a small sweep on real DFT data")
    demo.add_argument("--out", default="demo", metavar="DIR", help="default: demo")

    importing = command("import", "read labelled files into a store")
    importing.add_argument("sources", nargs="+", metavar="SRC", help="files, folders or globs")
    importing.add_argument("--to", required=True, metavar="STORE", help="made if it does not exist")
    importing.add_argument("--fidelity", metavar="NAME", help="the level of theory of these labels")
    for label in ("energy", "forces", "stress"):
        importing.add_argument(
            f"--{label}-key", metavar="KEY", help=f"where the files keep the {label}"
        )

    info = command("info", "show counts, fidelities, cost and problems of data")
    info.add_argument("data", nargs="+", metavar="DATA", help=DATA)

    export = command("export", "write data as extxyz or aselmdb, or a model for mace-torch")
    export.add_argument("source", metavar="DATA_OR_MODEL")
    export.add_argument(
        "destination", metavar="DEST", help="NAME.extxyz, NAME.aselmdb or NAME.model"
    )
    export.add_argument(
        "--rejected", action="store_true", help="for data: rejected frames too, with their reasons"
    )
    export.add_argument("--fidelity", metavar="NAME", help="for a model: the fidelity to fold in")
    export.add_argument(
        "--spin-off",
        dest="is_spin_off",
        action=argparse.BooleanOptionalAction,
        help="for a model: the spin treatment",
    )
    export.add_argument("--charge", type=int, default=0, help="for a model: the total charge")
    export.add_argument("--spin", type=int, help="for a model: the multiplicity")

    for name, summary in (
        ("train", "train one recipe"),
        ("sweep", "train many recipes and draw their front"),
        ("campaign", "propose, select, label and train, round after round"),
        ("propose", "build structures, and sample new ones from them"),
    ):
        study = command(name, summary)
        study.add_argument(
            "config", metavar="CONFIG", help="a YAML file, or the name of a shipped study"
        )
        study.add_argument(
            "overrides", nargs="*", default=[], metavar="key=value", help="such as seed=1"
        )
        if name == "propose":
            study.add_argument(
                "--to", required=True, metavar="FILE", help="NAME.extxyz or NAME.aselmdb"
            )
        else:
            study.add_argument(
                "--out",
                required=name != "sweep",
                metavar="DIR",
                help="the same folder again resumes",
            )
        if name == "sweep":
            study.add_argument(
                "--dry-run", action="store_true", help="print the trials and their expected cost"
            )

    labelling = command("label", "label structures with an oracle; the same command again resumes")
    labelling.add_argument(
        "sources", nargs="+", metavar="SRC", help="files, folders, globs or stores"
    )
    labelling.add_argument(
        "--oracle",
        required=True,
        metavar="NAME_OR_YAML",
        help=(
            "emt, xtb, pyscf, gpaw, vasp, orca, a model, an ASE calculator as module:Class, or"
            " settings"
        ),
    )
    labelling.add_argument("--to", required=True, metavar="STORE", help="made if it does not exist")
    labelling.add_argument(
        "overrides",
        nargs="*",
        default=[],
        metavar="key=value",
        help="of the oracle, such as cores=8",
    )

    selecting = command("select", "pick the structures that are most worth a label")
    selecting.add_argument(
        "pool", nargs="+", metavar="POOL", help="files, folders, globs or stores"
    )
    selecting.add_argument(
        "--model", action="append", default=[], help=f"{MODEL}; repeat it for a committee"
    )
    selecting.add_argument("-n", type=int, required=True, help="how many")
    selecting.add_argument(
        "--to", required=True, metavar="FILE", help="NAME.extxyz or NAME.aselmdb"
    )
    for name, meaning in (
        ("labelled", "what has labels already"),
        ("target", "structures like those that the model is for; default: the pool"),
    ):
        selecting.add_argument(
            f"--{name}", action="extend", nargs="+", default=[], metavar="DATA", help=meaning
        )
    selecting.add_argument(
        "--method",
        default=argparse.SUPPRESS,
        help="information (default), lcmd, farthest, direct, committee, force_stratified or random",
    )
    selecting.add_argument(
        "--core-hours", type=float, help="a budget: weigh picks by their cost, and stop there"
    )
    selecting.add_argument("--seed", type=int, default=0)

    scoring = command("eval", "show a model's errors on labelled data")
    scoring.add_argument("model", metavar="MODEL", help=MODEL)
    scoring.add_argument("data", nargs="+", metavar="DATA", help=DATA)
    scoring.add_argument(
        "--by",
        action="append",
        default=[],
        metavar="SLICE",
        help=(
            "material, new_elements, force_percentile, a catalogue column or a key of the frames'"
            " info; may be repeated"
        ),
    )
    scoring.add_argument("--fidelity", metavar="NAME", help="score the data as this fidelity")
    scoring.add_argument(
        "--baseline", metavar="MODEL", help="the model before fine-tuning, to measure forgetting"
    )
    scoring.add_argument(
        "--threshold",
        type=float,
        default=0.1,
        metavar="EV",
        help="for the share of close energies; default: 0.1",
    )

    plan = command("plan", "from a sweep, name the best recipe for a budget or a target")
    plan.add_argument("folder", metavar="DIR", help="the --out folder of a sweep")
    plan.add_argument(
        "overrides", nargs="*", default=[], metavar="cost.key=value", help="new prices"
    )
    plan.add_argument("--budget", type=float, metavar="X", help="core-hours of labels and training")
    plan.add_argument("--target-mae", type=float, metavar="Y", help="force MAE in meV/Å")
    plan.add_argument("--to", metavar="FILE", help="for the config; default: in DIR")

    for machine_readable in (info, scoring, plan):
        machine_readable.add_argument("--json", action="store_true", help="print JSON")

    report = command("report", "write the front of one or more studies as a page")
    report.add_argument("folders", nargs="+", metavar="DIR")
    report.add_argument("--to", metavar="FILE", help="default: report.html in the first folder")
    report.add_argument("--figures", metavar="DIR", help="also save each figure as PDF and PNG")
    return parser
