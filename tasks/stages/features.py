"""Build the examples that trials read, once for each dataset and feature set."""

from collections.abc import Sequence
from typing import Any

from tasks.run_context import RunContext, define_stage
from tasks.runs.inputs import RunInputs
from tasks.settings import get_settings
from tasks.storage.cache import CacheEntry
from tasks.storage.datasets import Dataset
from tasks.workers.features import build_features
from tasks.workers.trial import TrialJob
from vpp.features import FeatureSet
from vpp.recipes import Network, Recipe
from vpp.training.planning import plan_trials


@define_stage("features")
def prepare_features(
    run: RunContext, inputs: RunInputs, recipes: Sequence[Recipe]
) -> list[list[TrialJob]]:
    """Build the examples for `recipes`, which have one window, and return each recipe's jobs."""
    window = inputs.train.read_profile(recipes[0].window).window
    test = inputs.pseudo_label_source
    arguments_by_entry: dict[CacheEntry, tuple[Any, ...]] = {}

    def request_examples(dataset: Dataset, feature_set: FeatureSet) -> CacheEntry:
        entry = CacheEntry.from_inputs(run.store, "features", dataset.key, feature_set.key, window)
        arguments_by_entry[entry] = (dataset, feature_set, window)
        return entry

    def request_entries(network: Network) -> tuple[CacheEntry, CacheEntry | None]:
        """Return the entries of the training and the test examples of `network`."""
        feature_set = network.get_feature_set(recipes[0].extra_columns)
        train = request_examples(inputs.train, feature_set)
        if not (test and network.test_labels and recipes[0].match):
            return train, None
        return train, request_examples(test, feature_set)

    entries = [request_entries(network) for recipe in recipes for network in recipe.networks]
    run.cluster.compute_entries("features", build_features, arguments_by_entry)

    matched_fraction = entries[0][0].read_metadata()["matched_fraction"]
    breath_counts = inputs.train.breath_count, test.breath_count if test else 0
    checkpoint_seconds = get_settings().vpp_checkpoint_seconds
    return [
        [
            TrialJob.from_trial(
                run.store, trial, *request_entries(trial.network), checkpoint_seconds
            )
            for trial in plan_trials(recipe, *breath_counts, matched_fraction)
        ]
        for recipe in recipes
    ]
