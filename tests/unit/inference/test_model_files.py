"""A damaged or incomplete model directory is an input error that names the file."""

import json
import shutil

import numpy as np
import pytest

from tests.support.networks import make_tiny_recipe, make_trainer
from vpp.errors import InputError
from vpp.features import FEATURE_SETS, build_examples
from vpp.inference.member import Member
from vpp.models.state import load_state, save_state
from vpp.predictor import Predictor
from vpp.simulator import simulate

CORRUPTIONS = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-40]),
    "binary": lambda path: path.write_bytes(b"\xff\xfe\xfd" * 99),
    "other_json": lambda path: path.write_text("[1, 2]"),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("name", ["predictor.json", "member-1.safetensors"])
def test_damaged_file_is_named(model_directory, name, corruption):
    CORRUPTIONS[corruption](model_directory / name)
    with pytest.raises(InputError, match=name):
        Predictor.load(model_directory)


@pytest.mark.parametrize("key", ["format_version", "exhale", "snap"])
def test_missing_manifest_key_is_named(model_directory, key):
    path = model_directory / "predictor.json"
    fields = json.loads(path.read_text())
    del fields[key]
    path.write_text(json.dumps(fields))
    with pytest.raises(InputError, match=f"predictor.json is damaged: .*{key}"):
        Predictor.load(model_directory)


@pytest.mark.parametrize("name", ["member-0.safetensors", "probe.safetensors"])
def test_flipped_bit_is_detected(current_model, tmp_path, name):
    path = shutil.copytree(current_model, tmp_path / "model") / name
    content = bytearray(path.read_bytes())
    content[-4] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match=f"{name} is damaged"):
        Predictor.load(path.parent)


def test_missing_probe_is_not_mistaken_for_version_1(current_model, tmp_path):
    directory = shutil.copytree(current_model, tmp_path / "model")
    (directory / "probe.safetensors").unlink()
    with pytest.raises(InputError, match=r"probe\.safetensors is missing"):
        Predictor.load(directory)


def test_member_stores_column_names(tmp_path):
    breaths = simulate(20)
    make_trainer(make_tiny_recipe(features="compact"), breaths).export_member().save(
        tmp_path / "member"
    )
    expected = build_examples(breaths, None, "compact", 32).names
    assert list(Member.load(tmp_path / "member").column_names) == expected


def test_version_1_member_requires_its_custom_column(released_home, monkeypatch, tmp_path):
    directory = shutil.copytree(
        released_home.get_run_directory("lstm") / "model", tmp_path / "model"
    )
    breaths, recipe = simulate(48), make_tiny_recipe(features="compact")
    with monkeypatch.context() as extended:
        features = [*FEATURE_SETS["compact"], lambda block: {"u_in_squared": block.u_in**2}]
        extended.setitem(FEATURE_SETS, "compact", features)
        members = [make_trainer(recipe, breaths, index=index).export_member() for index in range(2)]
        for index, member in enumerate(members):
            member.save(path := directory / f"member-{index}.safetensors")
            save_state(path, {k: v for k, v in load_state(path).items() if k != "column_names"})
        loaded = Predictor.load(directory)
        expected = Predictor(loaded.manifest, members).predict(breaths)
        np.testing.assert_array_equal(loaded.predict(breaths).overridden, expected.overridden)
    with pytest.raises(InputError, match=r"trained on 30 columns .* now has 29"):
        Predictor.load(directory)
