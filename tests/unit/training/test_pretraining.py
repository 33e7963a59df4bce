"""Pre-training on matches, which all folds of a network and seed share."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch

from tests.support.networks import (
    has_equal_weights,
    make_tiny_recipe,
    make_trainer,
    train_to_completion,
)
from vpp.features import build_examples
from vpp.matcher import match_blind
from vpp.recipes import load_recipe
from vpp.simulator import simulate
from vpp.training.planning import plan_trials
from vpp.training.step import TrainingStep
from vpp.training.trainer import Trainer


@pytest.fixture(scope="module")
def breaths():
    return simulate(64)


def test_folds_and_final_fit_share_one_pretraining_for_each_seed():
    recipe = make_tiny_recipe(folds=3, seeds=2, final_fit=True, epochs=4, pretrain_ratio=1.5)
    pretrainings = {trial.pretraining for trial in plan_trials(recipe, 100)}
    assert {(trial.name, trial.epochs) for trial in pretrainings} == {
        ("lstm-pretrain-seed0", 6),
        ("lstm-pretrain-seed1", 6),
    }


@pytest.mark.parametrize(("use_matcher", "matched_fraction"), [(False, 0.9), (True, 0.05)])
def test_folds_train_longer_without_matches_to_pretrain_on(use_matcher, matched_fraction):
    fine_tuning = plan_trials(load_recipe("quick"), 1000)[0]
    trial = plan_trials(load_recipe("quick", {"match": use_matcher}), 1000, 0, matched_fraction)[0]
    assert fine_tuning.pretraining and trial.pretraining is None
    assert trial.epochs > 2 * fine_tuning.epochs


def test_only_auto_epochs_limit_pretraining_on_large_data():
    automatic, explicit = (
        plan_trials(load_recipe("quick", {"epochs": epochs}), 75_450, 50_300)[0]
        for epochs in ("auto", 4)
    )
    assert (automatic.epochs, automatic.pretraining.epochs) == (4, 1)
    assert automatic.batch_size == 256
    assert (explicit.epochs, explicit.pretraining.epochs) == (4, 12)


@pytest.mark.parametrize("train_count", [100, 450, 1050, 10_000, 75_450])
def test_more_test_breaths_never_shorten_training(train_count):
    test_counts = [round(ratio * train_count) for ratio in (0, 0.3, 1, 3, 20)]
    trials = [plan_trials(load_recipe("quick"), train_count, count)[0] for count in test_counts]
    assert len({trial.epochs for trial in trials}) == 1
    sample_counts = [
        trial.pretraining.epochs * (train_count + min(count, 3 * train_count))
        for trial, count in zip(trials, test_counts, strict=True)
    ]
    # Above auto's limit of 3 × 30,000, the counts differ only by the rounding up to an epoch.
    assert min(sample_counts) >= min(sample_counts[0], 90_000)


@pytest.mark.parametrize(("test_count", "reads_training_breaths"), [(20, True), (56, False)])
def test_pretraining_omits_training_breaths_if_test_breaths_suffice(
    breaths, test_count, reads_training_breaths
):
    trial = plan_trials(make_tiny_recipe(pretrain_ratio=1), 8)[0].pretraining
    train, test = (
        build_examples(subset, match_blind(subset), "compact", 32)
        for subset in (breaths.take(slice(8)), breaths.take(slice(8, 8 + test_count)))
    )
    data = Trainer(trial, train, test).data
    assert (data.train_indices < 8).any() == reads_training_breaths
    assert len(data.sample_epoch_indices()) <= 4 * 8


def test_split_batch_gradient_equals_unsplit_gradient(breaths):
    trainer = make_trainer(make_tiny_recipe(hide=0, gap_lstm_width=4), breaths)
    batch = trainer.data.breaths.take(torch.arange(8).repeat(2))  # the halves have equal weight
    steps = [TrainingStep(deepcopy(trainer.model), False, False, split) for split in (False, True)]
    torch.testing.assert_close(*(step(batch) for step in steps))
    torch.testing.assert_close(*(step.optimizer.gradient for step in steps))


def test_pretraining_reads_no_pressure(breaths):
    trial = plan_trials(make_tiny_recipe(pretrain_ratio=1), len(breaths))[0].pretraining
    matches = match_blind(breaths)
    labelled, unlabelled = (
        train_to_completion(Trainer(trial, build_examples(source, matches, "compact", 32)))
        for source in (breaths, breaths.without_pressure())
    )
    assert has_equal_weights(labelled, unlabelled)


@pytest.mark.parametrize("unit_factor", [1, 0.098], ids=["cmH2O", "kPa"])
def test_pretraining_lowers_validation_mae(breaths, unit_factor):
    train = replace(breaths, pressure=unit_factor * breaths.truth)
    baseline_mae, pretrained_mae = (
        train_to_completion(make_trainer(make_tiny_recipe(pretrain_ratio=ratio), train))
        .history[-1]
        .validation_mae
        for ratio in (0, 8)
    )
    assert pretrained_mae < 0.8 * baseline_mae
