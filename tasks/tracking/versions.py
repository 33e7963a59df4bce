"""Lookup of registered model versions and their provenance."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from tasks.runs.repository import RUNS, FinishedRun, find_run
from tasks.storage import StoragePath
from tasks.tracking.provenance import Provenance
from vpp.errors import InputError, RunError
from vpp.evaluation.run_record import RunRecord


def list_versions(client: MlflowClient, name: str) -> Iterator[ModelVersion]:
    """Yield every version of the model `name`, with its tags."""
    # Unity Catalog accepts only this filter. MLflow's filters have no escape for a quote.
    name_filter = f'name="{name}"' if "'" in name else f"name='{name}'"
    page_token = None
    while True:
        page = client.search_model_versions(name_filter, max_results=1000, page_token=page_token)
        for version in page:
            has_tags = isinstance(version.tags, dict)  # Unity Catalog's search results have none
            yield version if has_tags else client.get_model_version(name, version.version)
        if not (page_token := page.token):
            return


def format_model_key(record: RunRecord) -> str:
    """Return the tag that identifies the model of `record`, which a repeated run shares."""
    return f"{record.model_key or record.name}-{record.code_version}"


def find_run_version(versions: Iterable[ModelVersion], record: RunRecord) -> ModelVersion | None:
    """Return the one of `versions` that holds the model of `record`, if any."""
    key = format_model_key(record)
    for version in versions:
        if version.tags.get("run") == record.name or version.tags.get("model_key") == key:
            return version
    return None


def get_provenance(client: MlflowClient, version: ModelVersion, store: StoragePath) -> Provenance:
    """Return the provenance of `version`, from its tags.

    Release 0.1.0 wrote no `simulated` tag, so its run's training data is examined, in `store` or in
    the run's original store.
    """
    if "simulated" in version.tags:
        return Provenance.from_tags(version.tags)
    provenance = Provenance.from_tags(_get_run_params(client, version) | version.tags)
    if run := find_version_run(client, version, store):
        with suppress(InputError):
            return provenance._replace(simulated=run.migrated_record.simulated)
    return provenance


def find_version_run(
    client: MlflowClient, version: ModelVersion, store: StoragePath
) -> FinishedRun | None:
    """Return the run that registered `version`, from `store` or from the store that it ran in."""
    if not (name := version.tags.get("run")):
        return None
    for directory in (store / RUNS / name, _get_run_params(client, version).get("results")):
        with suppress(InputError, RunError, OSError):  # another user's store may be unreachable
            if directory and (run := find_run(str(directory))):
                return run
    return None


def _get_run_params(client: MlflowClient, version: ModelVersion) -> dict[str, str]:
    if version.run_id:
        with suppress(MlflowException):  # the MLflow run may have been deleted
            return client.get_run(version.run_id).data.params
    return {}
