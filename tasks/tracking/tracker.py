"""One MLflow run for a flow, with a child run for each trial.

Only the driver writes, so workers need no access to MLflow and a SQLite file serves a cluster.
"""

import json
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, cast

from mlflow import MlflowClient
from mlflow.entities import Dataset as MlflowDataset
from mlflow.entities import DatasetInput, InputTag, Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from mlflow.utils.mlflow_tags import MLFLOW_DATASET_CONTEXT, MLFLOW_PARENT_RUN_ID, MLFLOW_RUN_NOTE

from tasks.progress import logger
from tasks.retry import shorten_retries
from tasks.settings import get_settings
from tasks.storage import LocalPath, StoragePath
from tasks.storage.datasets import Dataset
from tasks.storage.home import get_home_lock
from tasks.storage.leases import ProcessIdentity, list_leases
from tasks.tracking.retrying_client import RetryingClient, format_error, is_transient_error
from tasks.tracking.run_metadata import RunMetadata, flatten_params
from tasks.tracking.uris import (
    get_embedded_artifact_uri,
    get_tracking_uri,
    is_server_uri,
    redact_credentials,
)
from vpp.errors import InputError, RunError
from vpp.models.trial import EpochMetrics, Trial

OWNER_TAG, STORE_TAG, LEASE_TAG = "vpp.owner", "vpp.store", "vpp.lease"
# Makes MLflow's UI open the experiment on its training runs.
_EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
_MAX_DATASET_NAME_LENGTH = 500  # MLflow's limit


def create_client() -> MlflowClient:
    """Return a client for the tracking URI, with its schema initialized. Its calls are retried."""
    with get_home_lock("mlflow"):  # concurrent schema creation corrupts a new SQLite file
        client = cast(MlflowClient, RetryingClient(MlflowClient(get_tracking_uri())))
        client.search_registered_models(max_results=1)
    return client


def ensure_experiment(client: MlflowClient) -> str:
    """Return the ID of the experiment MLFLOW_EXPERIMENT_NAME, creating it if necessary."""
    name = get_settings().mlflow_experiment_name
    with get_home_lock("mlflow"):
        if not (experiment := client.get_experiment_by_name(name)):
            # Without a server, the default artifact location is the working directory.
            location = None if is_server_uri(get_tracking_uri()) else get_embedded_artifact_uri()
            return client.create_experiment(name, location, _EXPERIMENT_TAGS)
    if experiment.lifecycle_stage != "active":
        raise InputError(
            f"MLflow experiment {name!r} is deleted. Restore it, or set MLFLOW_EXPERIMENT_NAME."
        )
    return experiment.experiment_id


def get_runs_url(server_url: str, experiment_id: str) -> str:
    """Return the URL of an experiment's table of runs. Without the query, it opens on GenAI."""
    return f"{server_url}/#/experiments/{experiment_id}/runs?workflowType=machine_learning"


def close_abandoned_runs(client: MlflowClient, store: StoragePath) -> None:
    """Set the status KILLED on each RUNNING run whose driver process has exited.

    The leases in `store` show whether a driver on another machine is alive.
    """
    running_runs = client.search_runs([ensure_experiment(client)], "attributes.status = 'RUNNING'")
    live, stale = ({file.name for file in files} for files in list_leases(store))
    for run in running_runs:
        tags = run.data.tags
        if OWNER_TAG not in tags:
            continue
        owner = ProcessIdentity.model_validate_json(tags[OWNER_TAG])
        if owner.is_local:
            is_abandoned = not owner.find_process()
        elif isinstance(store, LocalPath):  # the same path can be another directory elsewhere
            is_abandoned = tags[LEASE_TAG] in stale
        else:
            is_abandoned = tags[STORE_TAG] == str(store) and tags[LEASE_TAG] not in live
        if is_abandoned:
            client.set_terminated(run.info.run_id, "KILLED")


class Tracker:
    """An MLflow run called `name`, tagged with its driver process, `store` and `lease`.

    Its trials and its model share `source_tags`.
    """

    def __init__(
        self,
        name: str,
        store: StoragePath,
        lease: StoragePath,
        source_tags: Mapping[str, str] | None = None,
    ) -> None:
        self.source_tags = dict(source_tags or {})
        self.client = create_client()
        self._experiment_id = ensure_experiment(self.client)
        close_abandoned_runs(self.client, store)
        self._tags = self.source_tags | {
            OWNER_TAG: ProcessIdentity.from_pid().model_dump_json(),
            STORE_TAG: str(store),
            LEASE_TAG: lease.name,
        }
        self.run = self.client.create_run(self._experiment_id, tags=self._tags, run_name=name).info
        self._trial_run_ids: dict[str, str] = {}

    @property
    def ui_url(self) -> str | None:
        """The run's URL in MLflow's UI, or None without a tracking server."""
        uri = redact_credentials(get_tracking_uri()).rstrip("/")
        if not is_server_uri(uri):
            return None
        return f"{uri}/#/experiments/{self._experiment_id}/runs/{self.run.run_id}"

    def log_metadata(self, metadata: RunMetadata) -> None:
        """Log the params, the datasets and the description of the parent run."""
        tags = [RunTag(MLFLOW_RUN_NOTE, metadata.description)] if metadata.description else []
        params = _convert_to_params(metadata.params)
        self.client.log_batch(self.run.run_id, params=params, tags=tags)
        inputs = [
            _convert_to_input(role, dataset)
            for role, dataset in metadata.datasets.items()
            if dataset
        ]
        self.client.log_inputs(self.run.run_id, inputs)

    def log_results(self, params: Mapping[str, Any], metrics: Mapping[str, float | None]) -> None:
        """Log `params`, and the `metrics` that are not None, to the parent run."""
        timestamp_ms = int(time.time() * 1000)
        metric_entities = [
            Metric(key, value, timestamp_ms, 0)
            for key, value in metrics.items()
            if value is not None
        ]
        self.client.log_batch(self.run.run_id, metric_entities, _convert_to_params(params))

    def start_trial(self, name: str, trial: Trial) -> None:
        """Create the child run `name`, and log the hyperparameters of `trial` to it."""
        if name not in self._trial_run_ids:  # a call that failed midway may be repeated
            tags = self._tags | {MLFLOW_PARENT_RUN_ID: self.run.run_id}
            run = self.client.create_run(self._experiment_id, tags=tags, run_name=name)
            self._trial_run_ids[name] = run.info.run_id
        run_id = self._trial_run_ids[name]
        hyperparameters = trial.network.model_dump() | trial.model_dump(exclude={"network"})
        self.client.log_batch(run_id, params=_convert_to_params(flatten_params(hyperparameters)))

    def log_trial(self, name: str, epochs: Sequence[EpochMetrics], **tags: object) -> None:
        """Log the metrics of `epochs`, except NaN values, and `tags` to the child run `name`."""
        timestamp_ms = int(time.time() * 1000)
        metrics = [
            Metric(key, value, timestamp_ms, epoch.epoch)
            for epoch in epochs
            for key, value in epoch._asdict().items()
            if key != "epoch" and not math.isnan(value)
        ]
        run_tags = [RunTag(key, str(value)) for key, value in tags.items()]
        self.client.log_batch(self._trial_run_ids[name], metrics, tags=run_tags)

    def end_trial(self, name: str, status: str) -> None:
        self.client.set_terminated(self._trial_run_ids[name], status)
        del self._trial_run_ids[name]

    def end(self, status: str) -> None:
        """End the parent run with `status`, and each unfinished child run with KILLED."""
        for name in list(self._trial_run_ids):
            try:
                self.end_trial(name, "KILLED")
            except MlflowException as error:
                if is_transient_error(error):  # a deleted child must not keep its parent open
                    raise
        self.client.set_terminated(self.run.run_id, status)


@contextmanager
def track_run(
    name: str, store: StoragePath, lease: StoragePath, metadata: RunMetadata | None = None
) -> Iterator[Tracker]:
    """Yield a new `Tracker` with `metadata`, and end its run as FINISHED, FAILED or KILLED."""
    tracker = Tracker(name, store, lease, metadata.source_tags if metadata else None)
    try:
        if metadata:
            tracker.log_metadata(metadata)
        yield tracker
    except BaseException as error:
        # An MLflow error must not mask `error`. The next driver closes any run left open.
        with suppress(MlflowException), shorten_retries():
            if isinstance(error, InputError | RunError):  # whose messages hold no credentials
                tracker.client.set_tag(tracker.run.run_id, "failure", str(error))
            tracker.end("FAILED" if isinstance(error, Exception) else "KILLED")
        raise
    try:
        tracker.end("FINISHED")
    except MlflowException as error:  # the work is complete, so this must not fail it
        logger.warning(f"Warning: cannot mark the MLflow run as finished: {format_error(error)}")


def _convert_to_input(role: str, dataset: Dataset) -> DatasetInput:
    entity = MlflowDataset(
        # The whole path, since MLflow keeps only the first source of each name and digest.
        name=dataset.name[-_MAX_DATASET_NAME_LENGTH:],
        digest=dataset.digest,
        source_type="s3" if dataset.name.startswith("s3://") else "local",
        source=json.dumps({"uri": dataset.name}),
        profile=json.dumps({"breaths": dataset.breath_count}),
    )
    return DatasetInput(entity, [InputTag(MLFLOW_DATASET_CONTEXT, role)])


def _convert_to_params(values: Mapping[str, Any]) -> list[Param]:
    return [Param(key, str(value)) for key, value in values.items()]
