"""Validate input files, and store their breaths as shards."""

from collections.abc import Callable

from tasks.progress import logger
from tasks.run_context import RunContext, define_stage
from tasks.runs.inputs import RunInputs
from tasks.storage.datasets import Dataset


@define_stage("read")
def ingest_inputs(run: RunContext, get_inputs: Callable[[], RunInputs]) -> RunInputs:
    """Return the result of `get_inputs`, which reads the files unless that was done already."""
    inputs = get_inputs()
    for role, dataset in inputs.datasets_by_role.items():
        if dataset:
            logger.info(f"read: {dataset.breath_count:,} {role} breaths ({dataset.name})")
    for message in inputs.holdout.warnings if inputs.holdout else ():
        logger.warning(f"Warning: {message}")
    return inputs


@define_stage("read batch")
def ingest_batch(run: RunContext, get_dataset: Callable[[], Dataset]) -> Dataset:
    return get_dataset()
