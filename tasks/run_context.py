"""The store, cluster and MLflow run that a flow's stages share, and the stage decorator."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from datetime import UTC, datetime
from functools import cached_property, wraps
from importlib import import_module
from secrets import token_hex
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext
from prefect.logging.handlers import APILogHandler
from prefect.utilities.urls import url_for

from tasks.compute.cluster import Cluster
from tasks.compute.device import Device
from tasks.progress import logger
from tasks.runs.inputs import RunInputs
from tasks.storage import StoragePath
from tasks.storage.leases import acquire_run_lease
from tasks.tracking.run_metadata import Params, RunMetadata
from tasks.tracking.source_tags import read_source_tags
from tasks.tracking.uris import is_new_embedded_database, redact_credentials
from vpp.errors import RunError
from vpp.evaluation.durations import format_duration

# MLflow takes seconds to import, so that can wait until the first trial trains.
if TYPE_CHECKING:
    from tasks.tracking.tracker import Tracker

_PUBLISH_MODULES = ("tasks.tracking.registration", "vpp.matcher.precision_report")


class RunContext:
    """The state of one flow run. `exit_stack` releases its lease, cluster and MLflow run."""

    def __init__(
        self, label: str, store: StoragePath, device: Device, exit_stack: ExitStack
    ) -> None:
        self.start_time = datetime.now(UTC)
        self.name = f"{self.start_time:%Y%m%d-%H%M%S}-{label}-{token_hex(2)}"
        self.store = store
        self.device = device
        self.timings: dict[str, float] = {}  # seconds, by stage name
        self._exit_stack = exit_stack
        self._lease = exit_stack.enter_context(acquire_run_lease(store))
        self._metadata: RunMetadata | None = None
        self.cluster = Cluster(self.name, device, self._lease, exit_stack)

    def start_tracking(self, params: Params, inputs: RunInputs) -> None:
        """Start the MLflow run with `params` and `inputs`, or defer that if the database is new."""
        entry_point, recipe, description = "vpp", None, ""
        if context := FlowRunContext.get():
            assert context.flow and context.flow_run
            entry_point, recipe = context.flow.name, (context.parameters or {}).get("recipe")
            if url := url_for("flow-run", obj_id=context.flow_run.id):
                description = f"[Open in Prefect]({redact_credentials(url)})"
        source_tags = read_source_tags(entry_point, recipe)
        self._metadata = RunMetadata(params, inputs.datasets_by_role, source_tags, description)
        # A new database takes seconds to create, which can overlap the first trial.
        if not is_new_embedded_database() and (url := self.tracker.ui_url):
            logger.info(f"MLflow: {url}")

    @cached_property
    def tracker(self) -> "Tracker":
        """The MLflow run, which is created on first use."""
        from tasks.tracking.tracker import track_run

        for name in _PUBLISH_MODULES:  # in a new home, this runs while the first trial trains
            import_module(name)
        return self._exit_stack.enter_context(
            track_run(self.name, self.store, self._lease, self._metadata)
        )

    def ensure_tracked(self) -> None:
        """Create the MLflow run that `start_tracking` deferred, if any. Never raises."""
        with suppress(Exception):  # which would mask the failure that ends the run
            if self._metadata:
                _ = self.tracker


@contextmanager
def open_run(label: str, store: StoragePath, device: Device) -> Iterator[RunContext]:
    """Yield a run whose name includes `label`. On exit, end its MLflow run and stop its cluster."""
    try:
        with _forward_logs_to_prefect(), ExitStack() as exit_stack:
            run = RunContext(label, store, device, exit_stack)
            _rename_flow_run(run.name)
            try:
                yield run
            except Exception:
                run.ensure_tracked()
                raise
    except OSError as error:
        raise RunError(str(error)) from error
    except Exception as error:
        from mlflow.exceptions import MlflowException

        if isinstance(error, MlflowException):
            raise RunError(f"MLflow failed: {error.message}") from error
        raise


Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
StageFunction = Callable[Concatenate[RunContext, Arguments], Result]


def define_stage(
    name: str,
) -> Callable[[StageFunction[Arguments, Result]], StageFunction[Arguments, Result]]:
    """Return a decorator that makes a function a timed Prefect task.

    `name` identifies the stage in Prefect, the log, run.json's timings and MLflow's metrics.
    """

    def create_task(function: StageFunction[Arguments, Result]) -> StageFunction[Arguments, Result]:
        @wraps(function)
        def run_timed(run: RunContext, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            start_time = time.monotonic()
            result = function(run, *args, **kwargs)
            run.timings[name] = time.monotonic() - start_time
            logger.info(f"{name}: done in {format_duration(run.timings[name])}")
            return result

        # Results are cached in the store, so Prefect's own cache is disabled.
        decorator = task(name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False)
        return decorator(run_timed)

    return create_task


def _rename_flow_run(name: str) -> None:
    """Rename the current Prefect flow run, if any. Its own hook runs before `name` is known."""
    if (context := FlowRunContext.get()) and context.flow_run:
        context.client.set_flow_run_name(context.flow_run.id, name)
        context.flow_run.name = name


class _FlowLogHandler(APILogHandler):
    """Also handles the records of threads, which don't inherit the flow's run and settings."""

    def __init__(self) -> None:
        super().__init__()
        self._flow_context = copy_context()

    def emit(self, record: logging.LogRecord) -> None:
        context = copy_context() if FlowRunContext.get() else self._flow_context.copy()
        context.run(super().emit, record)


@contextmanager
def _forward_logs_to_prefect() -> Iterator[None]:
    handler = _FlowLogHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
