"""An invalid or oversized recipe is rejected with its key and line."""

import pytest
from click.testing import CliRunner

from flows.cli import main
from tasks.runs.inputs import read_recipe
from vpp.errors import InputError
from vpp.recipes import Network, Recipe, load_recipe

NESTED_ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{depth + 1}: &a{depth + 1} [{', '.join([f'*a{depth}'] * 9)}]\n" for depth in range(9)
)
NON_BOOLEAN_KEYS = [
    key
    for key, field in (Recipe.model_fields | Network.model_fields).items()
    if field.annotation not in (bool, str) and key != "networks"
]
INVALID_FILES = [
    ("networks:\n  - name: a\n    width: 8\n    name: b", "line 4: duplicate key 'name'.*line 2"),
    ("networks: [{name: a}]\nnetworks: [{name: b}]", "line 2: duplicate key 'networks'"),
    ("networks: [{width: 8, 'width': 9}]", "line 1: duplicate key 'width'"),
    ("networks:\n  - name: a\n    width: yes", "line 3: networks.0.width: .*boolean"),
    ("networks:\n  - &a {name: a}\n  - <<: *a\n    name: b\n    hide: on", "line 5: .*1.hide"),
    ("networks:\n  - name: a\n    learning_rat: 1", "line 3: .*'learning_rat'.*'learning_rate'"),
    ("networks: [{}]\nseeds: 1000000000", "line 2: seeds: .*1000, but got 1000000000"),
    ("networks:\n  - architecture: lsmt", "line 2: .*Did you mean 'lstm'"),
    ("fold: 3\nnetworks: [{}]", "Did you mean 'folds'"),
    ("epochs: 3\nnetworks: [{}]", "'epochs'.* under `networks`"),
    ("networks: [{folds: 3}]", "'folds'.* top level"),
    ("networks: [{}, {}]", "names must be unique"),
    ("folds: 3", "networks"),
    ("", "must be a mapping"),
    ("networks: [", "invalid YAML"),
    ("description: 2021-13-45", "line 1: invalid YAML"),
    ("folds: !!bool five", "line 1: invalid YAML"),
    ("folds: 0x" + "f" * 5000, "line 1: .*characters"),
    (NESTED_ALIASES, "aliases expand"),
    ("networks: &a [*a]", "alias 'a' is recursive"),
    ("networks: " + "[" * 5000, "nesting"),
    ("networks: [{}]\n" + "#" * 200_000, "bytes"),
]


@pytest.mark.parametrize(("text", "message"), INVALID_FILES, ids=lambda text: text[:30])
def test_read_recipe_rejects_invalid_file(text, message, tmp_path):
    (tmp_path / "recipe.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_recipe(str(tmp_path / "recipe.yaml"), None)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"epocs": 3}, "Did you mean 'epochs'"),
        ({"networks.lstm.widht": 3}, "Did you mean 'width'"),
        ({"networks.lsmt.width": 3}, "Did you mean 'lstm'"),
        ({"lr": 0.1}, "Did you mean 'learning_rate'"),
        ({"hidden_size": 8}, "Did you mean 'width'"),
        ({"num_layers": 8}, "Did you mean 'layers'"),
        ({"loss": "huber"}, "Did you mean 'smooth_l1'"),
        ({"momentum": 0.9}, r"'momentum'\. Choose from"),
        ({"optimizer": "sgd"}, r"'sgd'\. Choose from"),
        ({"lstm.width": 3}, "networks.NAME.KEY"),
        ({"optimizer": "rangr"}, "optimizer: unknown value 'rangr'. Did you mean 'ranger'"),
        ({"architecture": "GRU"}, "Did you mean 'gru'"),
        ({"features": ["raw", 5]}, "Choose from: raw"),
        ({"features": []}, "Choose from: raw"),
        ({"features": ["raw", "raw"]}, "'raw' twice"),
        ({"architecture": "my_models.py"}, "write FILE.py:NAME"),
        ({"architecture": "absent.py:Mlp"}, "there is no file .*absent.py"),
        ({"architecture": "absent.models:Mlp"}, "no such module"),
        ({"features": "os:system"}, "a file of your own"),
        ({"options": {"a b": 3}}, "identifiers"),
        ({"extra_columns": ["Pressure"]}, "'Pressure', which matches 'pressure'"),
        ({"extra_columns": ["fold"], "fold_column": "fold"}, "distinct columns"),
        ({"epochs": 0}, "epochs: expected 'auto' or an integer from 1"),
        ({"folds": 1}, "folds: .* 2, but got 1"),
        ({"learning_rate": float("nan")}, "learning_rate"),
        ({"name": "../elsewhere"}, "name"),
        ({"networks.lstm.width": 8, "networks.0.width": 9}, "both set width"),
        ({"folds": 500, "seeds": 500}, "250,000 trials"),
        ({"width": 8000, "layers": 50}, "layers × width²"),
    ],
)
def test_read_recipe_rejects_invalid_override(overrides, message):
    with pytest.raises(InputError, match=message):
        read_recipe("quick", overrides)


@pytest.mark.parametrize("key", NON_BOOLEAN_KEYS)
def test_load_recipe_rejects_boolean_for_non_boolean_key(key):
    with pytest.raises(InputError, match=key):
        load_recipe("quick", {key: True})


@pytest.mark.parametrize(
    "key", ["folds", "seeds", "layers", "width", "heads", "epochs", "batch_size", "trials_per_gpu"]
)
def test_load_recipe_rejects_count_above_limit(key):
    with pytest.raises(InputError, match=f"{key}: .*1000000000"):
        load_recipe("quick", {key: 10**13})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --demo --set width=yes", "boolean"),
        ("run --demo --set width=8 --set width=9", "duplicate key 'width'"),
        ("run --demo --seeds 1000000000", "seeds"),
        ("doctor --set width=&a[*a]", "--set"),
        ("doctor --set description=2021-13-45", "invalid YAML"),
        ("tune --out best.yaml --search width=8,9 --search width=10", "duplicate key 'width'"),
        ("tune --out best.yaml --search width=8,on", "boolean"),
        ("tune --out best.yaml --search width=8..99 --samples 1000000000", "limit"),
    ],
)
def test_commands_exit_2_on_invalid_assignment(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, [*arguments.split(), "--train", "missing.csv"])
    assert result.exit_code == 2
    assert message in result.output
