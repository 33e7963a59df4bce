"""References to users' code and their options, in recipes and overrides."""

import pickle

import pytest

from tests.support.user_code import write_project
from vpp.recipes import apply_overrides, dump_recipe, load_recipe
from vpp.training.planning import plan_trials


def get_key_inputs(recipe_path, **overrides):
    """Return what the cache keys of a trial and of its features are computed from."""
    trial = plan_trials(load_recipe(recipe_path, overrides), 100)[0]
    return trial.model_dump(), trial.feature_set.key


def test_reference_is_relative_to_recipe_and_override_to_working_directory(tmp_path, monkeypatch):
    recipe_path = write_project(tmp_path / "project")
    write_project(tmp_path, {"tanh": "relu"})
    monkeypatch.chdir(tmp_path)
    for overrides, expected in [({}, "tanh"), ({"architecture": "my_models.py:Mlp"}, "relu")]:
        [network] = load_recipe(recipe_path, overrides).networks
        assert expected in network.get_code("my_models.py:Mlp").files["my_layers.py"]


def test_load_recipe_executes_no_code(tmp_path):
    recipe_path = write_project(tmp_path, {"from torch import nn": "raise RuntimeError"})
    assert "code_hash" in dump_recipe(load_recipe(recipe_path))


def test_snapshot_survives_overrides_and_pickling_after_deletion(tmp_path):
    recipe = load_recipe(write_project(tmp_path))
    (tmp_path / "my_models.py").unlink()
    copy = pickle.loads(pickle.dumps(apply_overrides(recipe, {"width": 4})))
    assert copy.networks[0].code == recipe.networks[0].code != {}


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"options.gain": "1e-3"}, {"gain": 0.001, "power": 0.5}),
        ({"options.sizes": [1, 2], "options": {"gain": 3}}, {"gain": 3, "sizes": [1, 2]}),
        ({"networks.0.options.gain": 4, "options.gain": 5}, {"gain": 4, "power": 0.5}),
    ],
)
def test_overrides_set_options(tmp_path, overrides, expected):
    assert load_recipe(write_project(tmp_path), overrides).networks[0].options == expected


@pytest.mark.parametrize(
    ("replacements", "expected_changes"),
    [
        ({}, [False, False]),
        ({"tanh": "relu"}, [True, False]),
        ({"gain: 2": "gain: 3"}, [True, False]),
        ({"cumsum": "cumprod"}, [True, True]),
        ({"power: 0.5": "power: 2"}, [True, True]),
    ],
)
def test_keys_depend_on_code_and_options_but_not_location(tmp_path, replacements, expected_changes):
    before = get_key_inputs(write_project(tmp_path / "before"))
    after = get_key_inputs(write_project(tmp_path / "after", replacements))
    assert [old != new for old, new in zip(before, after, strict=True)] == expected_changes


@pytest.mark.parametrize("directory", ["project", "elsewhere", "."])
@pytest.mark.parametrize("target", ["my_models.py", "my_models"])
def test_dumped_recipe_finds_its_code_from_another_directory(tmp_path, directory, target):
    recipe_path = write_project(tmp_path / "project", {"my_models.py:": f"{target}:"})
    recipe, copy_path = load_recipe(recipe_path), tmp_path / directory / "copy.yaml"
    copy_path.parent.mkdir(exist_ok=True)
    copy_path.write_text(dump_recipe(recipe, str(copy_path.parent)))
    original, copy = recipe.networks[0], load_recipe(copy_path).networks[0]
    assert [c.digest for c in copy.code.values()] == [c.digest for c in original.code.values()]
    assert (str(tmp_path) in copy_path.read_text()) == (directory == "elsewhere")
