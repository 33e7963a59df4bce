"""Every route that predicts rejects unsuitable breaths, and reports the input's own matches."""

import io
import json
import sys
import warnings
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException

import vpp
from tasks.runs.blending import plan_blend
from tasks.storage import resolve_storage_path
from tests.support.commands import invoke_vpp
from tests.support.networks import make_tiny_recipe, make_trainer
from tests.support.released_home import RUN_LABELS, extract_released_home
from tests.support.transformations import (
    UNSUITABLE_INPUTS,
    cast_inputs,
    truncate_breaths,
    upsample_breaths,
)
from vpp.errors import InputError
from vpp.features import build_examples
from vpp.predictor import Predictor
from vpp.simulator import simulate
from vpp.tables import get_breath_columns, to_table, write_breaths
from vpp.training.planning import plan_trials
from vpp.training.trainer import Trainer

BREATHS = simulate(12, seed=1).without_pressure()


def convert_to_frame(breaths):
    return to_table(breaths, get_breath_columns(breaths)).to_pandas()


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    train, recipe, directory = simulate(60), make_tiny_recipe(), tmp_path_factory.mktemp("model")
    Predictor.assemble(recipe, [make_trainer(recipe, train).export_member()], train).save(directory)
    return directory


@pytest.fixture(scope="module")
def released_home(tmp_path_factory):
    return extract_released_home(tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="module")
def served_model(model_directory):
    from tasks.tracking.served_model import ServedModel

    model = ServedModel()
    model.load_context(SimpleNamespace(artifacts={"predictor": model_directory}))
    return model


def invoke_predict(breaths, model_directory, directory, exit_code=0):
    write_breaths(directory / "new.csv", breaths)
    arguments = [directory / "new.csv", "--model", model_directory, "--out", directory / "out.csv"]
    return invoke_vpp("predict", *arguments, exit_code=exit_code)


@pytest.mark.parametrize("label", ["current", *RUN_LABELS])
def test_predictor_rejects_unsuitable_breaths(model_directory, released_home, label):
    directory = (
        model_directory if label == "current" else released_home.get_run_directory(label) / "model"
    )
    predictor = vpp.load(directory)
    for transform, column in UNSUITABLE_INPUTS.values():
        with pytest.raises(InputError, match=f"column {column} "):
            predictor.predict(transform(BREATHS))


def test_saved_90_hz_model_accepts_only_90_hz(tmp_path):
    train, recipe = upsample_breaths(simulate(60), 3), make_tiny_recipe(match=False)
    trial = plan_trials(recipe, len(train))[0]
    member = Trainer(trial, build_examples(train, None, trial.network.features, 96)).export_member()
    Predictor.assemble(recipe, [member], train).save(tmp_path)
    assert len(vpp.predict(convert_to_frame(upsample_breaths(BREATHS, 3)), tmp_path)) == 12 * 240
    with pytest.raises(InputError, match=r"column time_step advances by 0\.03"):
        vpp.predict(convert_to_frame(BREATHS), tmp_path)


def test_blend_rejects_breaths_outside_any_member_profile(model_directory):
    train, recipe = truncate_breaths(simulate(60), 12), make_tiny_recipe()
    short = Predictor.assemble(recipe, [make_trainer(recipe, train).export_member()], train)
    blend = Predictor.merge([vpp.load(model_directory), short])
    assert len(blend.predict(truncate_breaths(BREATHS, 12))) == 12
    with pytest.raises(InputError, match="column u_out is 0 until step"):
        blend.predict(BREATHS)


def test_out_of_fold_accepts_training_breaths_longer_than_window():
    train, recipe = upsample_breaths(simulate(20), 3), make_tiny_recipe()
    members = [make_trainer(recipe, train, index=index).export_member() for index in range(2)]
    predictor = Predictor.assemble(recipe, members, train)
    assert np.isfinite(predictor.predict_out_of_fold(train).pressure).all()
    with pytest.raises(InputError, match="window is 32"):
        predictor.predict(train)


def test_predict_command_exits_2_and_writes_nothing(model_directory, tmp_path):
    result = invoke_predict(upsample_breaths(BREATHS, 3), model_directory, tmp_path, exit_code=2)
    assert "new.csv: column time_step advances by 0.01" in result.stderr
    assert not (tmp_path / "out.csv").exists()


def test_predict_command_reports_matched_fraction_and_warning(model_directory, tmp_path):
    result = invoke_predict(cast_inputs(BREATHS, np.float16), model_directory, tmp_path)
    assert "new.csv: matched 0.0% of scored steps" in result.stderr
    assert "u_in has float16 precision" in result.stderr


def test_library_reports_matched_fraction_in_attrs_and_warns(model_directory):
    with warnings.catch_warnings(action="error", category=UserWarning):
        original = vpp.predict(convert_to_frame(BREATHS), model_directory)
    assert original.attrs["matched_share"] > 0.7
    assert original.attrs["warnings"] == []
    with pytest.warns(UserWarning, match="float32") as caught:
        rounded = vpp.predict(convert_to_frame(BREATHS).astype("float32"), model_directory)
    assert caught[0].filename == __file__
    assert rounded.attrs["matched_share"] < original.attrs["matched_share"]
    assert rounded.attrs["warnings"] == [str(caught[0].message)]


def test_served_model_returns_400_for_one_unsuitable_breath(served_model):
    frame = convert_to_frame(BREATHS.take([1]))
    with pytest.raises(MlflowException, match="column u_in") as caught:
        served_model.predict(None, frame.assign(u_in=frame.u_in / 100))
    assert caught.value.get_http_status_code() == 400


def test_served_model_logs_matched_fraction_and_rounding_by_to_json(served_model, monkeypatch):
    stream = io.StringIO()
    monkeypatch.setattr(sys, "stderr", stream)
    fields = json.loads(convert_to_frame(BREATHS).to_json(orient="split", index=False))
    assert list(served_model.predict(None, pd.DataFrame(**fields))) == ["id", "pressure"]
    assert "The request: matched " in stream.getvalue()
    assert "u_in has 10 decimals" in stream.getvalue()


def test_plan_blend_rejects_unsuitable_test_file(released_home, tmp_path):
    write_breaths(tmp_path / "new.csv", upsample_breaths(BREATHS, 3))
    names = [released_home.get_summary(label)["run"] for label in ("lstm", "gru")]
    with pytest.raises(InputError, match=r"new.csv: column time_step advances by 0.01"):
        plan_blend(
            resolve_storage_path(released_home.home / "store"),
            names,
            None,
            str(tmp_path / "new.csv"),
        )
