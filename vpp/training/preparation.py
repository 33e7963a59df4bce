"""Validation of a recipe's user code and columns. Imports torch only for a user's network."""

from dataclasses import replace

import numpy as np

from vpp.data.breaths import Breaths, sample_breaths
from vpp.data.profile import InputProfile
from vpp.errors import InputError
from vpp.features import FeatureSet, build_examples, choose_window
from vpp.features.user_features import UserFeature
from vpp.recipes import Recipe, apply_overrides
from vpp.recipes.settings import MAX_FOLDS
from vpp.simulator import simulate
from vpp.training.planning import plan_trials

SAMPLE_BREATH_COUNT = 64
SINGLE_BREATH_COUNT = 4  # computed alone, to compare with their values in the sample


def prepare_recipe(recipe: Recipe, train: Breaths) -> Recipe:
    """Return `recipe` with the fold count of `train`. Raise InputError if its code fails."""
    recipe = apply_fold_column(recipe, train)
    check_extra_columns(train)
    check_user_code(recipe, train)
    return recipe


def apply_fold_column(recipe: Recipe, train: Breaths) -> Recipe:
    """Return `recipe` with one fold for each value of its `fold_column`, if it has one."""
    if train.fold is None:
        return recipe
    labels = np.unique(train.fold)
    if not 2 <= len(labels) <= MAX_FOLDS:
        raise InputError(
            f"fold_column {recipe.fold_column} must have from 2 to {MAX_FOLDS:,} distinct values; "
            f"got {len(labels):,}."
        )
    if len(unscored := np.setdiff1d(labels, train.repeat_per_step(train.fold)[train.scored])):
        raise InputError(
            f"fold_column {recipe.fold_column}: every fold needs a step with u_out = 0; "
            f"fold {unscored[0]} has none."
        )
    return apply_overrides(recipe, {"folds": len(labels)})


def check_extra_columns(train: Breaths) -> None:
    """Raise InputError if an extra column of `train` is its pressure under another name."""
    for name, values in train.extra.items():
        if np.allclose(values[train.scored], train.truth[train.scored], rtol=0, atol=1e-3):
            raise InputError(
                f"extra_columns must not hold the pressure, which is data leakage; column {name} "
                "equals it."
            )


def check_user_code(recipe: Recipe, train: Breaths) -> None:
    """Run the users' code of `recipe` on a few breaths, and raise InputError if it is invalid."""
    if not recipe.has_user_code:
        return
    has_inhale = np.logical_or.reduceat(train.scored, train.bounds[:-1])
    sample = sample_breaths(train.take(has_inhale), SAMPLE_BREATH_COUNT)
    window = choose_window(sample, recipe.window)
    trials = {trial.network.name: trial for trial in plan_trials(recipe, len(train))}
    for trial in trials.values():
        examples = build_examples(sample, None, trial.feature_set, window)
        for feature in trial.feature_set.user_features:
            _check_feature(feature, sample, window)
        if trial.network.references["architecture"]:
            from vpp.training.network_checks import check_user_network  # imports torch

            check_user_network(trial, examples)


def describe_unused_options(recipe: Recipe) -> list[str]:
    """Return a warning for options that no feature takes, unless a user's network may read them."""
    if any(network.references["architecture"] for network in recipe.networks):
        return []
    features = [f for n in recipe.networks for f in n.get_feature_set().user_features]
    names = {name for network in recipe.networks for name in network.options}
    if not (unused_names := names.difference(*(feature.options for feature in features))):
        return []
    return [
        f"The options {', '.join(sorted(unused_names))} have no effect: the recipe has no network "
        "of your own, and no feature function has a parameter of that name."
    ]


def _check_feature(feature: UserFeature, sample: Breaths, window: int) -> None:
    feature_set = FeatureSet((feature,), tuple(sample.extra))
    batch_columns = build_examples(sample, None, feature_set, window).get_columns()
    for index in range(min(SINGLE_BREATH_COUNT, len(sample))):
        single = build_examples(sample.take(np.array([index])), None, feature_set, window)
        feature_set.check_same_columns(list(batch_columns), single.names)
        for name, column in single.get_columns().items():
            tolerance = 1e-4 * np.abs(batch_columns[name]).max()
            if not np.allclose(column[0], batch_columns[name][index], rtol=0, atol=tolerance):
                raise feature.create_error(
                    f"must compute each breath from that breath alone, with no randomness; column "
                    f"{name!r} of breath {sample.breath_id[index]} changes with the other breaths "
                    "in the block. Reduce over axis=1 only."
                )
    # A saved model's probe will call the function on simulated breaths.
    simulated = InputProfile.fit(sample, window).add_sample_columns(simulate(SINGLE_BREATH_COUNT))
    build_examples(simulated, None, replace(feature_set, zeroes_non_finite=True), window)
