"""Copies of a breath are detected at any saved precision, and distinct breaths are not."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.support.networks import make_tiny_recipe, truncate_breaths
from vpp.data.breaths import Breaths
from vpp.doctor.data import check_shared_breaths
from vpp.features import build_examples
from vpp.simulator import simulate
from vpp.tables import read_breaths
from vpp.training.data import TrialData
from vpp.training.folds import assign_folds
from vpp.training.planning import plan_trials

BREATH_COUNT = 90
ORIGINALS = simulate(BREATH_COUNT)


def convert_inputs(breaths, convert):
    return replace(breaths, time_step=convert(breaths.time_step), u_in=convert(breaths.u_in))


def round_inputs(breaths, decimals):
    return convert_inputs(breaths, lambda values: values.round(decimals))


def truncate_to(breaths, step_count):
    return truncate_breaths(breaths, np.full(len(breaths), step_count))


COPIES = {
    "4 decimals": round_inputs(ORIGINALS, 4),
    "3 decimals": round_inputs(ORIGINALS, 3),
    "float32": convert_inputs(ORIGINALS, lambda values: values.astype(np.float32).astype(float)),
    "6 digits": convert_inputs(ORIGINALS, lambda values: np.char.mod("%g", values).astype(float)),
    "30 steps": truncate_to(ORIGINALS, 30),
    "12 steps, 3 decimals": truncate_to(round_inputs(ORIGINALS, 3), 12),
}


@pytest.fixture(params=COPIES)
def copies(request):
    return replace(COPIES[request.param], breath_id=ORIGINALS.breath_id[::-1] + 1000)


def compute_folds(breaths, fold_count=7):
    return assign_folds(build_examples(breaths, None, "raw", 8), fold_count)


def compute_round_robin_folds(breaths, fold_count=7):
    order = np.lexsort((breaths.breath_id, breaths.resistance, breaths.compliance))
    return order.argsort() % fold_count


def test_copies_get_fold_of_original(copies):
    folds = compute_folds(Breaths.concatenate([ORIGINALS, copies]))
    np.testing.assert_array_equal(folds[BREATH_COUNT:], folds[:BREATH_COUNT])


def test_copies_of_training_breaths_are_not_pseudo_labelled(copies):
    train = build_examples(ORIGINALS, None, "raw", 8)
    test = build_examples(Breaths.concatenate([copies, simulate(3, seed=1)]), None, "raw", 8)
    test.decoded[..., 0] = test.pressure
    data = TrialData(plan_trials(make_tiny_recipe(), BREATH_COUNT)[0], train, test, "cpu")
    assert data.pseudo_labelled_indices.tolist() == [2 * BREATH_COUNT + index for index in range(3)]


def test_doctor_reports_copies_as_shared_breaths(copies):
    varying_count = (np.ptp(copies.pad_to_window(copies.u_in, 12), axis=1) > 0).sum()
    finding = check_shared_breaths(ORIGINALS, copies)
    assert finding.verdict == "warn"
    assert int(finding.detail.split()[0]) >= varying_count > 80


def test_timing_jitter_makes_breaths_distinct():
    breaths = ORIGINALS.take(np.zeros(20, int))
    jitter = breaths.repeat_per_step(np.arange(20) * 1e-4) * (breaths.step == 20)
    breaths = replace(breaths, breath_id=np.arange(20), time_step=breaths.time_step + jitter)
    np.testing.assert_array_equal(compute_folds(breaths), np.arange(20) % 7)


def test_folds_without_copies_are_round_robin_by_lung_and_breath_id():
    breaths = simulate(2000)
    np.testing.assert_array_equal(compute_folds(breaths), compute_round_robin_folds(breaths))


@pytest.mark.skipif("VPP_REAL_DATA" not in os.environ, reason="VPP_REAL_DATA is not set")
@pytest.mark.parametrize("decimals", [3, 15])
def test_real_breaths_are_distinct(decimals):
    breaths = round_inputs(read_breaths(Path(os.environ["VPP_REAL_DATA"], "test.csv")), decimals)
    np.testing.assert_array_equal(compute_folds(breaths), compute_round_robin_folds(breaths))
