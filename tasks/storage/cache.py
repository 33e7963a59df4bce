"""A cache entry: a stage's output, stored under a hash of everything that computed it.

This one mechanism provides caching, resumption and protection from stale or damaged results.
"""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from shutil import copyfile
from typing import Any, Generic, NamedTuple, Self, TypeVar

from pyarrow import ArrowException

from tasks.storage.checksums import (
    MARKER_FILE,
    DamagedMarkerError,
    Marker,
    format_record_name,
    hash_stored_file,
    parse_records,
)
from tasks.storage.keys import compute_key
from tasks.storage.paths import FileInfo, StoragePath
from vpp.data.ragged import Ragged
from vpp.errors import InputError
from vpp.serialization import hash_file

CACHE_DIRECTORY = "cache"
CHECKPOINT = "checkpoint.safetensors"  # temporary, so never part of a finished entry

logger = logging.getLogger("vpp")


class Verification(NamedTuple):
    """The result of `CacheEntry.verify`."""

    marker: Marker | None  # None if it is missing or damaged
    valid_files: dict[str, FileInfo]
    problems: list[str]  # empty for an entry that is finished and intact, or not started


@dataclass(frozen=True)
class CacheEntry:
    """A directory of checksummed files. It is finished once its marker exists."""

    directory: StoragePath

    @classmethod
    def from_inputs(cls, store: StoragePath, kind: str, *inputs: object) -> Self:
        """Return the `kind` entry of `store` whose key is derived from `inputs` (JSON values)."""
        return cls(store / CACHE_DIRECTORY / kind / compute_key(kind, inputs))

    @property
    def key(self) -> str:
        return self.directory.name

    @property
    def marker(self) -> StoragePath:
        return self.directory / MARKER_FILE

    @contextmanager
    def write_file(self, name: str) -> Iterator[Path]:
        """Yield a local path to write, then store its checksum and, atomically, the file `name`."""
        with (self.directory / name).write_atomically() as path:
            yield path
            (self.directory / format_record_name(name, hash_file(path))).write_text("")

    def write_directory(self, name: str, source: Path) -> None:
        """Copy every file under `source` to this entry's subdirectory `name`."""
        for file in filter(Path.is_file, source.rglob("*")):
            with self.write_file(f"{name}/{file.relative_to(source).as_posix()}") as path:
                copyfile(file, path)

    @contextmanager
    def read_checkpoint(self) -> Iterator[tuple[Path | None, bool]]:
        """Yield the path of a valid checkpoint or None, and whether a written one is unusable."""
        with ExitStack() as stack:
            path = None
            with suppress(FileNotFoundError):
                if (self.directory / CHECKPOINT).exists():
                    path = stack.enter_context((self.directory / CHECKPOINT).open_local_file())
                    checksum = hash_file(path)
            checksums = parse_records(self._list_files()).get(CHECKPOINT, [])
            is_valid = path is not None and checksum in checksums
            yield path if is_valid else None, bool(checksums) and not is_valid

    def mark_finished(self, **metadata: Any) -> None:
        """Write the marker with `metadata` and every file's checksum, and delete any checkpoint."""
        files = self._list_files()
        checksums = parse_records(files)
        checkpoint_checksums = checksums.pop(CHECKPOINT, [])
        if MARKER_FILE in files:  # a repair keeps the checksums of the files that were intact
            with suppress(DamagedMarkerError):
                checksums = self._read_marker().checksums | checksums
        stored_files = {name: files[name] for name in checksums.keys() & files.keys()}
        self._write_marker(Marker(metadata, checksums, {}), stored_files)
        if checkpoint_checksums:
            (self.directory / CHECKPOINT).delete()
        for checksum in checkpoint_checksums:
            (self.directory / format_record_name(CHECKPOINT, checksum)).delete()

    def read_metadata(self) -> dict[str, Any]:
        """Return the metadata that was passed to `mark_finished`."""
        return self._read_marker().metadata

    def try_reuse(self) -> bool:
        """Return whether the entry is finished and intact. If so, reset its age for pruning."""
        marker, valid_files, problems = self.verify()
        if problems:
            logger.warning(f"cache: recomputing {self.directory}: {'; '.join(problems)}")
        if problems or not marker:
            return False
        self._write_marker(marker, valid_files)
        return True

    def verify(self) -> Verification:
        """Return the result of comparing each file, except a checkpoint, with its checksums."""
        files = self._list_files()
        checksums = parse_records(files)
        checksums.pop(CHECKPOINT, None)
        marker, problems = None, []
        if MARKER_FILE in files:
            try:
                marker = self._read_marker()
            except DamagedMarkerError:
                problems.append(f"{MARKER_FILE} is damaged")
        elif checksums:
            problems.append(f"{MARKER_FILE} is missing")
        if marker:
            checksums = {
                name: [*marker_checksums, *checksums.get(name, [])]
                for name, marker_checksums in marker.checksums.items()
            }

        def is_valid_file(name: str) -> bool:
            if name not in files:
                return False
            if marker and marker.etags.get(name) == files[name].revision:
                return True
            return hash_stored_file(self.directory / name, files[name].revision) in checksums[name]

        with ThreadPoolExecutor() as pool:
            validity = dict(zip(checksums, pool.map(is_valid_file, checksums), strict=True))
        problems += [
            f"{name} {'does not match its checksum' if name in files else 'is missing'}"
            for name, is_valid in validity.items()
            if not is_valid
        ]
        valid_files = {name: files[name] for name, is_valid in validity.items() if is_valid}
        return Verification(marker, valid_files, problems)

    def _list_files(self) -> dict[str, FileInfo]:
        return {file.name: file for file in self.directory.walk()}

    def _read_marker(self) -> Marker:
        with self.marker.open_local_file() as path:
            return Marker.parse(path.read_bytes(), self.marker)

    def _write_marker(self, marker: Marker, valid_files: dict[str, FileInfo]) -> None:
        if self.directory.HAS_ETAGS:
            etags = {name: file.revision for name, file in valid_files.items()}
            marker = marker._replace(etags=etags)
        self.marker.write_text(marker.serialize())


Rows = TypeVar("Rows", bound=Ragged)


@dataclass(frozen=True)
class Shards(Generic[Rows]):
    """A cache entry that holds breaths, or values for each breath, in `count` files."""

    entry: CacheEntry
    row_type: type[Rows]
    count: int

    def list_missing(self) -> list[int]:
        """Return the indices of the shards that are absent or damaged."""
        valid_files = self.entry.verify().valid_files
        return [
            index for index in range(self.count) if _format_shard_name(index) not in valid_files
        ]

    def save(self, index: int, rows: Rows) -> None:
        with self.entry.write_file(_format_shard_name(index)) as path:
            rows.save(path)

    def load(self, index: int) -> Rows:
        """Return the shard at `index`. Raise InputError if it is unreadable."""
        file = self.entry.directory / _format_shard_name(index)
        try:
            with file.open_local_file() as path:
                return self.row_type.load(path)
        except (ArrowException, KeyError, OSError, TypeError) as error:
            # Entries of format version 1 have no checksums, so their damage shows only here.
            raise InputError(
                f"Cannot read {file}: {error}. Repeat the run that wrote it."
            ) from error

    def load_all(self) -> Rows:
        """Return the concatenation of all shards, in index order."""
        return self.row_type.concatenate([self.load(index) for index in range(self.count)])


def _format_shard_name(shard_index: int) -> str:
    return f"{shard_index:05}.parquet"
