"""Paths on the local file system, and the modes of the files that vpp creates in a store."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import NamedTuple

from tasks.storage.paths import FileInfo, StoragePath
from vpp.errors import InputError, RunError

PARTIAL_DIRECTORY_PREFIX = ".partial-"
_SHARED_BITS = stat.S_ISGID | stat.S_IWGRP


class FileModes(NamedTuple):
    directory: int
    file: int


PRIVATE_MODES = FileModes(directory=0o700, file=0o600)
GROUP_MODES = FileModes(directory=0o2770, file=0o660)


@dataclass(frozen=True)
class LocalPath(StoragePath):
    # Inside a store, the root's mode determines the modes of new files; elsewhere the umask does.
    store_root: Path | None = field(default=None, repr=False, compare=False)

    @property
    def path(self) -> Path:
        return Path(self.text)

    def exists(self) -> bool:
        return self.path.is_file()

    @contextmanager
    def open_local_file(self) -> Iterator[Path]:
        yield self.path

    open_local_directory = open_local_file

    def read_range(self, offset: int, byte_count: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(offset)
            return file.read(byte_count)

    @contextmanager
    def write_atomically(self) -> Iterator[Path]:
        try:
            self._create_directory(self.path.parent)
            # Beside the target, because a rename is atomic only within one file system.
            with TemporaryDirectory(
                prefix=PARTIAL_DIRECTORY_PREFIX, dir=self.path.parent
            ) as temporary_directory:
                partial_file = Path(temporary_directory, self.name)
                yield partial_file
                with partial_file.open("rb") as file:
                    os.fsync(file.fileno())
                if self.store_root:
                    set_mode(partial_file, get_store_modes(self.store_root).file)
                elif self.exists():
                    copy_permissions(self.path, partial_file)
                partial_file.replace(self.path)
        except OSError as error:
            raise RunError(f"Cannot write {self}: {error.strerror or error}") from error

    def walk(self) -> Iterator[FileInfo]:
        for directory, _, names in os.walk(self.path):
            for path in (Path(directory, name) for name in names):
                with suppress(OSError):  # deleted by another process, or a broken link
                    status = path.stat()
                    yield FileInfo(
                        name=path.relative_to(self.path).as_posix(),
                        size=status.st_size,
                        modified=status.st_mtime,
                        revision=f"{status.st_ino}-{status.st_size}-{status.st_ctime_ns}",
                        is_symlink=path.is_symlink(),
                    )

    def delete(self) -> None:
        self.path.unlink(missing_ok=True)

    def delete_directory(self) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self.path)

    def delete_empty_directory(self) -> None:
        with suppress(OSError):
            self.path.rmdir()

    def check_readable(self) -> None:
        if self.path.exists() and not os.access(self.path, os.R_OK):
            raise InputError(f"Cannot read {self}: permission denied.")

    def check_writable(self) -> None:
        try:
            self._create_directory(self.path)
            TemporaryFile(dir=self.path).close()
        except OSError as error:
            raise InputError(f"Cannot write in {self}: {error.strerror}.") from error

    def _create_directory(self, path: Path) -> None:
        if self.store_root:
            modes = get_store_modes(self.store_root)
            create_directory(path, modes.directory)
        else:
            path.mkdir(parents=True, exist_ok=True)


def get_store_modes(store_root: Path) -> FileModes:
    """Return `GROUP_MODES` if `store_root` is setgid and group-writable, else `PRIVATE_MODES`."""
    is_shared = store_root.is_dir() and store_root.stat().st_mode & _SHARED_BITS == _SHARED_BITS
    return GROUP_MODES if is_shared else PRIVATE_MODES


def create_directory(path: Path, mode: int) -> None:
    """Create `path` and its missing parents with exactly `mode`. Existing ones keep theirs."""
    if not path.parent.exists():
        create_directory(path.parent, mode)
    with suppress(FileExistsError):
        path.mkdir(mode)
        set_mode(path, mode)  # mkdir applies the umask and inherits the setgid bit


def set_mode(path: Path, mode: int) -> None:
    """Set the `mode` of `path`. Ignore failure, as on FAT or for another user's file."""
    with suppress(OSError):
        path.chmod(mode)


def copy_permissions(source: Path, destination: Path) -> None:
    """Give `destination` the mode of `source` and, where permitted, its group and owner."""
    status = source.stat()
    with suppress(OSError):
        os.chown(destination, -1, status.st_gid)
        os.chown(destination, status.st_uid, -1)
    set_mode(destination, stat.S_IMODE(status.st_mode))
