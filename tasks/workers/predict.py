"""Assemble or merge a predictor, and run it on one shard."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, NamedTuple

from tasks.storage import StoragePath
from tasks.storage.cache import CacheEntry, Shards
from tasks.storage.datasets import Dataset
from tasks.workers.trial import load_member
from vpp.data.precision import Precision, round_breaths
from vpp.inference.prediction import Prediction
from vpp.recipes import Recipe

# The driver imports this module too, so torch and Ray are imported only inside functions.
if TYPE_CHECKING:
    from vpp.predictor import Predictor

PREDICTOR_DIRECTORY = "predictor"


class PredictionOptions(NamedTuple):
    """What `predict_shard` computes. These are part of its output's cache key."""

    out_of_fold: bool  # whether each breath is predicted only by members that did not train on it
    details: bool = False  # whether to add prediction intervals; not out of fold
    precision: Precision | None = None  # to which the inputs are rounded first


def assemble_model(
    recipe: Recipe, trial_entries: Sequence[CacheEntry], train: Dataset, output: CacheEntry
) -> None:
    """Write to `output` the predictor with one member from each of `trial_entries`."""
    from vpp.predictor import Predictor

    members = [load_member(entry) for entry in trial_entries]
    breaths = train.shards.load_all()
    _save_predictor(Predictor.assemble(recipe, members, breaths).calibrate(breaths), output)


def merge_models(
    model_directories: Sequence[StoragePath],
    weights: Sequence[float],
    train: Dataset,
    output: CacheEntry,
) -> None:
    """Write to `output` the predictor that blends `model_directories` with `weights`."""
    from vpp.predictor import Predictor

    predictors = [_load_predictor(directory, "cpu") for directory in model_directories]
    _save_predictor(Predictor.merge(predictors, weights).calibrate(train.shards.load_all()), output)


def predict_shard(
    model: CacheEntry,
    dataset: Dataset,
    options: PredictionOptions,
    require_gpu: bool,
    output: Shards[Prediction],
    shard_index: int,
) -> None:
    """Write the predictions of `model` for one shard of `dataset` to `output`."""
    import torch

    from tasks.workers.nodes import select_worker_device

    torch.set_num_threads(1)
    device = select_worker_device(require_gpu)
    predictor = _load_predictor(model.directory / PREDICTOR_DIRECTORY, device)
    breaths = dataset.shards.load(shard_index).without_pressure()
    matches = None
    if options.precision:
        breaths = round_breaths(breaths, options.precision)
    elif dataset.matches:
        matches = dataset.matches.load(shard_index)
    if options.out_of_fold:
        prediction = predictor.predict_out_of_fold(breaths, matches)
    else:
        prediction = predictor.predict_validated(breaths, matches, details=options.details)
    output.save(shard_index, prediction)


def _save_predictor(predictor: "Predictor", output: CacheEntry) -> None:
    with TemporaryDirectory(prefix="vpp-") as temporary_directory:
        predictor.save(Path(temporary_directory))
        output.write_directory(PREDICTOR_DIRECTORY, Path(temporary_directory))
    output.mark_finished()


@lru_cache(maxsize=1)  # for the worker's next shard
def _load_predictor(directory: StoragePath, device: str) -> "Predictor":
    from vpp.predictor import Predictor

    with directory.open_local_directory() as path:
        # It is a run's model in the store, or one that the driver checked before caching it.
        return Predictor.load(path, device, name=str(directory), trust_code=True)
