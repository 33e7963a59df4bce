import subprocess
import sys

import pytest
from click.testing import CliRunner

from flows.cli import main
from vpp.recipes import Network, Recipe, dump_recipe, list_built_in_recipes, load_recipe
from vpp.training.planning import plan_trials


@pytest.mark.parametrize("name", list_built_in_recipes())
def test_dump_recipe_round_trips(name, tmp_path):
    recipe = load_recipe(name)
    (tmp_path / "copy.yaml").write_text(dump_recipe(recipe))
    assert load_recipe(tmp_path / "copy.yaml") == recipe
    assert recipe.name == name


def test_dotted_override_takes_precedence_over_override_for_all_networks():
    overrides = {"networks.lstm.epochs": 7, "epochs": 3, "networks.1.width": 8, "folds": 2}
    recipe = load_recipe("winners", overrides)
    assert [(net.epochs, net.width) for net in recipe.networks] == [(7, 512), (3, 8)]
    assert recipe.folds == 2


def test_load_recipe_expands_merge_keys():
    lstm, transformer = load_recipe("best").networks
    assert (lstm.width, lstm.layers) == (256, 4)
    assert (transformer.width, transformer.layers) == (256, 3)


def test_load_recipe_uses_file_stem_as_name_and_parses_scientific_notation(tmp_path):
    (tmp_path / "my recipe.yaml").write_text("networks: [{learning_rate: 1e-3}]")
    recipe = load_recipe(tmp_path / "my recipe.yaml")
    assert (recipe.name, recipe.networks[0].learning_rate) == ("my_recipe", 0.001)


def test_plan_trials_covers_networks_folds_seeds_and_final_fit():
    trials = plan_trials(load_recipe("winners", {"folds": 3, "seeds": 2, "final_fit": True}), 450)
    assert len({trial.name for trial in trials}) == 2 * (3 + 1) * 2


def test_changing_weight_or_adding_seeds_keeps_existing_trials():
    before = plan_trials(load_recipe("quick"), 450)
    after = plan_trials(load_recipe("quick", {"weight": 3, "seeds": 2}), 450)
    assert set(before) < set(after)


def test_auto_selects_fewer_epochs_and_larger_batches_for_more_breaths():
    small, large = (plan_trials(load_recipe("quick"), count)[0] for count in (450, 75_450))
    assert small.epochs > large.epochs >= 2
    assert small.batch_size < large.batch_size


def test_planning_imports_no_heavy_library():
    code = "import sys, vpp.training, vpp.evaluation; print({'torch', 'numba'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_recipes_command_lists_prints_and_describes_keys(tmp_path):
    def invoke_recipes(*arguments):
        return CliRunner().invoke(main, ["recipes", *arguments])

    assert all(name in invoke_recipes().output for name in list_built_in_recipes())
    (tmp_path / "gru.yaml").write_text(invoke_recipes("gru").output)
    assert load_recipe(tmp_path / "gru.yaml") == load_recipe("gru")
    assert invoke_recipes(str(tmp_path / "gru.yaml")).output == dump_recipe(load_recipe("gru"))
    key_reference = invoke_recipes("--settings").output
    assert all(f"{key}:" in key_reference for key in Recipe.model_fields | Network.model_fields)
    assert "conv_transformer" in key_reference
    unknown_name_result = invoke_recipes("winers")
    assert unknown_name_result.exit_code == 2
    assert "Did you mean 'winners'" in unknown_name_result.output
