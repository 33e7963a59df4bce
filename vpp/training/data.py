"""One trial's breaths on its device: the train/validation split and the sampling of epochs."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from vpp.data.ragged import get_strided_slice
from vpp.errors import InputError
from vpp.features import Examples
from vpp.features.duplicates import find_duplicates
from vpp.models.batch import Batch
from vpp.models.trial import Trial
from vpp.rig import PRESSURE_STEP
from vpp.training.folds import assign_folds
from vpp.training.planning import MAX_TEST_TO_TRAIN_RATIO

# With `focus_on_gaps`, a breath's sampling weight is 1 plus this per unmatched or clipped step.
SAMPLING_WEIGHT_PER_HARD_STEP = 0.3
# Pre-training has covered the other steps, so fine-tuning concentrates on these.
FINE_TUNING_WEIGHT_PER_HARD_STEP = 1.0
# With this many test breaths per training breath, pre-training omits the training breaths. It loses
# little, and their out-of-fold MAE is then that of breaths which no network has seen.
SUFFICIENT_TEST_TO_TRAIN_RATIO = 5
_MAX_MISMATCH_FRACTION = 0.05


class TrialData:
    """The training breaths followed by the test breaths, if `trial` uses those as pseudo-labels.

    `train_indices`, `held_out_indices` and `pseudo_labelled_indices` index `breaths`. In
    pre-training, every label is a match, so `train_indices` includes the test breaths and
    `pseudo_labelled_indices` is empty.
    """

    def __init__(self, trial: Trial, train: Examples, test: Examples | None, device: str) -> None:
        train_mask = np.ones(len(train), bool)
        if trial.is_pretraining:
            train = replace(train, pressure=train.decoded[..., 0])
        if trial.fold is not None:
            train_mask = assign_folds(train, trial.folds) != trial.fold
        if not (train.scored & ~np.isnan(train.pressure))[train_mask].any():
            raise InputError(
                f"Trial {trial.name} needs at least one pressure with u_out = 0; "
                f"its {train_mask.sum()} training breaths have none."
            )
        self.held_out_ids = train.breath_id[~train_mask]
        self.matches_agree = _are_matches_consistent(train, train_mask)

        self.breaths = Batch.from_examples(train, device)
        test_indices = np.zeros(0, np.int64)
        if test is not None and trial.uses_test and self.matches_agree:
            test_indices = len(train) + _select_pseudo_labelled(train, test)
            test_batch = Batch.from_examples(test, device)
            # The labels are the matches, never the pressures of the test file.
            test_batch = test_batch._replace(pressure=test_batch.matched_pressure)
            self.breaths = Batch(*map(torch.cat, zip(self.breaths, test_batch, strict=True)))
        if not self.matches_agree:
            self.breaths = self.breaths.drop_matches()

        if trial.is_pretraining:
            train_indices = _select_pretraining_indices(train, test_indices)
            pseudo_labelled_indices = np.zeros(0, np.int64)
        else:
            train_indices, pseudo_labelled_indices = np.flatnonzero(train_mask), test_indices
        self.train_indices = torch.as_tensor(train_indices, device=device)
        self.held_out_indices = torch.as_tensor(np.flatnonzero(~train_mask), device=device)
        self.pseudo_labelled_indices = torch.as_tensor(pseudo_labelled_indices, device=device)
        self._max_epoch_size = (1 + MAX_TEST_TO_TRAIN_RATIO) * int(train_mask.sum())
        self._sampling_weights = (
            _compute_sampling_weights(self.breaths, trial) if trial.network.focus_on_gaps else None
        )

    def get_train_sample(self, max_count: int) -> Tensor:
        """Return at most `max_count` of `train_indices`, evenly spaced."""
        return self.train_indices[get_strided_slice(len(self.train_indices), max_count)]

    def sample_epoch_indices(self) -> Tensor:
        """Return shuffled indices: the training breaths and a sample of pseudo-labelled ones."""
        max_test_count = MAX_TEST_TO_TRAIN_RATIO * len(self.train_indices)
        test_indices = _shuffle_indices(self.pseudo_labelled_indices)[:max_test_count]
        indices = torch.cat([self.train_indices, test_indices])
        if self._sampling_weights is not None:
            indices = _resample_indices(indices, self._sampling_weights[indices])
        return _shuffle_indices(indices)[: self._max_epoch_size]


def _select_pretraining_indices(train: Examples, test_indices: np.ndarray) -> np.ndarray:
    """Return the indices of the matched breaths of `train`, if needed, and then `test_indices`."""
    if len(test_indices) >= SUFFICIENT_TEST_TO_TRAIN_RATIO * len(train):
        return test_indices
    return np.concatenate([np.flatnonzero(_has_match(train)), test_indices])


def _shuffle_indices(indices: Tensor) -> Tensor:
    return indices[torch.randperm(len(indices), device=indices.device)]


def _compute_sampling_weights(breaths: Batch, trial: Trial) -> Tensor:
    """Return (breaths,) weights, linear in the count of unmatched or clipped labels."""
    is_hard = breaths.labelled & (breaths.matched_pressure.isnan() | breaths.clipped)
    slope = FINE_TUNING_WEIGHT_PER_HARD_STEP if trial.pretraining else SAMPLING_WEIGHT_PER_HARD_STEP
    return 1 + slope * is_hard.sum(dim=1)


def _resample_indices(indices: Tensor, weights: Tensor) -> Tensor:
    """Draw `len(indices)` in proportion to `weights`. Systematic resampling minimizes repeats."""
    edges = weights.double().cumsum(dim=0)
    draws = torch.arange(len(indices)).to(edges) + torch.rand(1, device=indices.device)
    return indices[torch.searchsorted(edges[:-1], draws * edges[-1] / len(indices))]


def _are_matches_consistent(train: Examples, train_mask: np.ndarray) -> bool:
    """Return whether the matches equal the labels, which fails for other units or sensors."""
    residuals = np.abs(train.decoded[train_mask, :, 0] - train.pressure[train_mask])
    mismatch_count = (residuals > PRESSURE_STEP / 10).sum()
    return bool(mismatch_count <= _MAX_MISMATCH_FRACTION * np.isfinite(residuals).sum())


def _select_pseudo_labelled(train: Examples, test: Examples) -> np.ndarray:
    """Return the indices of the `test` breaths that have a match and no copy in `train`.

    A copy could be of a held-out breath, so training on it would be data leakage.
    """
    return np.flatnonzero(_has_match(test) & ~find_duplicates(test.fingerprint, train.fingerprint))


def _has_match(examples: Examples) -> np.ndarray:
    """Return a (breaths,) mask of the breaths with at least one matched scored step."""
    return (examples.scored & ~np.isnan(examples.decoded[..., 0])).any(axis=1)
