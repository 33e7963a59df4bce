"""The params, datasets and model of a parent MLflow run."""

from contextlib import suppress

import pytest
import yaml

from tasks.run_context import open_run
from tasks.runs.inputs import InputSources, read_inputs
from tasks.runs.search_space import build_candidates
from tasks.tracking.run_metadata import flatten_params, flatten_recipe, flatten_search
from tasks.tracking.tracker import create_client, ensure_experiment
from tests.support.commands import invoke_vpp
from tests.support.local_runs import publish_run, write_data
from vpp.errors import RunError
from vpp.recipes import Network, Recipe, dump_recipe, load_recipe


def find_runs(name):
    client = create_client()
    return client.search_runs([ensure_experiment(client)], f"attributes.run_name = '{name}'")


def test_flatten_recipe_prefixes_only_network_specific_hyperparameters():
    networks = [Network(name="a", width=8), Network(name="b", width=16)]
    params = flatten_recipe(dump_recipe(Recipe(name="pair", networks=networks)))
    expected = {"recipe": "pair", "networks": "a, b", "folds": "5", "layers": "2"}
    assert (
        expected | {"networks.a.width": "8", "networks.b.width": "16"}
    ).items() <= params.items()
    assert not {"width", "networks.a.layers"} & set(params)


def test_flatten_recipe_lists_parts_of_blend():
    parts = [{"run": "first", "weight": 2, "recipe": load_recipe("quick").model_dump()}]
    params = flatten_recipe(yaml.safe_dump({"name": "blend", "blend": parts}))
    expected = {"blend.0.run": "first", "blend.0.weight": "2", "blend.0.recipe": "quick"}
    assert params == {"recipe": "blend"} | expected


def test_flatten_search_prefixes_searched_keys():
    search = {"width": [8, 16], "dropout": [0]}
    params = flatten_search(build_candidates("quick", {}, search, None), search)
    assert (params["search.width"], params["recipe"]) == ("8, 16", "quick")
    assert not set(search) & set(params)


def test_flatten_params_returns_valid_keys_for_any_option():
    params = flatten_params({"options": {"a/../b=c": [1, 2], 3: {"d": None}}})
    assert params == {"options.a_.._b_c": "1, 2", "options.3.d": "None"}


@pytest.mark.parametrize("is_new_database", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_failure_before_training_logs_params_datasets_and_cause(
    store, tmp_path, monkeypatch, is_new_database
):
    if is_new_database:
        monkeypatch.setenv("VPP_HOME", str(tmp_path / "new home"))
    recipe, train_file = load_recipe("quick", {"width": 24}), write_data(tmp_path / "train.csv")
    inputs = read_inputs(store, InputSources(train_file), recipe)
    with suppress(RunError), open_run("quick", store, "cpu") as context:
        context.start_tracking(flatten_recipe(dump_recipe(recipe)), inputs)
        raise RunError("match failed")

    [run] = find_runs(context.name)
    assert (run.info.status, run.data.tags["failure"]) == ("FAILED", "match failed")
    assert run.data.params["width"] == "24"
    [training] = run.inputs.dataset_inputs
    assert (training.dataset.name, training.dataset.digest) == (train_file, inputs.train.digest)
    assert train_file in training.dataset.source


def test_repeated_and_reregistered_runs_link_to_same_model(store, tmp_path, monkeypatch):
    monkeypatch.setattr("vpp.report.render_report", lambda *_: "")
    train_file = write_data(tmp_path / "train.csv")
    first, repeated = publish_run(store, train_file), publish_run(store, train_file)
    invoke_vpp("register", repeated.run, "--store", store)
    runs = find_runs(first.run) + find_runs(repeated.run)
    assert len(runs) == 3

    client = create_client()
    [model_id] = {output.model_id for run in runs for output in run.outputs.model_outputs}
    model = client.get_logged_model(model_id)
    assert [(metric.key, metric.value) for metric in model.metrics] == [("cv_mae", first.cv_mae)]
    for run in runs:
        assert run.data.tags["model"] == first.model
        assert run.data.params["width"] == model.params["width"] == "8"
        assert len(run.inputs.dataset_inputs) == len(run.outputs.model_outputs) == 1
        assert len(client.get_metric_history(run.info.run_id, "cv_mae")) == 1
    version = client.get_model_version(*first.model.split("/")[1:])
    assert version.description.startswith(f"MAE {first.cv_mae:.4f}")
    model_uri = f"runs:/{version.run_id}/model"
    invoke_vpp("predict", train_file, "--model", model_uri, "--out", tmp_path / "pressure.csv")
