"""Faults in a user's network or feature are found before training, and named."""

from dataclasses import fields

import numpy as np
import pytest

from tests.support.user_code import write_project
from vpp.errors import InputError
from vpp.features import build_examples
from vpp.features.block import Block
from vpp.recipes import load_recipe
from vpp.simulator import simulate
from vpp.training.preparation import describe_unused_options, prepare_recipe

BREATHS = simulate(12)
COLUMNS = '{"effort": block.u_in.cumsum(axis=1) ** power}'
OUTPUT = "Encoded(self.gain * activate(self.linear(features)))"


def build_user_examples(directory, columns, features):
    replacements = {COLUMNS: columns, "[raw, my_features.py:compute_effort]": features}
    [network] = load_recipe(write_project(directory, replacements)).networks
    return build_examples(BREATHS, None, network.get_feature_set(), 32)


@pytest.mark.parametrize("output", [OUTPUT, "self.linear(features)"])
def test_prepare_recipe_accepts_valid_code(tmp_path, output):
    recipe = load_recipe(write_project(tmp_path, {OUTPUT: output}))
    assert prepare_recipe(recipe, BREATHS).networks[0].options == {"gain": 2, "power": 0.5}


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ('{"a": block.pressure}', r'my_features.py", line 2.*no attribute \'pressure\''),
        ("block.u_in", "dict of named columns.*got ndarray"),
        ('{"a": block.u_in.T}', r"column 'a' with shape.*got \(80, 12\)"),
        ('{"a": block.u_in.astype(str)}', "real numbers in column 'a'"),
        ('{"a": 1 / block.time_step}', "finite.*column 'a'; got inf in breath .*, step 0"),
        ('{"a": block.u_in * 1e300}', "finite float32"),
        ('{"u_in": block.u_in}', "new column names; got 'u_in'"),
        ('{"a": block.u_in - block.u_in.mean()}', "that breath alone"),
        ("{str(len(block.u_in)): block.u_in}", "same columns for any breaths"),
    ],
)
def test_prepare_recipe_rejects_invalid_feature(tmp_path, columns, message):
    recipe = load_recipe(write_project(tmp_path, {COLUMNS: columns}))
    with pytest.raises(InputError, match=f"(?s)^my_features.py:compute_effort .*{message}"):
        prepare_recipe(recipe, BREATHS)


@pytest.mark.parametrize(
    ("replacements", "message"),
    [
        ({"values.tanh()": "values.absent()"}, 'forward pass.*my_layers.py", line 2, in activate'),
        ({"gain: 2": "loss: 2"}, "to build.*my_models.py.*KeyError: 'gain'"),
        ({"self.outputs = settings.width": "pass"}, "set self.outputs"),
        ({"Mlp(nn.Module)": "Mlp"}, "be a torch.nn.Module"),
        ({"Linear(input_size, ": "LazyLinear("}, "lazy module"),
        ({OUTPUT: "features"}, r"shape .* = \(4, 32, 8\).*got \(4, 32, 10\)"),
        ({OUTPUT: "features, (features, features)"}, "return a tensor or Encoded"),
        ({"values.tanh()": "values.log()"}, "finite values"),
        ({"values.tanh()": "values.cumsum(0)"}, "batch_first"),
        ({"values.tanh()": "values * values.clone().uniform_()"}, "deterministic"),
        ({'settings.options.pop("gain")': "nn.Linear(1, 1).bias.item()"}, "register_buffer"),
        ({"values.tanh()": "values.tanh().mul_(2)"}, "training step.*inplace"),
        ({"values.tanh()": "(values * 0).sqrt()"}, "finite gradients"),
    ],
)
def test_prepare_recipe_rejects_invalid_network(tmp_path, replacements, message):
    recipe = load_recipe(write_project(tmp_path, replacements))
    with pytest.raises(InputError, match=f"(?s)^my_models.py:Mlp .*{message}"):
        prepare_recipe(recipe, BREATHS)


def test_describe_unused_options_names_unread_option(tmp_path):
    recipe_path = write_project(tmp_path)
    assert not describe_unused_options(load_recipe(recipe_path))
    [warning] = describe_unused_options(load_recipe(recipe_path, {"architecture": "gru"}))
    assert "options gain have no effect" in warning


def test_block_has_no_pressure():
    expected = ["resistance", "compliance", "time_step", "u_in", "u_out", "extra"]
    assert [field.name for field in fields(Block)] == expected


def test_feature_gets_options_and_cannot_change_other_features(tmp_path):
    columns = '{"root": block.u_in.__ipow__(power)}'
    features = "[my_features.py:compute_effort, raw, compact]"
    actual = build_user_examples(tmp_path, columns, features).get_columns()
    expected = build_examples(BREATHS, None, "compact", 32).get_columns()
    np.testing.assert_allclose(actual.pop("root"), expected["u_in"] ** 0.5, rtol=1e-6)
    np.testing.assert_equal(actual, expected)


@pytest.mark.parametrize(("column", "counts"), [("u_in", (1, 0)), ("resistance", (0, 1))])
def test_single_feature_needs_no_built_in_set(tmp_path, column, counts):
    columns = f'{{"a": block.{column}}}'
    examples = build_user_examples(tmp_path, columns, "my_features.py:compute_effort")
    assert (examples.per_step.shape[2], examples.per_breath.shape[1]) == counts
