"""A store's disk usage, and the removal of unused cache entries and stale leases."""

import re
import time
from collections import defaultdict
from contextlib import nullcontext
from pathlib import PurePosixPath
from typing import NamedTuple

from tasks.runs.repository import BATCHES, RUNS, list_referenced_entries
from tasks.storage.cache import CACHE_DIRECTORY
from tasks.storage.checksums import MARKER_FILE, is_record_name
from tasks.storage.keys import ENTRY_MODULES, KEY_LENGTH
from tasks.storage.leases import LEASE_DIRECTORY, PRUNE_LEASE_PREFIX, acquire_lease, list_leases
from tasks.storage.ownership import select_owned_files
from tasks.storage.paths import FileInfo, StoragePath

LEASE_KIND = "leases"
_KEY = re.compile(f"[0-9a-f]{{{KEY_LENGTH}}}")


class StorageUsage(NamedTuple):
    """The files of one run, one cache entry or one lease."""

    path: str  # relative to the store
    kind: str
    files: list[FileInfo]  # named relative to `path`; a lease's has the name of the lease

    @property
    def size(self) -> int:
        """The total size in bytes."""
        return sum(file.size for file in self.files)

    @property
    def last_used(self) -> float:
        """The latest modification time, in seconds since the epoch."""
        return max(file.modified for file in self.files)


class StoreBusyError(Exception):
    """A run is in progress, and may need any cache entry."""


def list_usage(store: StoragePath) -> list[StorageUsage]:
    """Return the usage of every run, batch and cache entry in `store`."""
    results = [
        StorageUsage(f"{kind}/{name}", kind, files)
        for kind in (RUNS, BATCHES)
        for name, files in _group_by_subdirectory(store / kind).items()
    ]
    return results + _list_cache_entries(store)


def prune_store(
    store: StoragePath, unused_seconds: float, *, dry_run: bool = False
) -> list[StorageUsage]:
    """Remove and return stale leases, and cache entries not used for `unused_seconds`.

    Entries that a finished run refers to stay, and so does every file that vpp didn't write.
    """
    with nullcontext() if dry_run else acquire_lease(store, PRUNE_LEASE_PREFIX) as own_lease:
        live, stale = list_leases(store)
        if any(store / LEASE_DIRECTORY / file.name != own_lease for file in live):
            raise StoreBusyError
        cutoff = time.time() - unused_seconds
        referenced = list_referenced_entries(store)
        entries = [
            entry
            for entry in _list_cache_entries(store)
            if entry.last_used <= cutoff and entry.path not in referenced
        ]
        if not dry_run:
            for entry in entries:
                _remove_cache_entry(store / entry.path, entry.files)
            for file in stale:
                (store / LEASE_DIRECTORY / file.name).delete()
    return entries + [
        StorageUsage(f"{LEASE_DIRECTORY}/{file.name}", LEASE_KIND, [file]) for file in stale
    ]


def _list_cache_entries(store: StoragePath) -> list[StorageUsage]:
    entries = []
    for kind in ENTRY_MODULES:
        for key, files in _group_by_subdirectory(store / CACHE_DIRECTORY / kind).items():
            path = f"{CACHE_DIRECTORY}/{kind}/{key}"
            if _KEY.fullmatch(key) and (owned_files := select_owned_files(store / path, files)):
                is_checkpoint = kind == "trials" and all(
                    file.name != MARKER_FILE for file in owned_files
                )
                label = "checkpoints" if is_checkpoint else kind
                entries.append(StorageUsage(path, label, owned_files))
    return entries


def _group_by_subdirectory(directory: StoragePath) -> dict[str, list[FileInfo]]:
    groups = defaultdict(list)
    for file in sorted(directory.walk()):
        subdirectory, _, name = file.name.partition("/")
        if name:
            groups[subdirectory].append(file._replace(name=name))
    return groups


def _remove_cache_entry(directory: StoragePath, files: list[FileInfo]) -> None:
    # The marker first and the checksum records last: what an interrupted prune leaves is then
    # unfinished, and still identifiable as vpp's.
    for file in sorted(
        files, key=lambda file: (file.name != MARKER_FILE, is_record_name(file.name))
    ):
        (directory / file.name).delete()
    parents = {parent for file in files for parent in PurePosixPath(file.name).parents}
    for parent in sorted(parents, reverse=True):
        (directory / str(parent)).delete_empty_directory()
