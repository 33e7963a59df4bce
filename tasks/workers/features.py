"""Build and load the examples of one dataset and feature set."""

from functools import lru_cache

from tasks.storage.cache import CacheEntry
from tasks.storage.datasets import Dataset
from vpp.features import Examples, FeatureSet, build_examples

EXAMPLES_FILE = "examples.safetensors"


def build_features(
    dataset: Dataset, feature_set: FeatureSet, window: int, output: CacheEntry
) -> None:
    """Write the examples of `dataset`, of `window` steps each, to `output`."""
    matches = dataset.matches.load_all() if dataset.matches else None
    examples = build_examples(dataset.shards.load_all(), matches, feature_set, window)
    with output.write_file(EXAMPLES_FILE) as path:
        examples.save(path)
    output.mark_finished(matched_fraction=examples.matched_fraction)


@lru_cache(maxsize=2)  # the training and test examples, for the worker's next trial
def load_examples(entry: CacheEntry) -> Examples:
    with (entry.directory / EXAMPLES_FILE).open_local_file() as path:
        return Examples.load(path)
