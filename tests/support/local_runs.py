"""Finished runs from tiny networks that are trained in this process, with no server."""

from contextlib import ExitStack
from dataclasses import replace
from functools import cache

from tasks.run_context import RunContext
from tasks.runs.inputs import InputSources, read_inputs
from tasks.runs.results import Predictions, RoundedValidation
from tasks.stages.publish import Ensemble, save_and_register
from tasks.storage.cache import CacheEntry, Shards
from tasks.tracking.run_metadata import flatten_recipe
from tasks.workers.predict import PREDICTOR_DIRECTORY
from tests.support.networks import make_tiny_recipe
from vpp.data.precision import find_precision_loss, round_breaths
from vpp.inference.prediction import Prediction
from vpp.recipes import dump_recipe
from vpp.simulator import simulate
from vpp.tables import write_breaths
from vpp.train_api import train_predictor

FAST_OVERRIDES = {"match": False, "width": 8, "optimizer": "adam", "mixed_precision": False}


@cache
def create_breaths(seed=0, *, simulated=False):
    """Return 48 simulated breaths. Unless `simulated`, scaled times make `is_simulated` false."""
    breaths = simulate(48, seed)
    return breaths if simulated else replace(breaths, time_step=breaths.time_step * 1.004)


def write_data(path, seed=0, *, simulated=False):
    write_breaths(path, create_breaths(seed, simulated=simulated))
    return str(path)


def publish_run(store, sources, trials=(), **overrides):
    """Train on `sources`, a training file or `InputSources`, and return the RunSummary."""
    recipe = make_tiny_recipe(**FAST_OVERRIDES | overrides)
    inputs = read_inputs(
        store, InputSources(sources) if isinstance(sources, str) else sources, recipe
    )
    predictor = train_predictor(recipe, inputs.train.shards.load_all())
    model = CacheEntry.from_inputs(
        store,
        "models",
        recipe.model_dump(),
        inputs.train.digest,
        inputs.test and inputs.test.digest,
    )
    predictor.save((model.directory / PREDICTOR_DIRECTORY).path)

    def save_predictions(dataset, predict, precision=None):
        entry = CacheEntry.from_inputs(store, "predictions", model.key, dataset.key, precision)
        shards = Shards(entry, Prediction, dataset.shards.count)
        for index in range(shards.count):
            shards.save(index, predict(round_breaths(dataset.shards.load(index), precision or {})))
        entry.mark_finished()
        return shards

    predictions = Predictions(
        save_predictions(inputs.train, predictor.predict_out_of_fold),
        inputs.test and save_predictions(inputs.test, predictor.predict),
        holdout=inputs.holdout and save_predictions(inputs.holdout.dataset, predictor.predict),
    )
    breaths = [dataset.shards.load_all() for dataset in (inputs.train, inputs.test) if dataset]
    if inputs.test and (precision := find_precision_loss(*breaths)):
        shards = save_predictions(inputs.train, predictor.predict_out_of_fold, precision)
        predictions = predictions._replace(rounded=RoundedValidation(precision, shards))
    with ExitStack() as exit_stack:
        run = RunContext(recipe.name, store, "cpu", exit_stack)
        run.start_tracking(flatten_recipe(dump_recipe(recipe)), inputs)
        return save_and_register(
            run, inputs, Ensemble(model, dump_recipe(recipe), list(trials)), predictions
        )
