"""The report in a real browser, its figures for print, and the notebooks."""

import shutil
import subprocess
import sys
import time

import nbformat
import numpy as np
import polars as pl
import pytest
from matplotlib.image import imread
from nbclient import NotebookClient
from playwright.sync_api import sync_playwright

import lab
from lab.files import read_record, write_record
from lab.reporting.results import write_table
from tests.samples import ROOT

NAME = "<img src=x onerror=alert(1)> $a^$ &amp;"


def study_of(trained, folder, count):
    """One real trial's row, repeated with made-up settings and outcomes."""
    shutil.copytree(trained.folder, folder)
    rng, seeds = np.random.default_rng(0), 1 if count < 10 else 2
    slabs, k = (np.repeat(2 ** rng.integers(0, n, count // seeds), seeds) for n in (7, 4))
    table = trained.table[[0] * count].with_columns(
        pl.Series("compose.n_slabs", slabs),
        pl.Series("compose.k_frames", k),
        pl.Series("train.lambda_e", np.repeat(rng.lognormal(1, 1, count // seeds), seeds)),
        init=pl.Series(np.where(k > 4, NAME, "base")),
        seed=pl.int_range(count) % seeds,
        cost=slabs * k + rng.random(count),
        label_core_hours=1.0 * slabs * k,
        val_force_mae=200 * slabs**-0.4 * k**-0.1 * rng.lognormal(0, 0.1, count),
    )
    rows = table.to_dicts()
    rows[-1] |= {"status": "failed", "error": NAME}
    write_table(rows, folder)
    write_record(folder / "study.json", read_record(folder / "study.json") | {"trials": count})
    return folder


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--no-sandbox"])


@pytest.mark.slow
@pytest.mark.parametrize("count", [5, 5000])
@pytest.mark.parametrize("size", [(1366, 768), (375, 740)], ids=["laptop", "phone"])
def test_the_page_in_a_browser(count, size, browser, trained, tmp_path):
    path = lab.report(study_of(trained, tmp_path / NAME, count))
    page = browser.new_page(
        viewport=dict(zip(("width", "height"), size, strict=True)), offline=True
    )
    faults, requests, began = [], [], time.monotonic()
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog.dismiss()))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    figures = page.locator("figure")
    page.wait_for_function(
        f"document.querySelectorAll('.xtick:first-child').length >= {figures.count()}"
    )
    assert figures.count() == 8 and time.monotonic() - began < 30
    assert page.evaluate("document.documentElement.scrollWidth") <= size[0]
    assert page.locator("figure.front").bounding_box()["y"] < size[1]
    assert NAME in page.inner_text("h1") and NAME in page.inner_text(".prose")
    assert not page.locator("img").count()

    point = page.locator("figure.front .point").first
    point.scroll_into_view_if_needed()
    point.hover(force=True)
    assert "n_slabs" in page.locator("figure.front .hovertext").text_content()
    assert not faults and len(requests) == 1
    page.screenshot(path=tmp_path / "page.png", full_page=True)


def test_figures_for_print(trained, tmp_path):
    lab.report(study_of(trained, tmp_path / "study", 20), figures=tmp_path / "figures")
    pictures = sorted((tmp_path / "figures").glob("*.png"))
    assert {"front", "bill", "parity-force", "knob-init"} < {path.stem for path in pictures}
    for path in pictures:
        assert imread(path).std() > 0.03 and path.with_suffix(".pdf").read_bytes()[:4] == b"%PDF"


def test_slices_and_parity_agree_with_the_table(trained):
    details, row = (
        read_record(trained.folder / "trials" / trained.table["trial"][0] / "details.json"),
        trained.table.row(0, named=True),
    )
    slices = details["slices"]["adsorbate"]
    assert np.mean([own["force_mae"] for own in slices]) == pytest.approx(row["val_force_mae"])
    for name in ("force", "energy"):
        labels, predicted = np.array(details["parity"][name])
        assert 1000 * np.abs(labels - predicted).mean() == pytest.approx(
            row[f"val_{name}_mae"], rel=1e-3
        )


@pytest.mark.parametrize(("late_gain", "is_said"), [(0.01, False), (0.2, True)])
def test_it_says_when_trials_were_too_short(late_gain, is_said, trained, tmp_path):
    folder = study_of(trained, tmp_path / "study", 5)
    table = lab.Results.open(folder).table
    write_table(
        table.with_columns(late_gain=late_gain, val_force_mae=50.0 + pl.int_range(5)).to_dicts(),
        folder,
    )
    assert ("too short to tell" in lab.report(folder).read_text()) == is_said


def test_results_open_before_the_first_trial_and_without_torch_or_ray(trained, tmp_path):
    folder = study_of(trained, tmp_path / "study", 20)
    script = f"""
import sys
sys.modules.update(torch=None, ray=None)
import lab, pathlib
results = lab.Results.open({str(folder)!r})
assert results.plot().data and results._repr_html_() and 0 < results.hypervolume() < 1
pathlib.Path({str(folder)!r}, "results.parquet").unlink()
results = lab.Results.open({str(folder)!r})
assert results.pareto().is_empty() and "Only 0 of 20" in repr(results) and results._repr_html_()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.stem)
def test_notebooks_run(path, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{sys.prefix}/bin", prepend=":")
    notebook = nbformat.read(path, 4)
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [out for cell in notebook.cells for out in cell.get("outputs", ()) if "data" in out]
    assert len(shown) >= 3
