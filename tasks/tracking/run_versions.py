"""The registered model versions of finished runs. MLflow is imported only if it is queried."""

import shlex
from collections.abc import Sequence
from concurrent.futures import Future
from importlib import import_module
from threading import Thread
from typing import NamedTuple

from tasks.runs.repository import FinishedRun
from tasks.tracking.uris import (
    CHAMPION_ALIAS,
    format_version_uri,
    get_model_name,
    get_tracking_uri,
    is_new_embedded_database,
    redact_tracking_uri,
)
from vpp.errors import InputError, RunError
from vpp.evaluation.run_record import RunRecord

SHORT_TIMEOUT_SECONDS = 5  # where the versions are optional
LONG_TIMEOUT_SECONDS = 120


class RunVersion(NamedTuple):
    model_name: str
    number: int
    is_champion: bool

    @property
    def uri(self) -> str:
        return format_version_uri(self.model_name, self.number)


def find_run_versions(
    records: Sequence[RunRecord], timeout_seconds: float
) -> dict[str, RunVersion]:
    """Return the version of each of `records` that has one, by the run's name.

    Raise RunError if MLflow fails, or its server doesn't respond within `timeout_seconds`.
    """
    if not records or is_new_embedded_database():
        return {}
    import_module("tasks.tracking.tracker")  # so that the timeout excludes importing MLflow
    if get_tracking_uri().startswith("sqlite:"):  # a file can be slow, but not unreachable
        timeout_seconds = LONG_TIMEOUT_SECONDS
    result: Future[dict[str, RunVersion]] = Future()

    def query_registry() -> None:
        try:
            result.set_result(_query_run_versions(records))
        except Exception as error:
            result.set_exception(error)

    # MLflow retries for minutes, and only a daemon thread lets the process exit meanwhile.
    Thread(target=query_registry, daemon=True).start()
    try:
        return result.result(timeout_seconds)
    except Exception as error:
        reason = str(error) or f"no response within {timeout_seconds:g} s"
        raise RunError(f"Cannot read the model registry: {redact_tracking_uri(reason)}") from error


def require_run_version(run: FinishedRun) -> RunVersion:
    """Return the version that holds the model of `run`. Raise InputError if there is none."""
    run.require_model("be promoted")
    if version := find_run_versions([run.migrated_record], LONG_TIMEOUT_SECONDS).get(run.name):
        return version
    command = shlex.join(["vpp", "register", run.name, "--store", str(run.store)])
    name = get_model_name(demo=run.migrated_record.demo)
    raise InputError(f"Run {run.name} is not a version of the model {name}. First run: {command}")


def _query_run_versions(records: Sequence[RunRecord]) -> dict[str, RunVersion]:
    from tasks.tracking.tracker import create_client
    from tasks.tracking.versions import find_run_version, list_versions

    client, run_versions = create_client(), {}
    for is_demo in {record.demo for record in records}:
        name = get_model_name(demo=is_demo)
        if not (versions := list(list_versions(client, name))):
            continue
        champion = client.get_registered_model(name).aliases.get(CHAMPION_ALIAS)
        for record in records:
            if record.demo == is_demo and (version := find_run_version(versions, record)):
                number = int(version.version)
                run_versions[record.name] = RunVersion(name, number, str(number) == str(champion))
    return run_versions
