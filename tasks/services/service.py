"""A server process under a supervisor: start it, wait until it is ready, stop it."""

import select
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tasks.settings import get_environment, get_settings
from tasks.storage.home import ensure_home_directory
from vpp.errors import RunError

LOOPBACK = "127.0.0.1"
START_TIMEOUT_SECONDS = 180
POLL_INTERVAL_SECONDS = 0.1

# -P keeps the working directory off the import path, where a user's `tasks.py` would shadow ours.
PYTHON_MODULE = [sys.executable, "-P", "-m"]


@dataclass
class Service:
    """A server's command line, its readiness check and its additional environment variables.

    The server inherits `listener`, if there is one, and takes its file descriptor as the last
    argument. This process keeps its own copy open until `stop`, so no other process can bind the
    port and receive the clients' password, even if the server crashes.
    """

    name: str
    command: list[str]
    is_ready: Callable[[], bool]
    environment: dict[str, str] = field(default_factory=dict, repr=False)
    listener: socket.socket | None = None
    temporary_directory: Path | None = None  # the supervisor deletes it after the server stops
    process: subprocess.Popen[bytes] = field(init=False)

    @property
    def log_file(self) -> Path:
        return ensure_home_directory("logs") / f"{self.name}.log"

    def start(self, *, detached: bool = False) -> None:
        """Start the server. Unless `detached`, it stops when this process exits for any reason."""
        descriptors = [self.listener.fileno()] if self.listener else []
        options = [f"--pass-fd={descriptor}" for descriptor in descriptors]
        if detached:
            options.append("--detached")
        if self.temporary_directory:
            options.append(f"--temporary-directory={self.temporary_directory}")
        supervisor = [*PYTHON_MODULE, "tasks.services.supervisor", *options, "--"]
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                [*supervisor, *self.command, *map(str, descriptors)],
                env=get_environment() | self.environment,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=descriptors,
                start_new_session=True,  # Ctrl-C reaches only the run, which then stops servers
            )
        if self.listener:
            arguments = (self.process, self.listener)
            threading.Thread(target=_reject_after_exit, args=arguments, daemon=True).start()

    def wait_until_ready(self) -> None:
        """Block until `is_ready()`. Raise RunError if the server exits or times out first."""
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while not self.is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                last_line = self.log_file.read_text(errors="replace").strip().rpartition("\n")[2]
                raise RunError(f"{self.name} failed to start: {last_line}\nSee {self.log_file}")
            time.sleep(POLL_INTERVAL_SECONDS)

    def stop(self) -> None:
        self.process.terminate()
        self.process.communicate()
        if self.listener:
            with suppress(OSError):  # releases the port even while another thread polls it
                self.listener.shutdown(socket.SHUT_RDWR)
            self.listener.close()

    @contextmanager
    def run_in_background(self) -> Iterator[None]:
        """Start the server on entry, without waiting until it is ready, and stop it on exit."""
        self.start()
        try:
            yield
        finally:
            self.stop()


def bind_listener(preferred_port: int = 0) -> socket.socket:
    """Return a listening loopback socket on `preferred_port`, or on a free port if it is in use."""
    try:
        return socket.create_server((LOOPBACK, preferred_port))
    except OSError:
        return socket.create_server((LOOPBACK, 0))


def get_listener_url(listener: socket.socket) -> str:
    return f"http://{LOOPBACK}:{listener.getsockname()[1]}"


def get_no_proxy_environment() -> dict[str, str]:
    """Return the variables that exempt loopback from any proxy that the user has configured."""
    hosts = get_settings().no_proxy
    hosts = f"{hosts},{LOOPBACK}" if hosts else LOOPBACK
    return {"no_proxy": hosts, "NO_PROXY": hosts}


def _reject_after_exit(process: subprocess.Popen[bytes], listener: socket.socket) -> None:
    """After `process` exits, close each new connection, so that clients fail instead of waiting."""
    process.wait()
    with suppress(OSError, ValueError):  # `stop` has closed the listener
        while True:
            if select.select([listener], [], [], POLL_INTERVAL_SECONDS)[0]:
                listener.accept()[0].close()
