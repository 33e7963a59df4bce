"""Leases: files that record which processes are using a store.

A prune starts only if no other lease is live, and a run waits for any prune to end.
"""

import re
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from typing import Self

import psutil

from tasks.retry import shorten_retries
from tasks.storage.paths import FileInfo, StoragePath
from vpp.errors import RunError
from vpp.versioning import VersionedModel

LEASE_DIRECTORY = "active"
PRUNE_LEASE_PREFIX = "pruning"
HEARTBEAT_SECONDS = 30
LEASE_TIMEOUT_SECONDS = 600
_START_TOLERANCE_SECONDS = 1.5
_LEASE_NAME = re.compile(rf"(run|{PRUNE_LEASE_PREFIX})-[0-9a-f]{{12}}\.json")


class ProcessIdentity(VersionedModel):
    """A process. The start time distinguishes it from a later process with the same PID."""

    host: str
    pid: int
    started: float  # seconds since boot, so it is unaffected by clock adjustments
    pid_namespace: str | None = None  # None in format version 1, and on systems without one

    @classmethod
    def from_pid(cls, pid: int | None = None) -> Self:
        """Return the identity of the process `pid`, by default the current one."""
        process = psutil.Process(pid)
        started = process.create_time() - psutil.boot_time()
        return cls(
            host=socket.gethostname(),
            pid=process.pid,
            started=started,
            pid_namespace=_get_pid_namespace(),
        )

    @property
    def is_local(self) -> bool:
        """Whether `pid` is valid here. Containers can share a hostname, but not process ids."""
        is_same_namespace = self.pid_namespace in (None, _get_pid_namespace())
        return self.host == socket.gethostname() and is_same_namespace

    def find_process(self) -> psutil.Process | None:
        """Return the process if it is running on this machine, or else None."""
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            start_difference = abs(self.from_pid(self.pid).started - self.started)
            is_same_process = self.is_local and start_difference < _START_TOLERANCE_SECONDS
            if is_same_process and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None


def _get_pid_namespace() -> str | None:
    """Return an identifier of this process's PID namespace that is unique across machines."""
    try:
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot_id}/{Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return None


def list_leases(store: StoragePath) -> tuple[list[FileInfo], list[FileInfo]]:
    """Return the live and the stale leases. Other files in their directory are in neither list."""
    live: list[FileInfo] = []
    stale: list[FileInfo] = []
    for file in (store / LEASE_DIRECTORY).walk():
        if file.is_symlink or not _LEASE_NAME.fullmatch(file.name):
            continue
        # A lease can end between the listing and the reading.
        with suppress(FileNotFoundError, ValueError):
            owner = ProcessIdentity.model_validate_json(
                (store / LEASE_DIRECTORY / file.name).read_text()
            )
            (live if _is_live(owner, file.modified) else stale).append(file)
    return live, stale


def list_live_leases(store: StoragePath) -> set[str]:
    """Return the file names of the live leases in `store`."""
    return {file.name for file in list_leases(store)[0]}


def _is_live(owner: ProcessIdentity, heartbeat_time: float) -> bool:
    if owner.find_process():
        return True
    # A record of format version 1 has no PID namespace, so its PID may be from another one.
    is_known_dead = owner.is_local and owner.pid_namespace == _get_pid_namespace()
    return not is_known_dead and time.time() - heartbeat_time < LEASE_TIMEOUT_SECONDS


@contextmanager
def acquire_lease(store: StoragePath, purpose: str) -> Iterator[StoragePath]:
    """Yield a new lease file in `store`, named after `purpose` and renewed until exit."""
    file = store / LEASE_DIRECTORY / f"{purpose}-{token_hex(6)}.json"
    owner = ProcessIdentity.from_pid().model_dump_json()
    released = threading.Event()

    def send_heartbeats() -> None:
        while not released.wait(HEARTBEAT_SECONDS):
            with suppress(RunError):  # the run's own writes report a persistent outage
                file.write_text(owner)

    file.write_text(owner)
    threading.Thread(target=send_heartbeats, daemon=True).start()
    try:
        yield file
    finally:
        released.set()
        with suppress(RunError), shorten_retries():
            file.delete()


@contextmanager
def acquire_run_lease(store: StoragePath) -> Iterator[StoragePath]:
    """Yield a run's lease file in `store`, once no prune is in progress.

    A run and a prune each write their lease before listing the others, so at least one of them
    detects the conflict.
    """
    with acquire_lease(store, "run") as file:
        while any(name.startswith(PRUNE_LEASE_PREFIX) for name in list_live_leases(store)):
            time.sleep(1)
        yield file
