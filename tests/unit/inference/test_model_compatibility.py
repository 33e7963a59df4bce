"""After a code change, a stored model gives its stored predictions or names the change."""

import sys
from dataclasses import replace
from importlib import import_module

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner

import vpp
from flows.cli import main
from tasks.storage import resolve_storage_path
from tasks.storage.cache import CacheEntry
from tasks.workers.predict import merge_models
from tests.support.released_home import RUN_LABELS, assert_same_predictions
from vpp import matcher
from vpp.errors import InputError
from vpp.features import FEATURE_SETS, definitions
from vpp.matcher import Matches
from vpp.models import ARCHITECTURES, lstm
from vpp.models.gaps import GapFiller
from vpp.predictor import Predictor
from vpp.rig import PRESSURE_STEP
from vpp.simulator import simulate


def predict_pressures(directory):
    return Predictor.load(directory).predict(simulate(6, seed=3)).overridden


def compute_added_columns(block):
    return {"u_in_squared": block.u_in**2, "u_in_total": block.u_in.sum(axis=1)}


def edit_column(monkeypatch, name, edit, features="compact"):
    """Replace one column of a feature set with `edit(column)`, or remove it if `edit` is None."""

    def wrap_feature(feature):
        def compute_columns(block):
            columns = feature(block)
            if name in columns and edit:
                return columns | {name: edit(columns[name])}
            return {key: column for key, column in columns.items() if key != name}

        return compute_columns

    monkeypatch.setitem(FEATURE_SETS, features, list(map(wrap_feature, FEATURE_SETS[features])))


def edit_body_output(monkeypatch, body, edit):
    forward = body.forward

    def edited_forward(self, features):
        encoded = forward(self, features)
        return encoded._replace(hidden=edit(encoded.hidden))

    monkeypatch.setattr(body, "forward", edited_forward)


def edit_matcher(monkeypatch, function_name, edit):
    match = getattr(matcher, function_name)
    monkeypatch.setattr(
        matcher, function_name, lambda *args, **kwargs: edit(match(*args, **kwargs))
    )


@pytest.mark.parametrize("index", [0, 3, 99])
def test_added_feature_keeps_predictions(model_directory, monkeypatch, index):
    expected, features = predict_pressures(model_directory), list(FEATURE_SETS["compact"])
    features.insert(index, compute_added_columns)
    monkeypatch.setitem(FEATURE_SETS, "compact", features)
    np.testing.assert_array_equal(predict_pressures(model_directory), expected)


@pytest.mark.parametrize("label", RUN_LABELS)
def test_released_run_gives_its_submission_after_additions(released_home, label, monkeypatch):
    for name, features in FEATURE_SETS.items():
        monkeypatch.setitem(FEATURE_SETS, name, [compute_added_columns, *reversed(features)])
    monkeypatch.setattr("vpp.models.ARCHITECTURES", ("mlp", *ARCHITECTURES))
    directory = released_home.get_run_directory(label)
    predicted = vpp.predict(vpp.read(released_home.data / "test.csv"), directory / "model")
    assert_same_predictions(predicted, pd.read_csv(directory / "submission.csv"))


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("u_in_log", lambda column: column * 1.0001),
        ("u_in", lambda column: column.clip(max=99)),
        ("dt", lambda column: column.clip(max=0.1)),
        ("R_50_C_50", lambda column: 2 * column),
        ("u_in_stop", lambda column: column[:, 0]),
        ("elastic", lambda column: np.full_like(column, np.nan)),
        ("resistive", None),
    ],
)
def test_edited_or_removed_column_is_named(model_directory, monkeypatch, name, edit):
    edit_column(monkeypatch, name, edit)
    with pytest.raises(InputError, match=f"'compact' .* column '{name}'.*train it again"):
        Predictor.load(model_directory)


def test_edit_of_unused_feature_set_is_accepted(model_directory, monkeypatch):
    expected = predict_pressures(model_directory)
    edit_column(monkeypatch, "u_in", np.sqrt, features="winners")
    monkeypatch.delitem(FEATURE_SETS, "raw")
    np.testing.assert_array_equal(predict_pressures(model_directory), expected)


def test_failing_feature_raises_input_error(model_directory, monkeypatch):
    monkeypatch.setitem(
        FEATURE_SETS, "compact", [definitions.get_raw_columns, lambda block: block.volume]
    )
    with pytest.raises(InputError, match="feature set 'compact' raised AttributeError"):
        Predictor.load(model_directory)


def test_removed_feature_set_is_named(model_directory, monkeypatch):
    monkeypatch.delitem(FEATURE_SETS, "compact")
    with pytest.raises(InputError, match=r"network 'lstm'.*features: .*'compact'"):
        Predictor.load(model_directory)


def test_removed_architecture_is_named(model_directory, monkeypatch):
    monkeypatch.setitem(sys.modules, "vpp.models.lstm", None)
    with pytest.raises(InputError, match=r"architecture 'lstm'.*ModuleNotFoundError"):
        Predictor.load(model_directory)


def test_changed_weight_shape_is_named(model_directory, monkeypatch):
    monkeypatch.setattr(lstm.Body, "outputs", 32)
    with pytest.raises(InputError, match=r"body\.head\.0\.weight is \(64, \d+\) .* and \(32, "):
        Predictor.load(model_directory)


@pytest.mark.parametrize("edit", [torch.relu, lambda hidden: hidden * 1.01, torch.log])
def test_edited_network_is_named(model_directory, monkeypatch, edit):
    edit_body_output(monkeypatch, lstm.Body, edit)
    with pytest.raises(InputError, match=r"output of network 'lstm' \(architecture 'lstm'\)"):
        Predictor.load(model_directory)


def test_edited_gap_filler_is_rejected(model_directory, monkeypatch):
    monkeypatch.setattr(GapFiller, "forward", lambda self, curve, *_: curve)
    with pytest.raises(InputError, match="output of network 'lstm'"):
        Predictor.load(model_directory)


@pytest.mark.parametrize("architecture", ["conv_transformer", "autoencoder", "gru"])
def test_released_model_rejects_edit_of_own_architecture_only(
    released_home, monkeypatch, architecture
):
    body = import_module(f"vpp.models.{architecture}").Body
    edit_body_output(monkeypatch, body, lambda hidden: hidden * 1.01)
    Predictor.load(released_home.get_run_directory("lstm") / "model")
    with pytest.raises(InputError, match=f"architecture '{architecture}'"):
        Predictor.load(released_home.get_run_directory(architecture) / "model")


def test_different_float32_kernels_are_accepted(model_directory):
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        actual = predict_pressures(model_directory)
    np.testing.assert_allclose(actual, predict_pressures(model_directory), atol=1e-3)


@pytest.mark.parametrize(
    ("target", "replacement", "stage"),
    [
        (
            "vpp.inference.ensembling.compute_weighted_median",
            lambda values, _: values.max(axis=0),
            "overridden",
        ),
        ("vpp.inference.exhale.ExhaleCurve._evaluate", lambda _, last, elapsed: last, "overridden"),
        ("vpp.inference.postprocessing.snap_to_grid", lambda values: values.round(1), "snapped"),
    ],
)
def test_edited_postprocessing_is_named(model_directory, monkeypatch, target, replacement, stage):
    monkeypatch.setattr(target, replacement)
    with pytest.raises(InputError, match=f"post-processing .* stage '{stage}'"):
        Predictor.load(model_directory)


def test_load_accepts_matcher_with_lower_coverage(model_directory, monkeypatch):
    for name in ("match_blind", "match_guided"):
        edit_matcher(monkeypatch, name, lambda matches: Matches.create_empty(matches.length))
    assert not Predictor.load(model_directory).predict(simulate(4)).matched.any()


def test_load_accepts_matcher_with_higher_coverage(current_model, monkeypatch, tmp_path):
    predictor = Predictor.load(current_model)
    with monkeypatch.context() as older_matcher:
        older_matcher.setattr(matcher, "match_blind", matcher.match_like_winners)
        older_matcher.setattr(matcher, "match_guided", lambda breaths, matches, prior: matches)
        predictor.save(tmp_path)
    np.testing.assert_array_equal(predict_pressures(tmp_path), predict_pressures(current_model))


@pytest.mark.parametrize(
    ("function_name", "field", "reported"),
    [
        ("match_blind", "pressure", "pressure"),
        ("match_guided", "pressure", "pressure"),
        ("match_blind", "target", "target"),
        ("match_blind", "lower", "bounds"),
    ],
)
def test_load_rejects_matcher_with_different_pressures(
    model_directory, monkeypatch, function_name, field, reported
):
    def shift_field(matches):
        shift = 20 if field == "lower" else PRESSURE_STEP
        return replace(matches, **{field: getattr(matches, field) + shift})

    edit_matcher(monkeypatch, function_name, shift_field)
    with pytest.raises(InputError, match=f"matcher decodes different values of '{reported}'"):
        Predictor.load(model_directory)


def test_model_without_matching_saves_and_loads_without_matcher(
    released_home, monkeypatch, tmp_path
):
    for name in ("match_blind", "match_guided"):
        monkeypatch.setattr(matcher, name, None)
    directory = released_home.get_run_directory("gru") / "model"
    Predictor.load(directory).save(tmp_path)
    np.testing.assert_array_equal(predict_pressures(tmp_path), predict_pressures(directory))


def test_every_loader_rejects_edited_feature(released_home, monkeypatch, tmp_path):
    monkeypatch.setenv("VPP_HOME", str(released_home.home))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", released_home.tracking_uri)
    monkeypatch.setattr(sys, "path", list(sys.path))  # MLflow prepends the model's stored code
    edit_column(monkeypatch, "u_in_log", np.sqrt)
    uri = released_home.get_summary("lstm")["model"]
    directories = [released_home.get_run_directory(label) / "model" for label in ("gru", "lstm")]
    blend = CacheEntry(resolve_storage_path(tmp_path / "blend"))
    for load_model in (
        lambda: vpp.load(directories[1]),
        lambda: mlflow.pyfunc.load_model(uri),
        lambda: merge_models(list(map(resolve_storage_path, directories)), [1, 1], None, blend),
    ):
        with pytest.raises(InputError, match="column 'u_in_log'"):
            load_model()

    output = tmp_path / "pressure.csv"
    arguments = ["predict", released_home.data / "test.csv", "--model", uri, "--out", output]
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code == 2
    assert "column 'u_in_log'" in result.stderr
    assert not output.exists()
