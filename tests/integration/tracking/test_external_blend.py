"""Blends with external predictions or fitted weights: the stages run in process, with no Ray."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vpp
from tasks import stages
from tasks.run_context import RunContext
from tasks.runs.blend_predictions import validate_blend
from tasks.runs.blending import plan_blend
from tasks.runs.inputs import InputSources
from tasks.runs.repository import MODEL, REPORT, load_run
from tasks.stages.publish import save_and_register
from tasks.storage import locate_store
from tests.support.commands import invoke_vpp
from tests.support.local_runs import publish_run, write_data
from vpp.doctor.runs import check_run
from vpp.errors import InputError
from vpp.evaluation.metrics import compute_mae
from vpp.rig import snap_to_grid

FILES = ("oof.csv", "submission.csv")


@pytest.fixture(scope="module", autouse=True)
def frames(tmp_path_factory):
    """The training and test breaths, with their pressures, in a new working directory."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(tmp_path_factory.mktemp("blend"))
        monkeypatch.setenv("VPP_MODEL_NAME", "external-blend")
        names = ("train.csv", "test.csv")
        yield [vpp.read(write_data(name, seed, simulated=True)) for seed, name in enumerate(names)]


@pytest.fixture(scope="module")
def store(frames):
    return locate_store("my store")


@pytest.fixture(scope="module")
def run(store):
    return publish_run(store, InputSources("train.csv", "test.csv"), match=True)


@pytest.fixture(scope="module")
def unmatched_run(store):
    return publish_run(store, InputSources("train.csv", "test.csv"))


def write_predictions(frames, scales=(1, 1), names=FILES, seed=0):
    """Write the truth plus noise of `scales`, in random row order."""
    rng = np.random.default_rng(seed)
    for frame, scale, name in zip(frames, scales, names, strict=True):
        table = frame[["id"]].assign(pressure=rng.normal(frame.pressure, scale))
        table.sample(frac=1, random_state=seed).to_csv(name, index=False)


def publish_blend(store, *names, **options):
    with ExitStack() as exit_stack:
        context = RunContext("blend", store, "cpu", exit_stack)
        blend = stages.weight_blend.fn(context, plan_blend(store, names, **options))
        blend, predictions = stages.predict_without_model.fn(context, blend)
        ensemble = stages.Ensemble(None, blend.recipe, blend.trials, blend.record, blend.warnings)
        return save_and_register(context, blend.inputs, ensemble, predictions)


def test_fitted_blend_has_submission_and_report_but_no_model(store, run, frames):
    write_predictions(frames)
    summary = publish_blend(store, run.run, external=[FILES], fit_weights=True)

    assert [part.name for part in summary.weights] == [run.run, "oof.csv"]
    assert 0.7 < summary.weights[1].weight < 1
    assert summary.cv_mae < run.cv_mae / 2 and not summary.warnings
    scores = invoke_vpp("score", summary.out_of_fold, "train.csv", "--json").json
    assert scores["mae"] == pytest.approx(summary.cv_mae)
    assert invoke_vpp("score", summary.submission, "test.csv", "--json").json["mae"] < 0.2

    assert summary.model is None and not summary.champion
    assert not (Path(summary.report).parent / MODEL).exists()
    rows, report = summary.format_rows(), Path(summary.report).read_text()
    for text in (" ".join(rows.values()), report):
        assert "no servable model" in text and "cross-fitted" in text
        assert f"{summary.weights[1].weight:.3f}" in text


def test_blend_without_matcher_is_snapped_weighted_mean(store, unmatched_run, frames):
    run = unmatched_run
    write_predictions(frames)
    summary = publish_blend(store, run.run, weights=[1, 3], external=[FILES])
    assert summary.matched_share == summary.test_matched_share == 0
    for role, read, file in zip(
        ("out_of_fold", "submission"), (pd.read_parquet, pd.read_csv), FILES, strict=True
    ):
        external = pd.read_csv(file).sort_values("id").pressure.to_numpy()
        expected = snap_to_grid((read(getattr(run, role)).pressure + 3 * external) / 4)
        np.testing.assert_allclose(read(getattr(summary, role)).pressure, expected, atol=1e-9)


def test_fitted_blend_reports_cross_fitted_mae(store, run, frames):
    pairs = [(f"oof{seed}.csv", f"test{seed}.csv") for seed in range(12)]
    for seed, pair in enumerate(pairs):
        write_predictions(frames, (3, 3), pair, seed)
    fitted = validate_blend(store, plan_blend(store, [run.run], external=pairs, fit_weights=True))
    weights = np.maximum(fitted.weights, 1e-12).tolist()
    in_sample = validate_blend(store, plan_blend(store, [run.run], weights, external=pairs))
    fitted_mae, in_sample_mae = (
        compute_mae(fitted.runs[0].breaths, blend.out_of_fold.load_all().overridden)
        for blend in (fitted, in_sample)
    )
    assert fitted_mae > 1.005 * in_sample_mae


def test_model_omits_runs_of_zero_weight_but_keeps_matcher(store, run, unmatched_run):
    blend = plan_blend(store, [unmatched_run.run, run.run], fit_weights=True)
    for weights, expected in [([0, 1], [run.run]), ([1, 0], [unmatched_run.run, run.run])]:
        blend.weights[:] = weights
        runs, model_weights = blend.select_model_runs()
        assert [source.name for source in runs] == expected
        assert min(model_weights) > 0 and model_weights[0] == 1


@pytest.mark.parametrize(
    ("scales", "message"),
    [((0.03, 0.03), "suggests data leakage"), ((0.3, 1), "Either the out-of-fold file has")],
)
def test_blend_warns_of_implausible_out_of_fold_file(store, run, frames, scales, message):
    write_predictions(frames, scales)
    summary = publish_blend(store, run.run, external=[FILES])
    [warning] = summary.warnings
    assert message in warning and not summary.cv_mae_applies_to_test


def test_blend_rejects_bad_external_input(store, run, frames):
    write_predictions(frames)
    table = pd.read_csv("oof.csv").sort_values("id", ignore_index=True)
    table[1:].to_csv("short.csv")
    table.assign(id=table.id + 1).to_csv("shifted.csv")
    table.assign(pressure=table.pressure.mask(table.id == 3)).to_csv("empty_cell.csv")
    frames[0].assign(preds=table.pressure).to_csv("both.csv")
    frames[0][["id", "pressure"]].round(2).to_csv("truth.csv")
    for arguments, message in [
        ("short.csv submission.csv", "every id in train.csv, but id 1 is missing"),
        ("oof.csv shifted.csv", "expected an id from test.csv"),
        ("empty_cell.csv submission.csv", "empty_cell.csv, column pressure, row 3"),
        ("oof.csv missing.csv", "missing.csv: no such file"),
        ("both.csv submission.csv", "--external-column NAME"),
        ("both.csv submission.csv --external-column pressure", "data leakage"),
        ("truth.csv submission.csv", "data leakage"),
        ("oof.csv submission.csv --external-column typo", "'typo', which selects none"),
        ("oof.csv submission.csv --weight 1", "2 finite values"),
        ("oof.csv submission.csv --weight 1 --weight 2 --fit-weights", "must be empty"),
    ]:
        command = ["blend", run.run, "--store", store, "--external", *arguments.split()]
        assert message in invoke_vpp(*command, exit_code=2).stderr

    pair = ("both.csv", "submission.csv")
    [external] = plan_blend(store, [run.run], external=[pair], external_columns=["preds"]).externals
    np.testing.assert_allclose(external.out_of_fold.pressure, table.pressure)


def test_external_blend_requires_test_breaths(store, frames):
    write_predictions(frames)
    run = publish_run(store, "train.csv")
    with pytest.raises(InputError, match="Pass --test FILE"):
        plan_blend(store, [run.run], external=[FILES])
    assert plan_blend(store, [run.run], test="test.csv", external=[FILES]).externals


def test_commands_handle_run_without_model(store, run, frames):
    write_predictions(frames)
    name = publish_blend(store, run.run, external=[FILES], fit_weights=True).run
    directory, variables = load_run(name, store).directory, {"VPP_STORE": str(store)}
    write_data("other.csv", seed=2, simulated=True)
    (directory / REPORT).delete()
    for arguments in [
        ["register", name],
        ["promote", name],
        ["predict", "test.csv", "--out", "out.csv", "--model", name],
        ["predict", "test.csv", "--out", "out.csv", "--model", directory / MODEL],
        ["blend", name, run.run, "--test", "other.csv"],
    ]:
        result = invoke_vpp(*arguments, exit_code=2, variables=variables)
        assert "no servable model" in result.stderr
    assert (directory / REPORT).exists()

    invoke_vpp("prune", "--days", 0, variables=variables)
    assert name in invoke_vpp("store", variables=variables).stdout
    comparison = invoke_vpp("compare", run.run, name, "--json", variables=variables).json
    assert comparison["mae_difference"] < 0
    finished = load_run(name, store)
    findings = check_run(finished.record, finished.breaths, finished.prediction)
    assert {finding.verdict for finding in findings} <= {"ok", "skip"}
    nested = publish_blend(store, name, run.run)
    assert nested.model is None and nested.cross_fitted and nested.cv_mae < run.cv_mae
