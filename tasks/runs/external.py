"""Reading and validation of predictions that were made outside vpp, for a blend."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tasks.runs.repository import FinishedRun
from tasks.storage.datasets import Dataset
from tasks.storage.user_files import open_input_file
from vpp.data.breaths import Breaths
from vpp.errors import InputError
from vpp.evaluation.external_checks import reject_true_pressures
from vpp.tables.predictions import find_first_column, read_predictions

COLUMN_OPTION = "--external-column"


class PredictionFile(NamedTuple):
    name: str  # the path that the user gave
    column: str | None  # None for the default, `pressure`
    pressure: np.ndarray  # (rows,), aligned with the breaths that it predicts


class ExternalPrediction(NamedTuple):
    out_of_fold: PredictionFile
    test: PredictionFile


def read_externals(
    file_pairs: Sequence[tuple[str, str]],
    columns: Sequence[str],
    runs: Sequence[FinishedRun],
    test: Dataset,
) -> list[ExternalPrediction]:
    """Return the predictions in `file_pairs`, for the training breaths of `runs` and for `test`.

    A file's predictions are in the first of `columns` that it has, or else in `pressure`.
    """
    train_breaths, test_breaths = runs[0].breaths, test.shards.load_all()
    unmatched_rows = get_unmatched_rows(runs)
    externals = []
    for out_of_fold_path, test_path in file_pairs:
        out_of_fold = _read_file(out_of_fold_path, columns, train_breaths, runs[0].record.train)
        reject_true_pressures(train_breaths, out_of_fold.pressure, unmatched_rows, out_of_fold_path)
        test_file = _read_file(test_path, columns, test_breaths, test.name)
        externals.append(ExternalPrediction(out_of_fold, test_file))
    used_columns = {file.column for external in externals for file in external}
    if unused_columns := [column for column in columns if column not in used_columns]:
        raise InputError(
            f"{COLUMN_OPTION} must name the prediction column of an external file; got "
            f"{unused_columns[0]!r}, which selects none."
        )
    return externals


def get_unmatched_rows(runs: Sequence[FinishedRun]) -> np.ndarray:
    """Return a (rows,) mask of the scored training steps that none of `runs` matched."""
    return runs[0].breaths.scored & ~np.any([run.prediction.matched for run in runs], axis=0)


def _read_file(
    name: str, columns: Sequence[str], breaths: Breaths, breaths_name: str
) -> PredictionFile:
    with open_input_file(name) as path:
        column = find_first_column(path, columns, name=name) if columns else None
        pressure = read_predictions(
            path,
            breaths,
            name=name,
            breaths_name=breaths_name,
            column=column,
            column_option=COLUMN_OPTION,
        )
    return PredictionFile(name, column, pressure)
