"""One blending rule, out of fold and at test time: median within a network, then weighted mean."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.networks import make_tiny_recipe
from vpp import matcher
from vpp.errors import InputError
from vpp.features import build_examples
from vpp.inference.ensembling import MemberGroup, blend_outputs
from vpp.predictor import Predictor
from vpp.simulator import simulate
from vpp.training.planning import plan_trials
from vpp.training.trainer import Trainer

TRAIN, TEST = simulate(40), simulate(10, seed=1)


def build_predictor(recipe, window=32):
    """Untrained networks differ by their initial weights, which is all that these tests need."""
    matches = matcher.match_blind(TRAIN) if recipe.match else None
    examples = build_examples(TRAIN, matches, "raw", window)
    members = [
        Trainer(trial, examples).export_member() for trial in plan_trials(recipe, len(TRAIN))
    ]
    return Predictor.assemble(recipe, members, TRAIN)


def build_recipe(**overrides):
    return make_tiny_recipe("gru", **{"features": "raw", "match": False, "width": 4} | overrides)


def predict_inhales(predictor):
    """Return the scored pressures before snapping: out of fold, followed by test."""
    out_of_fold = predictor.predict_out_of_fold(TRAIN).overridden[TRAIN.scored]
    return np.concatenate([out_of_fold, predictor.predict(TEST).overridden[TEST.scored]])


def assert_weighted_mean(actual, parts, weights):
    np.testing.assert_allclose(actual, np.average(parts, axis=0, weights=weights), atol=1e-9)


@pytest.mark.parametrize("weights", [[1, 1], [2, 1], [1000, 1]])
@pytest.mark.parametrize("overrides", [{"folds": 3}, {"final_fit": True}, {"seeds": 2}])
def test_blend_is_weighted_mean_of_runs_out_of_fold_and_on_test(overrides, weights):
    runs = [build_predictor(build_recipe()), build_predictor(build_recipe(width=6, **overrides))]
    blend = Predictor.merge(runs, weights)
    assert_weighted_mean(predict_inhales(blend), list(map(predict_inhales, runs)), weights)


def test_run_is_median_over_folds_seeds_and_final_fit():
    recipe = build_recipe(seeds=2, final_fit=True)
    run = build_predictor(recipe)
    singles = [Predictor.assemble(recipe, [m], TRAIN).predict(TEST).overridden for m in run.members]
    expected = np.median(singles, axis=0)[TEST.scored]
    np.testing.assert_array_equal(run.predict(TEST).overridden[TEST.scored], expected)


def test_recipe_is_weighted_mean_of_its_networks():
    recipe = build_recipe()
    networks = [
        recipe.networks[0].model_copy(update={"name": f"width{width}", "width": width, "weight": w})
        for width, w in [(4, 3), (6, 1)]
    ]
    parts = [build_predictor(recipe.model_copy(update={"networks": [n]})) for n in networks]
    both = build_predictor(recipe.model_copy(update={"networks": networks}))
    assert_weighted_mean(predict_inhales(both), list(map(predict_inhales, parts)), [3, 1])


def test_saved_blend_of_blends_multiplies_weights(tmp_path):
    runs = [build_predictor(build_recipe(first_seed=seed)) for seed in range(3)]
    Predictor.merge([Predictor.merge(runs[:2], [30, 10]), runs[2]], [2, 1]).save(tmp_path)
    actual = predict_inhales(Predictor.load(tmp_path))
    assert_weighted_mean(actual, list(map(predict_inhales, runs)), [3, 1, 2])


def test_run_counts_only_within_its_window():
    narrow, wide = (build_predictor(build_recipe(first_seed=size), size) for size in (16, 40))
    actual = Predictor.merge([narrow, wide], [3, 1]).predict_validated(TEST).overridden
    parts = np.array([run.predict_validated(TEST).overridden for run in (narrow, wide)])
    assert_weighted_mean(actual[TEST.step < 16], parts[:, TEST.step < 16], [3, 1])
    past_window = TEST.scored & (TEST.step >= 16)
    np.testing.assert_array_equal(actual[past_window], parts[1, past_window])


def test_blend_with_and_without_matcher_keeps_matches_and_averages_other_steps():
    runs = [build_predictor(build_recipe(match=m, first_seed=int(m))) for m in (False, True)]
    actual, matches = Predictor.merge(runs, [2, 1]).predict(TEST), matcher.match_blind(TEST)
    np.testing.assert_allclose(actual.pressure[matches.matched], TEST.truth[matches.matched])
    unbounded = TEST.scored & ~matches.matched & np.isinf(matches.lower) & np.isinf(matches.upper)
    assert unbounded.any()
    parts = [run.predict(TEST).overridden[unbounded] for run in runs]
    assert_weighted_mean(actual.overridden[unbounded], parts, [2, 1])


def test_new_blend_splits_version_1_models_by_run_and_network(released_home):
    labels = ["final_fit", "blend"]  # two networks of one run, and two runs; both weighted 2:1
    models = [Predictor.load(released_home.get_run_directory(label) / "model") for label in labels]
    groups = Predictor.merge(models, [3, 1]).manifest.groups
    assert [group.weight for group in groups] == pytest.approx([1 / 2, 1 / 4, 1 / 6, 1 / 12])
    assert [group.member_weights for group in groups] == [[1] * n for n in (3, 3, 2, 3)]


def test_version_1_blend_of_runs_with_equal_network_names_is_split(released_home):
    run = Predictor.load(released_home.get_run_directory("lstm") / "model")
    single_group = MemberGroup(network=None, weight=1, member_weights=[0.5] * 4)
    manifest = run.manifest.model_copy(update={"groups": [single_group]})
    blend = replace(run, manifest=manifest, members=[*run.members, *run.members])
    assert len(Predictor.merge([blend, run]).manifest.groups) == 3


@pytest.mark.parametrize("weights", [[1], [1, 0], [1, -1], [1, np.nan], [1, np.inf], [1, 1, 1]])
def test_invalid_weights_are_rejected(weights):
    run = build_predictor(build_recipe())
    with pytest.raises(InputError, match=r"weights must hold 2 finite values .* got \[1"):
        Predictor.merge([run, run], weights)


def test_extreme_weights_neither_overflow_nor_leave_steps_uncovered():
    weights, windows = [1e308, 1e308, 1e-300], [1, 1, 2]
    groups = [MemberGroup(network="net", weight=w, member_weights=[1]) for w in weights]
    outputs = [np.full((1, window), 2.0 * index) for index, window in enumerate(windows)]
    assert blend_outputs(groups, outputs, np.ones((3, 1), bool)).tolist() == [[1, 4]]
