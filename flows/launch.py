"""Run a flow against the servers that the environment names, or against embedded ones."""

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from importlib import import_module
from typing import Any

from flows.requests import REQUEST_TYPES, Parameters
from tasks.bootstrap import LIBRARY_DEFAULTS, override_environment
from tasks.progress import logger, show_progress, show_spinner
from tasks.services import prefect_server, ray_head
from tasks.services.prefect_profile import describe_unused_profile
from tasks.services.proxies import list_unused_socks_variables
from tasks.settings import get_settings
from tasks.tracking.uris import is_new_embedded_database
from vpp.errors import InputError, RunError

DRAIN_TIMEOUT_SECONDS = 5

# The environment and Ray's connection belong to the process, so it runs one flow at a time.
_flow_lock = threading.RLock()


def run_flow(name: str, parameters: Parameters) -> Any:
    """Return the result of the flow `flows.<name>.<name>`, imported while the servers start.

    `parameters` must hold every parameter of the flow.
    """
    with prepare_flow_run(name, parameters) as wait_for_services:
        flow = getattr(import_module(f"flows.{name}"), name)
        wait_for_services()
        return flow.run_with_current_settings(**parameters)


@contextmanager
def prepare_flow_run(name: str, parameters: Parameters) -> Iterator[Callable[[], None]]:
    """Validate and read the inputs of the flow `name`, and only then `start_flow_services`."""
    with _flow_lock, ExitStack() as exit_stack:
        exit_stack.enter_context(override_environment({}, LIBRARY_DEFAULTS))
        needs_ray = True
        if request_type := REQUEST_TYPES.get(name):
            try:
                needs_ray = exit_stack.enter_context(request_type.prepare(parameters)).needs_ray()
            except OSError as error:
                raise RunError(str(error)) from error
        yield exit_stack.enter_context(start_flow_services(prestart_ray=needs_ray))


@contextmanager
def start_flow_services(*, prestart_ray: bool = True) -> Iterator[Callable[[], None]]:
    """Start the embedded servers that a flow needs, and yield a function that waits for them.

    On exit they stop, and the environment, logging and Prefect's settings are restored.

    Args:
        prestart_ray: Start Ray alongside Prefect, instead of when a stage first needs it.
    """
    with _flow_lock, ExitStack() as exit_stack:
        settings = get_settings()
        unset_proxies = dict.fromkeys(list_unused_socks_variables())
        exit_stack.enter_context(override_environment(unset_proxies, LIBRARY_DEFAULTS))
        exit_stack.enter_context(redirect_stdout(sys.stderr))
        exit_stack.enter_context(show_progress())
        logger.info("Starting...")
        wait_for_prefect = None
        if not settings.prefect_api_url:
            if notice := describe_unused_profile():
                logger.info(f"Prefect: {notice}")
            wait_for_prefect = exit_stack.enter_context(prefect_server.run_temporary_server())
        starts_ray = prestart_ray and not settings.ray_address
        if starts_ray:
            exit_stack.enter_context(ray_head.run_temporary_head())
        exit_stack.enter_context(_configure_prefect_client())
        # Prefect's logs still reach its server; the terminal is for progress.
        exit_stack.enter_context(
            _set_console_level(settings.prefect_logging_handlers_console_level)
        )

        def wait_for_services() -> None:
            with show_spinner("Starting"):
                _preload_libraries(with_ray=starts_ray)
                if wait_for_prefect:
                    wait_for_prefect()

        yield wait_for_services


def _preload_libraries(*, with_ray: bool) -> None:
    """Load what the stages need before training, while the servers start."""
    if with_ray:
        import_module("tasks.compute.tune_runner")
    if not is_new_embedded_database():  # which is created while the first trial trains
        from tasks.tracking.tracker import create_client

        import_module("tasks.tracking.registration")
        create_client()


@contextmanager
def _configure_prefect_client() -> Iterator[None]:
    """Replace the settings that Prefect read on import with those in the environment now."""
    from prefect.context import SettingsContext, get_settings_context
    from prefect.exceptions import PrefectHTTPStatusError
    from prefect.settings import Settings

    _drain_prefect_queues()  # the caller's earlier flows may have left them on another server
    with SettingsContext(profile=get_settings_context().profile, settings=Settings()):
        try:
            yield
        except PrefectHTTPStatusError as error:
            if error.response.status_code not in (401, 403):
                raise
            raise InputError(
                f"Prefect rejected the credentials with HTTP status {error.response.status_code}. "
                "Check PREFECT_API_AUTH_STRING or PREFECT_API_KEY."
            ) from error
        finally:
            _drain_prefect_queues()  # or they would keep calling a stopped server


def _drain_prefect_queues() -> None:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=DRAIN_TIMEOUT_SECONDS)
    EventsWorker.drain_all(timeout=DRAIN_TIMEOUT_SECONDS)


@contextmanager
def _set_console_level(level: str) -> Iterator[None]:
    import prefect.main  # noqa: F401  (installs the handler)
    from prefect.logging.handlers import PrefectConsoleHandler

    with ExitStack() as exit_stack:
        for handler in logging.getLogger().handlers:
            if isinstance(handler, PrefectConsoleHandler):
                exit_stack.callback(handler.setLevel, handler.level)
                handler.setLevel(level)
        yield
