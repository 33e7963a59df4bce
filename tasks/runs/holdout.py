"""A run's holdout set: labelled breaths that are scored, and kept out of training."""

from typing import NamedTuple

from tasks.storage import StoragePath
from tasks.storage.datasets import Dataset, store_subset
from vpp.data.profile import InputProfile
from vpp.data.validation import validate_breaths
from vpp.errors import InputError
from vpp.features.duplicates import compute_fingerprints, find_duplicates


class Holdout(NamedTuple):
    dataset: Dataset
    # The test breaths that are not copies of these. Only their matches may be pseudo-labels.
    remaining_test: Dataset | None
    warnings: list[str]


def prepare_holdout(
    store: StoragePath,
    dataset: Dataset,
    train: Dataset,
    test: Dataset | None,
    profile: InputProfile,
) -> Holdout:
    """Return `dataset` as a holdout set. Raise InputError unless `profile`'s model can score it."""
    if not dataset.read_scored_breath_count():
        raise InputError(
            f"{dataset.name}, column u_out: `holdout` needs a row with u_out = 0; found none."
        )
    breaths = dataset.shards.load_all()
    validate_breaths(profile, breaths, dataset.name)
    fingerprints = compute_fingerprints(breaths)

    warnings = []
    is_in_train = find_duplicates(fingerprints, compute_fingerprints(train.shards.load_all()))
    if is_in_train.any():
        warnings.append(
            f"{dataset.name}: {is_in_train.sum():,} of {len(breaths):,} holdout breaths are copies "
            f"of training breaths (the first is breath {breaths.breath_id[is_in_train][0]}). "
            "That is data leakage, so the holdout MAE is too low. Remove them from either file."
        )
    if test:
        is_in_holdout = find_duplicates(compute_fingerprints(test.shards.load_all()), fingerprints)
        if is_in_holdout.any():
            test = None if is_in_holdout.all() else store_subset(store, test, ~is_in_holdout)
    return Holdout(dataset, test, warnings)
