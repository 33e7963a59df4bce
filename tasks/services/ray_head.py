"""A one-node Ray cluster on loopback, behind a token. `tasks.compute.head_process` runs it."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from pathlib import Path
from tempfile import gettempdir, mkdtemp
from typing import NamedTuple

from tasks.retry import RetryPolicy
from tasks.services.service import (
    PYTHON_MODULE,
    START_TIMEOUT_SECONDS,
    Service,
    get_no_proxy_environment,
)
from tasks.settings import get_settings
from tasks.storage.home import ensure_secret_file
from tasks.storage.source_snapshot import write_source
from vpp.errors import RunError

ADDRESS_FILE = "address"
DASHBOARD_URL_FILE = "dashboard-url"
SOURCE_DIRECTORY = "source"

# A Unix socket's path has at most 107 bytes, of which vpp and Ray append up to 85.
_MAX_TEMPORARY_ROOT_BYTES = 22

NODE_ENVIRONMENT = {
    # On a busy machine, Ray's processes need longer to start than its defaults allow.
    "RAY_raylet_start_wait_time_s": "60",
    "RAY_agent_register_timeout_ms": str(1000 * START_TIMEOUT_SECONDS),
    "RAY_worker_register_timeout_seconds": str(START_TIMEOUT_SECONDS),
    # Otherwise, under `uv run`, Ray would upload the working directory.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # Prestarted workers would lack the run's code, so none of them would ever be used.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    # Idle workers that have loaded the matcher are reused by the next stage.
    "RAY_idle_worker_killing_time_threshold_ms": "20000",
}


class Head(NamedTuple):
    service: Service
    state_directory: Path

    def wait_for_address(self, restart: Callable[[Service], None] = Service.start) -> str:
        """Block until the head accepts drivers, and return its address.

        If its start times out, as on a busy machine, the retry policy calls `restart(service)`.
        """
        attempt_indices = count()

        def wait_until_ready() -> None:
            if next(attempt_indices):
                self.service.stop()
                restart(self.service)
            self.service.wait_until_ready()

        def is_transient(error: BaseException) -> bool:
            return isinstance(error, RunError) and self.service.process.poll() == os.EX_TEMPFAIL

        RetryPolicy(
            get_settings().vpp_retry_seconds, is_transient, lambda _: "its agents timed out"
        ).call_operation("start Ray", wait_until_ready)
        return (self.state_directory / ADDRESS_FILE).read_text()

    def describe_dashboard(self) -> str | None:
        """Return the dashboard's URL and the location of its token, or None until it starts."""
        try:
            url = (self.state_directory / DASHBOARD_URL_FILE).read_text()
        except FileNotFoundError:
            return None
        return f"{url}  (token in {get_token_file()})"


def get_token_file() -> Path:
    return ensure_secret_file("ray-token")


def get_client_environment() -> dict[str, str]:
    """Return the variables that a driver needs to connect to an embedded head."""
    return get_no_proxy_environment() | {
        # Despite its name, this is what puts all of Ray's listeners on loopback.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN_PATH": str(get_token_file()),
    }


def create_head(state_directory: Path | None = None) -> Head:
    """Return the unstarted head. `state_directory` is the HOME of Ray's processes.

    Without `state_directory` the head is temporary: it serves only this process's source snapshot,
    and starts its dashboard late.
    """
    temporary_directory = _create_private_temporary_directory()
    mode = "persistent" if state_directory else "temporary"
    if not state_directory:
        state_directory = temporary_directory
        write_source(temporary_directory / SOURCE_DIRECTORY)
    for name in (ADDRESS_FILE, DASHBOARD_URL_FILE):
        (state_directory / name).unlink(missing_ok=True)
    # Ray makes its session root world-writable, so that is a subdirectory of the private one.
    arguments = [mode, str(state_directory), str(temporary_directory / "ray")]
    ready_file = state_directory / (ADDRESS_FILE if mode == "temporary" else DASHBOARD_URL_FILE)
    service = Service(
        "ray",
        [*PYTHON_MODULE, "tasks.compute.head_process", *arguments],
        ready_file.exists,
        get_client_environment() | NODE_ENVIRONMENT | _prepare_home(state_directory),
        temporary_directory=temporary_directory,
    )
    return Head(service, state_directory)


_enclosing_head: ContextVar[Head] = ContextVar("enclosing_head")


@contextmanager
def run_temporary_head() -> Iterator[Head]:
    """Start a head, and yield it without waiting for it. Nested blocks share one head."""
    if enclosing_head := _enclosing_head.get(None):
        yield enclosing_head
        return
    head = create_head()
    with head.service.run_in_background():
        token = _enclosing_head.set(head)
        try:
            yield head
        finally:
            _enclosing_head.reset(token)


def _create_private_temporary_directory() -> Path:
    """Return a new directory with mode 700, whose path is short enough for Ray's sockets."""
    root = get_settings().ray_tmpdir or gettempdir()
    if len(os.fsencode(root)) > _MAX_TEMPORARY_ROOT_BYTES:
        root = "/tmp"
    Path(root).mkdir(parents=True, exist_ok=True)
    return Path(mkdtemp(prefix="vpp-", dir=root))


def _prepare_home(directory: Path) -> dict[str, str]:
    """Return the variables that make `directory` the HOME of Ray's processes.

    Ray probes cloud metadata addresses unless its HOME holds a cluster configuration.
    """
    (directory / "ray_bootstrap_config.yaml").write_text("{}")
    for name in (".aws", ".local"):
        if (Path.home() / name).exists() and not os.path.lexists(directory / name):
            (directory / name).symlink_to(Path.home() / name)
    cache_directory = get_settings().xdg_cache_home or Path.home() / ".cache"  # compiled matcher
    return {"HOME": str(directory), "XDG_CACHE_HOME": str(cache_directory)}
