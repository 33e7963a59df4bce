"""A registered model's signature and input example, through MLflow's loader and request handler."""

import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import mlflow.pyfunc
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException
from mlflow.pyfunc.scoring_server import invocations

import vpp
from tasks.storage import locate_store
from tasks.tracking.signature import build_signature, create_input_example
from tasks.tracking.tracker import create_client
from tests.support.local_runs import create_breaths, publish_run, write_data
from vpp.data.profile import RIG_PROFILE, InputProfile
from vpp.data.validation import validate_breaths
from vpp.features import choose_window
from vpp.simulator.timing import is_simulated
from vpp.tables import parse_frame


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A registered model as a pyfunc, with its directory, its input and the expected output."""
    directory = tmp_path_factory.mktemp("served")
    train_file = write_data(directory / "train.csv", seed=1, simulated=True)
    store = locate_store(str(directory / "store"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VPP_MODEL_NAME", "served")
        patch.setattr("vpp.report.render_report", lambda *_: "")
        patch.setattr(sys, "path", list(sys.path))  # MLflow adds the model's code to it
        summary = publish_run(store, train_file, match=True)
        version = create_client().get_model_version(*summary.model.split("/")[1:])
        model = mlflow.pyfunc.load_model(version.source)
    frame = vpp.read(train_file).head(160)
    expected = vpp.predict(frame, (store / "runs" / summary.run / "model").path)
    assert expected.attrs["matched_share"] > 0.5  # so that a lost digit changes the result
    return SimpleNamespace(model=model, uri=version.source, frame=frame, expected=expected)


def post_json(model, body):
    result = invocations(body, "application/json", model, model.metadata.get_input_schema())
    assert "NaN" not in result.response  # which is not JSON
    return pd.DataFrame(json.loads(result.response)["predictions"])


def post_frame(model, frame, **fields):
    body = {"dataframe_split": frame.to_dict("split", index=False), **fields}
    return post_json(model, json.dumps(body))


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.astype(float),
        lambda frame: frame.astype({"R": "int64", "C": "int8", "u_out": "int64"}),
        lambda frame: frame.astype({"u_out": bool}),
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.drop(columns=["id", "pressure"]),
        lambda frame: frame.assign(comment="text", pressure=None).iloc[:, ::-1],
    ],
    ids=["floats", "integers", "boolean", "nullable", "required_only", "unknown_column"],
)
def test_signature_accepts_column_types_and_keeps_every_digit(served, convert):
    frame = convert(served.frame)
    for predicted in (served.model.predict(frame), post_frame(served.model, frame)):
        pd.testing.assert_frame_equal(predicted, served.expected, check_exact=True)


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda frame: frame.drop(columns="u_in"), r"missing inputs \['u_in'\]"),
        (lambda frame: frame.assign(u_in="open"), "column u_in, row 1: expected a number"),
        (lambda frame: frame.assign(u_out=0.5), "column u_out, row 1: expected 0 or 1"),
        (lambda frame: frame.head(0), "has no rows"),
    ],
)
def test_invalid_request_gets_status_400_with_cause(served, convert, message):
    with pytest.raises(MlflowException, match=message) as failure:
        post_frame(served.model, convert(served.frame))
    assert failure.value.get_http_status_code() == 400


def test_details_param_adds_declared_output_columns(served):
    predicted = post_frame(served.model, served.frame, params={"details": True})
    assert list(predicted) == served.model.metadata.signature.outputs.input_names()
    matched = predicted[predicted.method.notna()]
    assert len(matched) and matched.lower.equals(matched.pressure)


def test_input_example_is_valid_simulated_breath(served):
    signature = served.model.metadata.signature
    assert signature.inputs.optional_input_names() == ["id", "pressure"]
    example = served.model.input_example
    assert is_simulated(parse_frame(example))
    assert not set(example.time_step) & set(create_breaths(1, simulated=True).time_step) - {0}
    predicted = post_json(served.model, mlflow.models.utils.load_serving_example(served.uri))
    assert (
        predicted.shape == (80, 2) and list(predicted) == signature.outputs.required_input_names()
    )


@pytest.mark.parametrize(("time_scale", "u_in_scale"), [(1, 1), (0.5, 1), (3, 0.5)])
def test_input_example_adapts_to_training_data_of_another_rig(time_scale, u_in_scale):
    breaths = create_breaths()
    breaths = replace(
        breaths,
        resistance=breaths.resistance + 1,
        time_step=time_scale * breaths.time_step,
        u_in=u_in_scale * breaths.u_in,
    )
    profile = InputProfile.fit(breaths, choose_window(breaths, 32))
    validate_breaths(profile, parse_frame(create_input_example(profile)), "The example")


def test_signature_and_input_example_have_extra_columns():
    profile = RIG_PROFILE.model_copy(update={"extra_columns": {"effort": [1.5, 2.5]}})
    assert "effort" in build_signature(profile).inputs.required_input_names()
    assert set(create_input_example(profile).effort) == {1.5}
