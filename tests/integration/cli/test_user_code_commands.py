"""Users' code and columns in the commands and requests that need no server."""

import shutil
from importlib import import_module

import pandas as pd
import pytest
from prefect.utilities.callables import get_call_parameters

import vpp
from flows.requests import REQUEST_TYPES
from tasks.runs.inputs import read_dataset, read_recipe
from tasks.runs.search_space import build_candidates
from tasks.storage import resolve_storage_path
from tasks.storage.datasets import merge_extra_columns
from tests.support.commands import invoke_vpp
from tests.support.user_code import write_project
from vpp.errors import InputError


@pytest.fixture
def train_file(tmp_path):
    frame = vpp.simulate(12)
    frame = frame.assign(flow=frame.u_in / frame.R, lag=frame.id % 5, kfold=frame.index // 80 % 3)
    frame.to_csv(tmp_path / "train.csv", index=False)
    return str(tmp_path / "train.csv")


@pytest.fixture
def model_directory(train_file, tmp_path):
    frame = vpp.read(train_file, extra_columns=["flow"])
    recipe_path = write_project(tmp_path / "project")
    vpp.train(frame, recipe_path, progress=False, extra_columns=["flow"]).save(tmp_path / "model")
    shutil.rmtree(tmp_path / "project")
    return tmp_path / "model"


def create_request(flow_name, **keywords):
    flow = getattr(import_module(f"flows.{flow_name}"), flow_name)
    return REQUEST_TYPES[flow_name](get_call_parameters(flow.fn, (), keywords))


@pytest.mark.parametrize(
    "command", [["run"], ["tune", "--search", "options.gain=1,2", "--out", "best.yaml"]]
)
def test_command_shows_traceback_before_servers_start(command, train_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe_path = write_project(tmp_path, {"values.tanh()": "values.absent()"})
    result = invoke_vpp(*command, "--train", train_file, "--recipe", recipe_path, exit_code=2)
    assert f'File "{tmp_path}/my_layers.py", line 2, in activate' in result.stderr
    assert "Starting" not in result.stderr


@pytest.mark.parametrize(("activation", "verdict"), [("relu", "ok"), ("absent", "fail")])
def test_doctor_checks_user_code(activation, verdict, train_file, tmp_path):
    arguments = ["--recipe", write_project(tmp_path, {"tanh": activation}), "--train", train_file]
    arguments += ["--set", "learning_rate=0.03", "--set", "fold_column=kfold", "--json"]
    checks = invoke_vpp("doctor", *arguments, exit_code=int(verdict == "fail")).json["checks"]
    verdicts = {check["check"]: check["verdict"] for check in checks}
    assert (verdicts["your code"], verdicts["folds"]) == (verdict, "ok")
    assert ("overfit one batch (net)" in verdicts) == (verdict == "ok")


def test_predict_requires_trust_code_and_extra_columns(model_directory, train_file, tmp_path):
    arguments = ["--model", model_directory, "--out", tmp_path / "pressure.csv"]
    assert "--trust-code" in invoke_vpp("predict", train_file, *arguments, exit_code=2).stderr
    invoke_vpp("predict", train_file, *arguments, "--trust-code")
    frame = pd.read_csv(train_file, engine="pyarrow")
    expected = vpp.predict(frame, model_directory, trust_code=True)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "pressure.csv"), expected)

    frame.drop(columns="flow").to_csv(train_file)
    result = invoke_vpp("predict", train_file, *arguments, "--trust-code", exit_code=2)
    assert "lacks the column flow" in result.stderr


def test_batch_request_trusts_only_its_own_store(model_directory, train_file, bucket):
    model = resolve_storage_path(f"{bucket}/own/runs/first/model")
    resolve_storage_path(model_directory).copy_directory_to(model)
    keywords = {"file": train_file, "model": str(model)}
    with pytest.raises(InputError, match="trust_code=True"):
        create_request("predict_batch", **keywords, store=f"{bucket}/other").get_model()
    for store, trust_code in [(f"{bucket}/own", False), (f"{bucket}/other", True)]:
        request = create_request("predict_batch", **keywords, store=store, trust_code=trust_code)
        assert request.get_model().try_reuse()
        assert request.get_inputs().extra_columns == ["flow"]


def test_s3_recipe_reads_code_beside_it(tmp_path, bucket):
    recipe_path = write_project(tmp_path / "project", {"my_features.py:": "../p/my_features.py:"})
    directory = resolve_storage_path(recipe_path.parent.rename(tmp_path / "p"))
    directory.copy_directory_to(resolve_storage_path(f"{bucket}/p"))
    assert read_recipe(f"{bucket}/p/recipe.yaml") == read_recipe(f"{directory}/recipe.yaml")


def test_training_request_takes_fold_count_from_column(train_file, tmp_path):
    overrides = {"fold_column": "kfold", "folds": 100}
    request = create_request("train_ensemble", train=train_file, set=overrides, store=str(tmp_path))
    request.get_inputs()
    assert request.recipe.folds == 3


def test_search_samples_options_by_type_of_bounds(tmp_path):
    space = {"options.gain": "1..3", "networks.net.options.power": "0.0..1"}
    candidates = build_candidates(str(write_project(tmp_path)), {}, space, samples=20)
    options = [candidate.recipe.networks[0].options for candidate in candidates]
    assert {values["gain"] for values in options} == {1, 2, 3}
    assert all(0 < values["power"] < 1 for values in options)


def test_extra_columns_change_key_but_not_digest_and_can_be_merged(train_file, tmp_path):
    store = resolve_storage_path(tmp_path / "store")

    def read_columns(*names):
        return read_dataset(store, train_file, labelled=True, extra_columns=names)

    datasets = [read_columns(), read_columns("flow"), read_columns("lag")]
    frame = pd.read_csv(train_file, engine="pyarrow")
    frame.assign(lag=0).to_csv(train_file)
    edited = read_columns("lag")
    assert len({dataset.digest for dataset in [*datasets, edited]}) == 1
    assert len({dataset.key for dataset in [*datasets, edited]}) == 4

    merged = merge_extra_columns(store, datasets).shards.load_all()
    pd.testing.assert_frame_equal(pd.DataFrame(merged.extra), frame[["flow", "lag"]].astype(float))
    with pytest.raises(InputError, match="agree on the values of extra column lag"):
        merge_extra_columns(store, [*datasets, edited])
