"""Configs as people type them."""

import pytest

import lab
from lab.config.loading import load, load_sweep
from lab.config.reading import SHIPPED
from lab.config.recipe import Recipe


def written(folder, text):
    folder.mkdir(exist_ok=True)
    (folder / "c.yaml").write_bytes(text.encode())
    return folder / "c.yaml"


def test_paths_are_relative_to_where_they_were_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "data: {train: [a.xyz, {path: b.lab, fidelity: low}], test: {ood: ../c.xyz}}\ninit: base"
    recipe = load(Recipe, written(tmp_path / "sub", text), ["data.val=runs/*.traj"])
    assert [source.path for source in recipe.data.train] == [
        [f"{tmp_path}/sub/a.xyz"],
        [f"{tmp_path}/sub/b.lab"],
    ]
    assert recipe.data.test["ood"][0].path == [f"{tmp_path}/c.xyz"]
    assert recipe.data.val[0].path == [f"{tmp_path}/runs/*.traj"]
    assert recipe.init == f"{tmp_path}/sub/base"


def test_yaml_is_1_2_and_may_come_from_windows(tmp_path):
    text = (
        "\ufeffdata:\r\n  train: a\r\n  gas_references: {NO: -1}\r\ncompose:\r\ntrain:"
        " {learning_rate: 1e-3, steps: 1e3}\r\n"
    )
    recipe = load(Recipe, written(tmp_path, text))
    assert (recipe.data.gas_references, recipe.train.learning_rate, recipe.train.steps) == (
        {"NO": -1},
        0.001,
        1000,
    )


def test_overrides_change_the_space_or_fix_a_swept_setting():
    sweep = load_sweep("demo", ["space.compose.n_slabs=[2, 3]", "compose.k_frames=7", {"seed": 5}])
    assert sweep.grid() == [{"compose.n_slabs": 2}, {"compose.n_slabs": 3}]
    assert (sweep.compose.k_frames, sweep.all_seeds) == (7, [5])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("compose: {n_slab: 3}", "unknown key 'compose.n_slab'. Did you mean 'n_slabs'"),
        ("model: {chanels: 3}", "unknown key 'chanels'.*channels"),
        ("model: {channels: 0}", "channels is 0; it must be from 1"),
        ("model: {name: schnet}", "choose from mace"),
        ("train: {steps: true}", "train.steps: should be a number"),
        ("train: {lambda_e: .nan}", "train.lambda_e.*finite"),
        ("train: {lambda_e: 0, lambda_f: 0}", "nothing would be learned"),
        ("compose: {replay_size: some}", "compose.replay_size"),
        ("seed: 1\nseed: 2", "line 3: not valid YAML.*duplicate"),
        ("train: {steps: 3", "not valid YAML"),
        ("seed: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("space: {compose.slabs: [1]}", "unknown key 'compose.slabs'"),
        ("space: {compose.n_slabs: [2, -1]}", "compose.n_slabs.*got -1"),
        ("space: {compose.n_slabs: [2, 2]}", "listed twice"),
        ("space: {data.val: [a, b]}", "cannot be swept"),
        ("space: {train.lambda_e: {loguniform: [0, 1]}}", "above zero"),
        ("space: {train.lambda_e: {uniform: [0, 1]}}\nsearch: grid", "a grid cannot cover"),
        (
            "space: {" + ", ".join(f"compose.kinds.k{i}: [0, 1]" for i in range(40)) + "}",
            "more than the limit",
        ),
        (
            "a: &a [1, 1, 1, 1]\n"
            + "".join(
                f"{'a' * n}: &{'a' * n} [{('*' + 'a' * (n - 1) + ',') * 9}]\n" for n in range(2, 14)
            ),
            "more than 100000 values",
        ),
    ],
)
def test_mistakes_name_the_place(text, message, tmp_path):
    with pytest.raises(lab.InputError, match=message):
        load_sweep(written(tmp_path, f"data: {{train: a.xyz}}\n{text}"), [])


def test_wrong_command_or_name():
    with pytest.raises(lab.InputError, match="Run it with `lab sweep`"):
        load(Recipe, "demo")
    with pytest.raises(lab.InputError, match=r"not a shipped study \(.*demo"):
        load(Recipe, "dmeo")
    with pytest.raises(lab.InputError, match="'data' is missing"):
        load(Recipe, {})


@pytest.mark.parametrize("study", sorted(path.stem for path in SHIPPED.glob("*.yaml")))
def test_shipped_studies_load_by_name(study):
    assert load_sweep(study, []).n_points > 1


@pytest.mark.parametrize("test", ["a.xyz", {"by": "slab"}, {"path": "a.xyz"}])
def test_a_single_test_set_needs_no_name(test):
    assert list(load(Recipe, {"data": {"train": "a", "test": test}}).data.test) == ["test"]
