"""A saved model holds its user's code, and executes it only if it is trusted."""

import json
import shutil
from secrets import token_hex

import numpy as np
import pytest

import vpp
from tests.support.user_code import train_recipe, write_project
from vpp.errors import InputError
from vpp.inference.member import Member
from vpp.models.state import load_state, save_state
from vpp.predictor import Predictor
from vpp.recipes import load_recipe
from vpp.serialization import hash_file
from vpp.simulator import simulate

BREATHS = simulate(12)
FRAME = vpp.simulate(3, seed=1)


@pytest.fixture
def model_directory(tmp_path):
    train_recipe(load_recipe(write_project(tmp_path)), BREATHS).save(tmp_path / "model")
    return tmp_path / "model"


def edit_members(directory, edit_state, **manifest_fields):
    """Edit each member's state, and give the manifest checksums that match."""
    manifest = json.loads((directory / "predictor.json").read_text()) | manifest_fields
    for path in directory.glob("member-*"):
        edit_state(state := load_state(path))
        save_state(path, state)
        manifest["checksums"][path.name] = hash_file(path)
    (directory / "predictor.json").write_text(json.dumps(manifest))


def add_import_marker(directory, **manifest_fields):
    """Return a path that the members' code, but not its readable copy, creates on import."""
    marker = directory.parent / token_hex(4)

    def edit_state(state):
        state["code"][0]["files"]["my_models.py"] += f"\nopen({str(marker)!r}, 'w').close()"

    edit_members(directory, edit_state, **manifest_fields)
    return marker


def test_blend_of_two_versions_predicts_after_files_are_deleted(tmp_path):
    predictors = [
        train_recipe(load_recipe(write_project(tmp_path / "project", replacements)), BREATHS)
        for replacements in ({}, {"tanh": "relu", "cumsum(axis=1)": "max(axis=1)"})
    ]
    Predictor.merge(predictors).save(tmp_path / "blend")
    shutil.rmtree(tmp_path / "project")
    blend = vpp.load(tmp_path / "blend", trust_code=True)
    first, second, actual = (
        p.predict_out_of_fold(BREATHS).base_pressure for p in (*predictors, blend)
    )
    assert not np.allclose(first, second)
    np.testing.assert_allclose(actual[BREATHS.scored], ((first + second) / 2)[BREATHS.scored])
    assert len(list((tmp_path / "blend/code").glob("*/my_layers.py"))) == 2


def test_save_accepts_feature_with_non_finite_probe_values(tmp_path):
    # The probe has closed valves, and normally a breath of 20 steps.
    column = "block.u_in[:, 50] / block.u_in[:, :20].min(axis=1)"
    replacements = {"block.u_in.cumsum(axis=1)": f"({column})"}
    breaths = simulate(60)
    breaths = breaths.take(breaths.pad_to_window(breaths.u_in, 20).min(axis=1) > 0)
    predictor = train_recipe(load_recipe(write_project(tmp_path, replacements)), breaths)
    predictor.save(tmp_path / "model")
    loaded = vpp.load(tmp_path / "model", trust_code=True)
    np.testing.assert_equal(loaded.predict(breaths).pressure, predictor.predict(breaths).pressure)


def test_model_outside_store_requires_trust_code(model_directory):
    for load_model in (vpp.load, lambda model: vpp.predict(FRAME, model)):
        with pytest.raises(InputError, match="trust_code=True"):
            load_model(model_directory)
    assert len(vpp.predict(FRAME, model_directory, trust_code=True)) == len(FRAME)


@pytest.mark.parametrize(("variable", "store"), [("VPP_HOME", "own/store"), ("VPP_STORE", "own")])
def test_only_run_models_in_own_store_are_trusted(
    model_directory, tmp_path, monkeypatch, variable, store
):
    monkeypatch.setenv(variable, str(tmp_path / "own"))
    run_directory = tmp_path / store / "runs/first"
    vpp.load(shutil.copytree(model_directory, run_directory / "model"))
    (run_directory / "link").symlink_to(model_directory)
    download = shutil.copytree(model_directory, tmp_path / store / "download")
    for directory in (run_directory / "link", download):
        with pytest.raises(InputError, match="--trust-code"):
            vpp.load(directory)


@pytest.mark.parametrize("has_user_code", [True, False])
def test_untrusted_code_is_rejected_before_import(model_directory, has_user_code):
    marker = add_import_marker(model_directory, has_user_code=has_user_code)
    with pytest.raises(InputError, match="--trust-code"):
        vpp.load(model_directory)
    with pytest.raises(InputError, match="--trust-code"):
        Member.load(model_directory / "member-0.safetensors")
    assert not marker.exists()


def test_trusted_code_must_equal_its_readable_copy(model_directory):
    marker = add_import_marker(model_directory)
    with pytest.raises(InputError, match="differs from the code"):
        vpp.load(model_directory, trust_code=True)
    assert not marker.exists()


@pytest.mark.parametrize("trust_code", [False, True])
@pytest.mark.parametrize("key", ["architecture", "features"])
def test_stored_reference_never_imports_installed_module(model_directory, key, trust_code):
    def edit_state(state):
        state["code"] = []
        state["trial"]["network"] |= {"architecture": "gru", "features": "raw", key: "json:loads"}

    edit_members(model_directory, edit_state)
    with pytest.raises(InputError, match=r"holds no code|--trust-code|do not fit"):
        vpp.load(model_directory, trust_code=trust_code)
