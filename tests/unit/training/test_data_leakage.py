"""Data leakage: held-out and test pressures must not affect the trained model."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.support.networks import (
    has_equal_weights,
    make_tiny_recipe,
    make_trainer,
    train_to_completion,
    truncate_breaths,
)
from vpp.data.breaths import Breaths
from vpp.errors import InputError
from vpp.features import build_examples
from vpp.recipes import list_built_in_recipes
from vpp.simulator import simulate
from vpp.training.folds import assign_folds


@pytest.fixture(scope="module")
def train():
    return simulate(48)


@pytest.fixture(scope="module")
def test():
    return simulate(24, seed=1)


def compute_folds(breaths, fold_count=3):
    return assign_folds(build_examples(breaths, None, "raw", 32), fold_count)


@pytest.mark.parametrize(
    ("name", "pretrain_ratio"), [*((name, 0) for name in list_built_in_recipes()), ("quick", 1)]
)
def test_held_out_pressures_do_not_affect_inputs_or_weights(train, test, name, pretrain_ratio):
    recipe = make_tiny_recipe(name, pretrain_ratio=pretrain_ratio)
    baseline = train_to_completion(make_trainer(recipe, train, test))
    held_out = train.repeat_per_step(np.isin(train.breath_id, baseline.export_member().held_out))
    noise = np.random.default_rng(0).normal(20, 5, len(held_out))
    noisy_train = replace(train, pressure=train.truth + noise * held_out)
    perturbed = train_to_completion(make_trainer(recipe, noisy_train, test))

    inputs = [trainer.data.breaths._replace(pressure=None) for trainer in (baseline, perturbed)]
    torch.testing.assert_close(*inputs, rtol=0, atol=0, equal_nan=True)
    assert has_equal_weights(baseline, perturbed)  # includes the scalers
    assert perturbed.history[-1].validation_mae > baseline.history[-1].validation_mae + 5


@pytest.mark.parametrize("pretrain_ratio", [0, 1])
def test_pseudo_labels_come_from_matches_not_test_pressures(train, test, pretrain_ratio):
    def train_with_test(test):
        recipe = make_tiny_recipe(pretrain_ratio=pretrain_ratio)
        return train_to_completion(make_trainer(recipe, train, test))

    unlabelled = train_with_test(test.without_pressure())
    assert has_equal_weights(unlabelled, train_with_test(replace(test, pressure=test.truth + 5)))
    assert not has_equal_weights(unlabelled, train_with_test(None))


def test_test_copies_of_training_breaths_do_not_affect_weights(train, test):
    copies = truncate_breaths(
        replace(train, breath_id=train.breath_id + 1000), np.full(len(train), 60)
    )
    test_with_copies = Breaths.concatenate([test, copies])
    assert has_equal_weights(
        *(
            train_to_completion(make_trainer(make_tiny_recipe(), train, breaths))
            for breaths in (test, test_with_copies)
        )
    )


def test_folds_are_stratified_by_lung_and_order_independent(train):
    folds = compute_folds(train)
    assert np.bincount(folds).tolist() == [16, 16, 16]
    for resistance, compliance in set(zip(train.resistance, train.compliance, strict=True)):
        lung_mask = (train.resistance == resistance) & (train.compliance == compliance)
        assert np.ptp(np.bincount(folds[lung_mask], minlength=3)) <= 1
    order = np.random.default_rng(0).permutation(len(train))
    assert compute_folds(train.take(order)).tolist() == folds[order].tolist()


def test_folds_are_independent_of_seed(train):
    first, second = (make_trainer(make_tiny_recipe(first_seed=seed), train) for seed in (0, 1))
    assert first.data.held_out_indices.equal(second.data.held_out_indices)


def test_duplicate_breaths_get_same_fold(train):
    copies = replace(train.take(slice(7)), breath_id=np.arange(1000, 1007))
    folds = compute_folds(Breaths.concatenate([train, copies]))
    assert folds[-7:].tolist() == folds[:7].tolist()
    with pytest.raises(InputError, match="distinct training breaths, which is 2; got 3"):
        compute_folds(train.take([0, 1, 0, 1]))
