"""Assignment of breaths to cross-validation folds."""

import numpy as np

from vpp.data.breaths import Breaths
from vpp.errors import InputError
from vpp.features import Examples
from vpp.features.duplicates import compute_fingerprints, group_duplicates


def assign_folds(examples: Examples, fold_count: int) -> np.ndarray:
    """Return (breaths,) fold indices: round-robin by `breath_id`, stratified by lung.

    The result depends on no seed, label or row order, and copies of a breath get the same fold.
    If the recipe has a `fold_column`, its distinct values are the folds, in ascending order.
    """
    if examples.fold is not None:
        labels, folds = np.unique(examples.fold, return_inverse=True)
        if len(labels) != fold_count:
            raise InputError(
                f"folds must be {len(labels)}, the number of values in fold_column; "
                f"got {fold_count}."
            )
        return folds
    order = np.lexsort((examples.breath_id, *examples.lung.T))
    _, first_indices, groups = np.unique(
        group_duplicates(examples.fingerprint)[order], return_index=True, return_inverse=True
    )
    if len(first_indices) < fold_count:
        raise InputError(
            f"folds must be at most the number of distinct training breaths, which is "
            f"{len(first_indices)}; got {fold_count}."
        )
    folds = np.empty(len(examples), np.int64)
    folds[order] = first_indices.argsort().argsort()[groups] % fold_count
    return folds


def describe_fold_leakage(train: Breaths) -> list[str]:
    """Return a warning if `train.fold` puts copies of a breath in different folds."""
    if train.fold is None:
        return []
    groups = group_duplicates(compute_fingerprints(train))
    first_indices = np.unique(groups, return_index=True)[1][groups]
    if not len(split_indices := np.flatnonzero(train.fold != train.fold[first_indices])):
        return []
    first, second = first_indices[split_indices[0]], split_indices[0]
    return [
        f"Data leakage: {np.isin(groups, groups[split_indices]).sum():,} training breaths have a "
        f"copy in another fold of fold_column, such as breath {train.breath_id[first]} in fold "
        f"{train.fold[first]} and breath {train.breath_id[second]} in fold {train.fold[second]}. "
        "The out-of-fold MAE is optimistic. Give copies the same fold."
    ]
