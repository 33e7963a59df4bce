"""Probable matches improve a prediction, and are never reported as matched."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.networks import make_tiny_recipe
from vpp.data.precision import FLOAT32, round_breaths
from vpp.evaluation.metrics import compute_mae
from vpp.inference.refinement import RefinementLimits, refine_prediction
from vpp.matcher import match_blind, match_guided
from vpp.predictor import Predictor
from vpp.simulator import simulate
from vpp.train_api import train_predictor

BREATHS = round_breaths(simulate(120, seed=7), FLOAT32)


@pytest.fixture(scope="module")
def blind_matches():
    return match_blind(BREATHS)


@pytest.fixture(scope="module")
def predictor():
    return train_predictor(make_tiny_recipe(), simulate(64))


def refine_prior(prior, blind_matches):
    def override_prior(indices, matches):
        return np.where(matches.matched, matches.pressure, prior[BREATHS.get_row_indices(indices)])

    return refine_prediction(RefinementLimits(), BREATHS, blind_matches, prior, override_prior)


def test_probable_matches_are_mostly_correct_and_not_reported(blind_matches):
    prior = BREATHS.truth + np.random.default_rng(0).laplace(0, 0.2, len(BREATHS.truth))
    matches, pressure, is_probable = refine_prior(prior, blind_matches)

    assert is_probable.sum() > 100
    assert np.isclose(pressure, BREATHS.truth)[is_probable].mean() > 0.98
    assert not (is_probable & matches.matched).any()
    expected = match_guided(BREATHS, blind_matches, prior)
    np.testing.assert_array_equal(matches.pressure, expected.pressure)


def test_matches_far_from_prior_are_ignored(blind_matches):
    prior = BREATHS.truth + 50
    refinement = refine_prior(prior, blind_matches)
    assert not refinement.is_probable.any()
    np.testing.assert_array_equal(refinement.pressure, prior)


def test_refinement_lowers_mae_of_float32_breaths(predictor, blind_matches):
    unrefined = replace(
        predictor, manifest=predictor.manifest.model_copy(update={"refinement": None})
    )
    after, before = (
        compute_mae(BREATHS, model.predict(BREATHS, blind_matches).pressure)
        for model in (predictor, unrefined)
    )
    assert after < before


def test_saved_model_refines_each_breath_independently(predictor, blind_matches, tmp_path):
    predictor.save(tmp_path)
    batch_prediction = predictor.predict(BREATHS, blind_matches)
    index = np.flatnonzero(np.add.reduceat(batch_prediction.is_probable, BREATHS.bounds[:-1]))[-1:]
    single_prediction = Predictor.load(tmp_path).predict(BREATHS.take(index))
    np.testing.assert_array_equal(single_prediction.pressure, batch_prediction.take(index).pressure)
