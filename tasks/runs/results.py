"""Write a run's record, predictions and model to its directory in the store."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np

from tasks.runs import repository
from tasks.runs.inputs import RunInputs
from tasks.runs.repository import FinishedRun
from tasks.storage import StoragePath
from tasks.storage.cache import Shards
from vpp.data.breaths import Breaths
from vpp.data.precision import Precision
from vpp.errors import RunError
from vpp.evaluation.run_record import RunRecord
from vpp.inference.details import get_prediction_columns
from vpp.inference.prediction import Prediction
from vpp.tables import write_table


class RoundedValidation(NamedTuple):
    """The out-of-fold prediction for the training breaths, rounded to the test file's precision."""

    precision: Precision
    out_of_fold: Shards[Prediction]


class Predictions(NamedTuple):
    out_of_fold: Shards[Prediction]
    test: Shards[Prediction] | None
    rounded: RoundedValidation | None = None  # if the test file has lost precision
    holdout: Shards[Prediction] | None = None


class PredictedBreaths(NamedTuple):
    breaths: Breaths
    prediction: Prediction


class RunResults(NamedTuple):
    record: RunRecord
    model_directory: StoragePath | None  # None for a blend with external predictions
    out_of_fold: PredictedBreaths
    folds: np.ndarray  # (breaths,): the fold of each training breath
    test: PredictedBreaths | None


def save_results(
    run: FinishedRun, results: RunResults, inputs: RunInputs, predictions: Predictions
) -> None:
    """Write `results` to `run.directory`, with references to the cache entries that it needs.

    The record is written last, and marks the run as finished.
    """
    entries = {"train": inputs.train.shards.entry, "out_of_fold": predictions.out_of_fold.entry}
    if inputs.test:
        entries["test"] = inputs.test.shards.entry
    with _delete_on_error(run.directory):  # the cache still holds everything copied here
        repository.write_references(run.store, run.name, entries)
        breaths, prediction = results.out_of_fold
        fold = breaths.repeat_per_step(results.folds)
        write_pressures(run.directory / repository.OUT_OF_FOLD, breaths, prediction, fold=fold)
        if results.model_directory:
            results.model_directory.copy_directory_to(run.directory / repository.MODEL)
        if results.test:
            write_pressures(run.directory / repository.SUBMISSION, *results.test)
    (run.directory / repository.RECORD).write_text(results.record.model_dump_json(indent=1))


def write_pressures(
    file: StoragePath, breaths: Breaths, prediction: Prediction, **columns: np.ndarray
) -> None:
    """Write `id,pressure`, any details of `prediction` and `columns` to `file`, atomically."""
    with file.write_atomically() as path:
        write_table(path, breaths, {**get_prediction_columns(prediction), **columns})


@contextmanager
def _delete_on_error(directory: StoragePath) -> Iterator[None]:
    try:
        yield
    except BaseException:
        with suppress(RunError):
            directory.delete_directory()
        raise
