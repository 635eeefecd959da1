"""The command line."""

import json
import subprocess
import sys

import pytest

import lab
from lab.cli.main import main
from lab.cli.parser import build_parser


def test_help_imports_nothing_heavy():
    code = "import sys; from lab.cli.main import build_parser; build_parser(); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"numpy", "polars", "torch", "ray", "pydantic"} & set(loaded)


def test_every_command_is_a_function():
    (commands,) = build_parser()._subparsers._group_actions
    assert all(
        callable(getattr(lab, name.replace("import", "import_data"))) for name in commands.choices
    )


def test_import_info_export(slab_file, tmp_path, capsys):
    store, out = str(tmp_path / "s.lab"), str(tmp_path / "out.extxyz")
    assert main(["import", str(slab_file), "--to", store, "--fidelity", "emt"]) == 0
    assert main(["export", store, out]) == 0
    capsys.readouterr()
    assert main(["info", out, "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert [summary[key] for key in ("frames", "systems", "slabs", "fidelities")] == [
        96,
        16,
        8,
        {"emt": 96},
    ]
    assert main(["info", store]) == 0
    assert "emt 96" in capsys.readouterr().out


@pytest.mark.parametrize(
    "command",
    [
        "info missing.xyz",
        "export {data} out.cif",
        "export {data} {data}",
        "export {data} m.model",
        "train missing.yaml --out o",
        "sweep demo steps --out o",
        "report .",
        "import {data} --to {data}",
    ],
)
def test_bad_input_is_one_line_and_exit_code_2(command, slab_file, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(command.format(data=slab_file).split()) == 2
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert not list(tmp_path.iterdir())


def test_a_users_models_package(slab_file, tmp_path, cli):
    (tmp_path / "models.py").write_text("raise SystemExit('the user\\'s own module')")
    assert cli("info", slab_file).returncode == 0
    script = subprocess.run(
        [sys.executable, "-c", "import lab; lab.info"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    assert "models.py hides mlip-lab's own `models` package" in script.stderr
