"""Run the blind matcher on each shard of the inputs."""

from dataclasses import replace
from typing import Any

from tasks.run_context import RunContext, define_stage
from tasks.runs.inputs import RunInputs
from tasks.storage import StoragePath
from tasks.storage.cache import CacheEntry, Shards
from tasks.storage.datasets import Dataset
from tasks.workers.match import match_shard
from vpp.matcher.matches import Matches


@define_stage("match")
def match_inputs(run: RunContext, inputs: RunInputs) -> RunInputs:
    """Return `inputs` with the `matches` of each dataset computed."""
    arguments_by_output: dict[Shards[Matches], tuple[Any, ...]] = {}

    def request_matches(dataset: Dataset) -> Dataset:
        matches = get_match_shards(run.store, dataset)
        arguments_by_output[matches] = (dataset.shards,)
        return replace(dataset, matches=matches)

    inputs = inputs.map_datasets(request_matches)
    run.cluster.compute_shards("match", match_shard, arguments_by_output, uses_matcher=True)
    return inputs


def get_match_shards(store: StoragePath, dataset: Dataset) -> Shards[Matches]:
    """Return the location of `dataset`'s matches in `store`, whether or not they exist yet."""
    entry = CacheEntry.from_inputs(store, "matches", dataset.digest, dataset.shard_sizes)
    return Shards(entry, Matches, dataset.shards.count)
