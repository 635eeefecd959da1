"""The docs' examples run, and the reference lists every setting."""

import copy
import re
import shlex
from dataclasses import fields

import ase.io
import pytest
from pydantic import BaseModel

from lab.cli.main import main
from lab.config.sweep import Axis
from models.mace.shape import MaceShape
from strategies.section import Section
from tests.samples import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = (
    "configuration",
    "proposing",
    "labelling",
    "selection",
    "campaigns",
    "clusters",
    "planning",
)
BLOCK = re.compile(r"^```(yaml|sh|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run_in_order(page, relaxations, tmp_path, monkeypatch):
    """As written, but for few steps. CI's own script runs the `make` and `pip` lines."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "relaxations").mkdir()
    for start in range(0, len(relaxations), 6):
        ase.io.write(f"relaxations/{start}.traj", relaxations[start : start + 6])
    cheap = copy.deepcopy(relaxations)
    for atoms in cheap:
        atoms.calc.results["forces"] *= 0.9
    ase.io.write("cheap.extxyz", cheap)

    for language, text in BLOCK.findall(page.read_text()):
        if language == "yaml":
            (tmp_path / text.split()[1]).write_text(text)
        elif language == "python":
            exec(text, {})
        for line in re.findall(r"^lab (.*)", text, re.MULTILINE):
            arguments = shlex.split(line, comments=True)
            assert (
                main(
                    arguments + ["train.steps=3"] * (arguments[0] in ("train", "sweep", "campaign"))
                )
                == 0
            ), line


def test_every_setting_is_in_the_reference():
    def keys(schema: type[BaseModel]):
        return {field.alias or key for key, field in schema.model_fields.items()}.union(
            *(keys(sub) for sub in schema.__subclasses__() if sub is not Axis)
        )

    text = "".join((ROOT / "docs" / f"{name}.md").read_text() for name in REFERENCE)
    words = set(re.findall(r"\w+", text))
    assert keys(Section) | {field.name for field in fields(MaceShape)} <= words


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
