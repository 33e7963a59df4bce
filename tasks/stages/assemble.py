"""Put a predictor in the store: from trials, from finished runs or from the registry."""

from collections.abc import Callable, Sequence

from tasks.run_context import RunContext, define_stage
from tasks.runs.repository import MODEL, FinishedRun
from tasks.storage.cache import CacheEntry
from tasks.storage.datasets import Dataset, merge_extra_columns
from tasks.workers.predict import assemble_model, merge_models
from tasks.workers.trial import TrialJob
from vpp.recipes import Recipe


@define_stage("assemble")
def assemble_ensemble(
    run: RunContext, recipe: Recipe, jobs: Sequence[TrialJob], train: Dataset
) -> CacheEntry:
    """Return the cache entry of the predictor whose members are the outputs of `jobs`."""
    trial_entries = [job.output for job in jobs]
    trial_keys = [entry.key for entry in trial_entries]
    model = CacheEntry.from_inputs(
        run.store, "models", recipe.model_dump(), trial_keys, train.digest
    )
    run.cluster.compute_entries("assemble", assemble_model, {model: (recipe, trial_entries, train)})
    return model


@define_stage("merge")
def merge_runs(
    run: RunContext, finished_runs: Sequence[FinishedRun], weights: Sequence[float]
) -> CacheEntry:
    """Return the cache entry of the predictor that blends `finished_runs` with `weights`."""
    run_names = [finished_run.name for finished_run in finished_runs]
    model_directories = [finished_run.directory / MODEL for finished_run in finished_runs]
    model = CacheEntry.from_inputs(run.store, "models", run_names, weights)
    train = merge_extra_columns(run.store, [finished_run.train for finished_run in finished_runs])
    arguments = (model_directories, weights, train)
    run.cluster.compute_entries("merge", merge_models, {model: arguments})
    return model


@define_stage("fetch model")
def fetch_model(run: RunContext, get_model: Callable[[], CacheEntry]) -> CacheEntry:
    """Return the result of `get_model`, which caches the model unless that was done already."""
    return get_model()
