from dataclasses import replace

import numpy as np
import pytest

from tests.support.transformations import cast_inputs
from vpp.inference.coverage import MatchProfile, assess_coverage
from vpp.matcher import match_blind
from vpp.simulator import simulate


@pytest.fixture(scope="module")
def match_profile():
    return MatchProfile.fit(simulate(100))


@pytest.fixture(scope="module")
def breaths():
    return simulate(40, seed=1).without_pressure()


def assess_blind_matches(match_profile, breaths):
    return assess_coverage(match_profile, breaths, match_blind(breaths).matched, "new.csv")


def test_full_precision_gives_own_fraction_and_no_warning(match_profile, breaths):
    expected = match_blind(breaths).matched[breaths.scored].mean()
    assert assess_blind_matches(match_profile, breaths) == ("new.csv", pytest.approx(expected), [])
    for index in range(len(breaths)):
        assert assess_blind_matches(match_profile, breaths.take([index])).warnings == []


@pytest.mark.parametrize(
    ("transform", "cause"),
    [
        (lambda b: cast_inputs(b, np.float32), "float32"),
        (lambda b: cast_inputs(b, np.float16), "float16"),
        (lambda b: replace(b, u_in=b.u_in.round(4)), "4 decimals"),
        (lambda b: replace(b, time_step=b.time_step.round(3)), "time_step"),
        (lambda b: replace(b, u_in=b.u_in * 0.987654321), "u_in or time_step was changed"),
    ],
)
def test_warning_names_cause_of_lost_matches(match_profile, breaths, transform, cause):
    [warning] = assess_blind_matches(match_profile, transform(breaths)).warnings
    assert "validation MAE does not apply" in warning
    assert cause in warning.partition("The matcher needs")[0]


def test_no_warning_when_training_data_has_same_precision(breaths):
    rounded = cast_inputs(breaths, np.float32)
    assert assess_blind_matches(MatchProfile.fit(rounded), rounded).warnings == []


def test_no_warning_for_model_without_matching(breaths):
    assert assess_blind_matches(None, cast_inputs(breaths, np.float16)).warnings == []
