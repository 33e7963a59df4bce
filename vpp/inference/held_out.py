"""The cross-validation folds of a predictor, read without importing torch."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from vpp.serialization import load_arrays

HeldOut = tuple[int | None, np.ndarray]  # a member's fold, and the `breath_id`s in that fold


def collect_folds(breath_id: np.ndarray, members: Iterable[HeldOut]) -> np.ndarray:
    """Return for each breath the fold of the first of `members` that held it out.

    These are the folds of the first network, or in a blend those of the first run.
    """
    folds = np.full(len(breath_id), -1)
    for fold, held_out_ids in members:
        if fold is not None:
            folds[(folds < 0) & np.isin(breath_id, held_out_ids)] = fold
        if (folds >= 0).all():
            break
    return folds


def read_folds(directory: Path, breath_id: np.ndarray) -> np.ndarray:
    """Return `collect_folds` for the predictor that is saved in `directory`."""
    paths = sorted(directory.glob("member-*.safetensors"), key=lambda p: (len(p.name), p.name))
    return collect_folds(breath_id, map(_read_held_out, paths))


def _read_held_out(path: Path) -> HeldOut:
    arrays, header = load_arrays(path)
    state = dict(header["state"]["dict"])
    return dict(state["trial"]["dict"])["fold"], arrays[state["held_out"]["tensor"]]
