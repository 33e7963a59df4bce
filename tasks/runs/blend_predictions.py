"""A blend of stored predictions, for external files and fitted weights. It runs no network."""

from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256

import numpy as np

from tasks.runs.blending import Blend
from tasks.runs.external import ExternalPrediction, get_unmatched_rows
from tasks.runs.repository import SUBMISSION, FinishedRun
from tasks.storage import StoragePath
from tasks.storage.cache import CacheEntry, Shards
from tasks.storage.datasets import Dataset
from tasks.storage.user_files import open_input_file
from vpp.evaluation import external_checks
from vpp.evaluation.blend_weights import cross_fit_weights
from vpp.evaluation.metrics import compute_mae
from vpp.inference.fill import Postprocessor
from vpp.inference.prediction import Prediction
from vpp.rig import is_on_sensor_grid
from vpp.tables import read_predictions


def validate_blend(store: StoragePath, blend: Blend) -> Blend:
    """Return `blend` with its final weights, its out-of-fold prediction and any warnings."""
    train = _create_postprocessor(blend, blend.inputs.train)
    breaths, unmatched_rows = train.breaths, get_unmatched_rows(blend.runs)
    run_pressures = [train.override_pressure(run.prediction.pressure) for run in blend.runs]
    raw_pressures = [external.out_of_fold.pressure for external in blend.externals]
    external_pressures = list(map(train.correct_pressure, raw_pressures))
    pressures = np.array([*run_pressures, *external_pressures])

    weights = blend.fractions
    breath_weights = np.tile(weights, (len(breaths), 1))
    if blend.fit_weights:
        weights, breath_weights = cross_fit_weights(breaths, pressures, unmatched_rows)

    def compute_mean(parts: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        pairs = zip(breath_weights.T, parts, strict=True)
        return np.sum([breaths.repeat_per_step(weight) * part for weight, part in pairs], axis=0)

    prediction = train.finalize_prediction(compute_mean(pressures))
    base_pressures = [run.prediction.base_pressure for run in blend.runs]
    if len(known := [base for base in base_pressures if base is not None]) == len(blend.runs):
        prediction = replace(prediction, base_pressure=compute_mean([*known, *raw_pressures]))

    warnings = []
    if unmatched_rows.any():
        errors = pressures[:, unmatched_rows] - breaths.truth[unmatched_rows]
        best_run_mae = np.abs(errors[: len(blend.runs)]).mean(axis=1).min()
        warnings = [
            external_checks.describe_implausible_mae(error, best_run_mae, external.out_of_fold.name)
            for error, external in zip(errors[len(blend.runs) :], blend.externals, strict=True)
        ]
    return replace(
        blend,
        weights=weights.tolist(),
        out_of_fold=_save_prediction(store, blend.inputs.train, prediction),
        external_maes=[compute_mae(breaths, pressure) for pressure in external_pressures],
        warnings=list(filter(None, warnings)),
    )


def predict_test(
    store: StoragePath, blend: Blend, dataset: Dataset, run_pressures: Sequence[np.ndarray]
) -> tuple[Shards[Prediction], list[str]]:
    """Return the prediction of `blend` for its test `dataset`, and warnings about external files.

    `run_pressures` holds the (rows,) final pressures of each run for `dataset`.
    """
    test = _create_postprocessor(blend, dataset)
    pressures = [
        *map(test.override_pressure, run_pressures),
        *(test.correct_pressure(external.test.pressure) for external in blend.externals),
    ]
    prediction = test.finalize_prediction(np.average(pressures, axis=0, weights=blend.fractions))
    warnings = [_compare_files(external, blend.runs, test) for external in blend.externals]
    return _save_prediction(store, dataset, prediction), list(filter(None, warnings))


def read_submission(run: FinishedRun) -> np.ndarray:
    """Return the (rows,) pressures in the submission of `run`, which has test data."""
    assert run.test
    name = str(run.directory / SUBMISSION)
    with open_input_file(name) as path:
        breaths = run.test.shards.load_all()
        return read_predictions(path, breaths, name=name, breaths_name=run.test.name)


def _create_postprocessor(blend: Blend, dataset: Dataset) -> Postprocessor:
    train = blend.runs[0].breaths
    return Postprocessor.create(
        dataset.shards.load_all(),
        match=any(run.uses_matcher for run in blend.runs),
        snap=is_on_sensor_grid(train.truth[train.scored]),
    )


def _compare_files(
    external: ExternalPrediction, runs: Sequence[FinishedRun], test: Postprocessor
) -> str | None:
    """Return a warning if the two files of `external` differ in their MAE at matched steps."""
    train = runs[0].breaths
    matched_truth = np.where(train.scored & ~get_unmatched_rows(runs), train.truth, np.nan)
    return external_checks.describe_test_mismatch(
        external_checks.compute_breath_maes(train, external.out_of_fold.pressure - matched_truth),
        external_checks.compute_breath_maes(
            test.breaths, external.test.pressure - test.matches.pressure
        ),
        external.out_of_fold.name,
        external.test.name,
    )


def _save_prediction(
    store: StoragePath, dataset: Dataset, prediction: Prediction
) -> Shards[Prediction]:
    """Return `prediction` as a cache entry, keyed by its content and sharded as `dataset`."""
    digest = sha256()
    for column in prediction.get_arrays().values():
        digest.update(np.ascontiguousarray(column).data)
    entry = CacheEntry.from_inputs(store, "predictions", digest.hexdigest(), dataset.shard_sizes)
    shards = Shards(entry, Prediction, dataset.shards.count)
    if not entry.try_reuse():
        for index, stop in enumerate(np.cumsum(dataset.shard_sizes)):
            shards.save(index, prediction.take(slice(stop - dataset.shard_sizes[index], stop)))
        entry.mark_finished()
    return shards
