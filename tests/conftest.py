"""Data and small models that many tests share."""

import subprocess
import sys
from pathlib import Path

import ase.io
import pytest
import torch
from hypothesis import HealthCheck, settings

import lab
from tests.samples import DEMO_DATA, TINY, emt_relaxations

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"

settings.register_profile(
    "quick",
    max_examples=20,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")
torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


@pytest.fixture(scope="session")
def shared():
    if not SHARED_DATA.is_dir():
        pytest.skip("the third-party DFT data in ../shared/data is absent")
    return SHARED_DATA


@pytest.fixture(scope="session")
def relaxations():
    return emt_relaxations()


@pytest.fixture(scope="session")
def slab_file(relaxations, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "slabs.extxyz"
    ase.io.write(path, relaxations)
    return path


@pytest.fixture(scope="session")
def demo_stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spin")
    return {
        name: lab.import_data(DEMO_DATA / f"{name}.extxyz", folder / f"{name}.lab")
        for name in ("high", "low")
    }


@pytest.fixture
def recipe(slab_file):
    return {
        "data": {"train": str(slab_file), "val": {"fraction": 0.25}},
        "model": dict(TINY),
        "train": {"steps": 10},
    }


@pytest.fixture(scope="session")
def trained(slab_file, tmp_path_factory):
    config = {
        "data": {"train": slab_file, "val": {"fraction": 0.25}},
        "model": TINY,
        "train": {"steps": 150},
    }
    return lab.train(config, out=tmp_path_factory.mktemp("trained"))


@pytest.fixture
def cli(tmp_path):
    def run(*arguments, cwd=tmp_path):
        command = [sys.executable, "-m", "lab", *map(str, arguments)]
        return subprocess.run(
            command, cwd=cwd, capture_output=True, text=True, check=False, timeout=900
        )

    return run
