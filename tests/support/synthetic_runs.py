"""Finished runs in a store, whose out-of-fold errors are given instead of trained."""

from secrets import token_hex

import numpy as np

from tasks.runs.repository import OUT_OF_FOLD, RECORD, FinishedRun, write_references
from tasks.runs.results import write_pressures
from tasks.storage.cache import CacheEntry, Shards
from tests.support.finished_run import make_run_record, predict_with_noise
from vpp.inference.prediction import Prediction
from vpp.recipes import dump_recipe, load_recipe


def save_synthetic_run(store, train, noise, recipe="quick", **overrides):
    """Return a run on the dataset `train`, with no model. `noise` is a scalar or one per breath.

    Breath i is in fold i % folds, and runs with equal `noise` have equal errors.
    """
    config = load_recipe(recipe, overrides)
    run = FinishedRun(store, f"{config.name}-{token_hex(4)}")
    breaths = train.shards.load_all()
    step_noise = breaths.repeat_per_step(np.broadcast_to(noise, len(breaths)))
    prediction = predict_with_noise(breaths, step_noise)

    entry = CacheEntry.from_inputs(store, "predictions", run.name)
    shards = Shards(entry, Prediction, train.shards.count)
    indices = np.arange(len(breaths))
    for index, shard in enumerate(np.split(indices, np.cumsum(train.shard_sizes)[:-1])):
        shards.save(index, prediction.take(shard))
    entry.mark_finished()
    write_references(store, run.name, {"train": train.shards.entry, "out_of_fold": entry})
    fold = breaths.repeat_per_step(indices % config.folds)
    write_pressures(run.directory / OUT_OF_FOLD, breaths, prediction, fold=fold)
    record = make_run_record(
        breaths, prediction, name=run.name, recipe=dump_recipe(config), data_hash=train.digest
    )
    (run.directory / RECORD).write_text(record.model_dump_json())
    return run
