import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.support.networks import (
    make_tiny_recipe,
    make_trainer,
    resize_inhale,
    train_to_completion,
    truncate_breaths,
)
from vpp import matcher
from vpp.data.breaths import Breaths
from vpp.errors import InputError
from vpp.evaluation.metrics import evaluate_prediction
from vpp.features import build_examples
from vpp.inference.prediction import Prediction
from vpp.models import ARCHITECTURES
from vpp.models.threads import use_one_thread
from vpp.predictor import Predictor
from vpp.rig import snap_to_grid
from vpp.simulator import simulate
from vpp.training.planning import plan_trials
from vpp.training.trainer import Trainer


def train_ensemble(recipe, train):
    trials = range(len(plan_trials(recipe, len(train))))
    members = [
        train_to_completion(make_trainer(recipe, train, index=index)).export_member()
        for index in trials
    ]
    return Predictor.assemble(recipe, members, train)


@pytest.fixture(scope="module")
def train():
    return simulate(80)


@pytest.fixture(scope="module")
def test_breaths():
    return simulate(21, seed=1)


@pytest.fixture(scope="module")
def predictor(train):
    return train_ensemble(make_tiny_recipe(), train)


def test_predict_gives_exact_matches_and_snaps_other_steps(predictor, test_breaths):
    prediction = predictor.predict(test_breaths.without_pressure())
    assert prediction.matched[test_breaths.scored].mean() > 0.6
    np.testing.assert_allclose(
        *(p[prediction.matched] for p in (prediction.pressure, test_breaths.truth))
    )
    np.testing.assert_array_equal(prediction.pressure, snap_to_grid(prediction.pressure))
    assert np.abs(prediction.pressure - test_breaths.truth)[test_breaths.u_out].mean() < 2


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_prediction_is_bitwise_independent_of_batch(train, test_breaths, architecture):
    predictor = train_ensemble(make_tiny_recipe(architecture=architecture, epochs=1), train)
    truncated = truncate_breaths(test_breaths, np.resize([80, 80, 30, 5, 1], len(test_breaths)))
    batch_prediction = predictor.predict(truncated)
    for indices in ([0], [4], [12], [20], np.random.default_rng(0).permutation(21)[:13]):
        subset_prediction = predictor.predict(truncated.take(indices))
        np.testing.assert_array_equal(
            subset_prediction.overridden, batch_prediction.take(indices).overridden
        )
        np.testing.assert_array_equal(
            subset_prediction.pressure, batch_prediction.take(indices).pressure
        )


def test_prediction_is_independent_of_thread_count_and_restores_it(
    predictor, test_breaths, monkeypatch
):
    with use_one_thread():
        expected = predictor.predict(test_breaths)
        monkeypatch.setattr("vpp.predictor.CHUNK_BREATH_COUNT", 4)
        torch.set_num_threads(3)
        np.testing.assert_array_equal(
            predictor.predict(test_breaths).overridden, expected.overridden
        )
        assert torch.get_num_threads() == 3


def test_predictor_and_prediction_round_trip_through_files(predictor, test_breaths, tmp_path):
    predictor.save(tmp_path)
    Predictor.load(tmp_path).predict(test_breaths).save(tmp_path / "prediction")
    loaded = Prediction.load(tmp_path / "prediction")
    np.testing.assert_array_equal(loaded.overridden, predictor.predict(test_breaths).overridden)

    manifest = tmp_path / "predictor.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade vpp"):
        Predictor.load(tmp_path)


def test_out_of_fold_uses_only_held_out_members(predictor, train):
    out_of_fold = predictor.predict_out_of_fold(train)
    for member in predictor.members:
        held_out = np.isin(train.breath_id, member.held_out)
        single_member = Predictor.assemble(make_tiny_recipe(), [member], train)
        expected = single_member.predict(train.take(held_out)).pressure
        np.testing.assert_array_equal(out_of_fold.take(held_out).pressure, expected)
        subset = predictor.predict_out_of_fold(train.take(held_out))
        np.testing.assert_array_equal(subset.pressure, expected)
        with pytest.raises(InputError, match="No network held out"):
            single_member.predict_out_of_fold(train)
    stages = evaluate_prediction(train, out_of_fold).by_stage
    assert stages["match"] < 0.5 * stages["networks"]


def test_gap_filling_lowers_mae_on_unmatched_steps():
    train = simulate(300)
    trainer = train_to_completion(make_trainer(make_tiny_recipe(epochs=8), train))
    batch = trainer.data.breaths.take(trainer.data.held_out_indices)
    output, gaps = trainer.model(batch), batch.scored & batch.matched_pressure.isnan()
    filled, curve = ((p - batch.pressure)[gaps].abs().mean() for p in output[:2])
    assert filled < 0.9 * curve


def test_match_false_never_calls_matcher(train, test_breaths, monkeypatch):
    recipe = make_tiny_recipe(match=False)
    with_matches = train_ensemble(recipe, train).predict(
        test_breaths, matcher.match_blind(test_breaths)
    )

    monkeypatch.setattr(matcher, "match_blind", None)
    monkeypatch.setattr(matcher, "match_guided", None)
    examples = build_examples(train, None, recipe.networks[0].features, 32)
    members = [
        train_to_completion(Trainer(trial, examples)).export_member()
        for trial in plan_trials(recipe, 80)
    ]
    prediction = Predictor.assemble(recipe, members, train).predict(test_breaths)
    np.testing.assert_array_equal(prediction.pressure, with_matches.pressure)
    assert not prediction.matched.any()


def test_off_grid_training_disables_snapping_and_matching(train, test_breaths):
    predictor = train_ensemble(make_tiny_recipe(), replace(train, pressure=train.truth * 98.0665))
    prediction = predictor.predict(test_breaths)
    assert not prediction.matched.any()
    assert prediction.pressure[test_breaths.scored].mean() > 1000
    np.testing.assert_array_equal(prediction.pressure, prediction.overridden)


def test_predict_rejects_unseen_lung(predictor, test_breaths):
    with pytest.raises(InputError, match="column C holds 30"):
        predictor.predict(replace(test_breaths, compliance=np.full(len(test_breaths), 30.0)))


def test_predict_does_not_pad_to_longest_breath(predictor):
    long_breath = replace(
        resize_inhale(simulate(1), step_count=10_000), u_out=np.arange(10_000) >= 32
    )
    breaths = Breaths.concatenate([simulate(300), long_breath])
    matches = matcher.match_blind(breaths)
    tracemalloc.start()
    prediction = predictor.predict(breaths, matches)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < len(breaths) * 10_000 * 8  # less than one column padded to the longest
    assert np.isfinite(prediction.pressure).all()
