"""Each check passes a valid run and identifies an injected fault."""

import re
from dataclasses import replace

import numpy as np
import pytest

from tests.support.finished_run import make_run_record, make_trial_record, predict_with_noise
from vpp.doctor.baseline import check_baseline
from vpp.doctor.runs import check_divergence, check_overfitting, check_run
from vpp.simulator import simulate

BREATHS = simulate(10)
CONVERGED_TRIAL = make_trial_record([3, 1, 0.5, 0.55], [3, 1.1, 0.6, 0.62])


def run_checks(prediction, **record_fields):
    record = make_run_record(BREATHS, prediction, **record_fields)
    return {finding.check: finding for finding in check_run(record, BREATHS, prediction)}


def test_valid_run_passes_all_checks():
    assert [f.verdict for f in run_checks(predict_with_noise(BREATHS)).values()] == ["ok"] * 4


@pytest.mark.parametrize("final_mae", [9, np.nan])
def test_check_divergence_fails_when_training_mae_rises(final_mae):
    finding = check_divergence(
        [
            CONVERGED_TRIAL,
            make_trial_record([3, 1, final_mae], [3, 1, final_mae], "lstm-fold1-seed0"),
        ]
    )
    assert finding.verdict == "fail"
    assert "lstm-fold1-seed0 rose from 1 to" in finding.detail


@pytest.mark.parametrize("curves", [([3, 1, 0.1], [3, 1.2, 1.1]), ([3, 1, 0.8], [3, 1, 1.4])])
def test_check_overfitting_warns_when_validation_mae_exceeds_training_mae(curves):
    final_fit = make_trial_record([3, 1], [np.nan, np.nan], "big-all-seed0")
    finding = check_overfitting(
        [CONVERGED_TRIAL, final_fit, make_trial_record(*curves, "big-fold0-seed0")]
    )
    assert finding.verdict == "warn"
    assert finding.detail.startswith("big ends at")


def test_run_alignment_fails_for_shifted_predictions():
    prediction = predict_with_noise(BREATHS)
    shifted = replace(prediction, pressure=np.roll(prediction.pressure, -1))
    finding = run_checks(shifted)["run alignment"]
    assert finding.verdict == "fail"
    assert "1 step later" in finding.detail


def test_baseline_compares_every_unmatched_step():
    prediction = predict_with_noise(BREATHS, noise=15)
    is_accurate = BREATHS.repeat_per_step(np.arange(len(BREATHS)) % 5 == 0)
    pressure = np.where(is_accurate, BREATHS.pressure, prediction.pressure)
    finding = run_checks(replace(prediction, pressure=pressure))["tree baseline"]
    is_unmatched = BREATHS.scored & ~prediction.matched
    assert finding.verdict == "warn"
    assert f"all {is_unmatched.sum():,} unmatched steps" in finding.detail
    assert f"{np.abs(pressure - BREATHS.pressure)[is_unmatched].mean():.3f}" in finding.detail
    assert re.search(r"95% interval \+\d\S* to \+\d", finding.detail)
    assert "undertrained" in finding.advice


def test_baseline_advice_reports_overfitting():
    trials = [make_trial_record([3, 1, 0.1], [3, 1.2, 1.1])]
    advice = run_checks(predict_with_noise(BREATHS, noise=15), trials=trials)[
        "tree baseline"
    ].advice
    assert advice == "The networks are worse than trees. Fix the overfitting first."


def test_baseline_is_skipped_when_every_step_is_matched():
    prediction = predict_with_noise(BREATHS)
    prediction = replace(prediction, method=np.ones_like(prediction.method))
    assert check_baseline(BREATHS, prediction, advice="").verdict == "skip"
