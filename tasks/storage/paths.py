"""The interface to files and directories, on the local file system or in S3."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from shutil import copyfile
from tempfile import TemporaryDirectory
from typing import ClassVar, NamedTuple, Self


class FileInfo(NamedTuple):
    name: str  # relative to the listed directory, with forward slashes
    size: int  # bytes
    modified: float  # seconds since the epoch
    revision: str  # changes whenever the file is written
    is_symlink: bool = False


@dataclass(frozen=True)
class StoragePath(ABC):
    """An absolute path or s3:// URI. The `/` operator appends a name."""

    # Whether an unchanged `FileInfo.revision` proves unchanged content. A local disk's doesn't.
    HAS_ETAGS: ClassVar[bool] = False

    text: str

    def __str__(self) -> str:
        return self.text

    def __truediv__(self, name: str) -> Self:
        return replace(self, text=f"{self.text}/{name}")

    @property
    def name(self) -> str:
        return self.text.rpartition("/")[2]

    @abstractmethod
    def exists(self) -> bool:
        """Return whether this path is an existing file. A directory gives False."""

    @abstractmethod
    def open_local_file(self) -> AbstractContextManager[Path]:
        """Yield the path of a local file with this file's name and content."""

    @abstractmethod
    def read_range(self, offset: int, byte_count: int) -> bytes:
        """Return up to `byte_count` bytes from `offset`, which must be inside the file."""

    @contextmanager
    def open_local_directory(self) -> Iterator[Path]:
        """Yield the path of a local directory that holds this directory's files."""
        with TemporaryDirectory(prefix="vpp-") as temporary_directory:
            for file in self.walk():
                copy_path = Path(temporary_directory, file.name)
                copy_path.parent.mkdir(parents=True, exist_ok=True)
                with (self / file.name).open_local_file() as source:
                    copyfile(source, copy_path)
            yield Path(temporary_directory)

    @abstractmethod
    def write_atomically(self) -> AbstractContextManager[Path]:
        """Yield a local path to write. It atomically replaces this file if the block succeeds."""

    @abstractmethod
    def walk(self) -> Iterator[FileInfo]:
        """Yield every file under this directory, recursively."""

    @abstractmethod
    def delete(self) -> None:
        """Delete this file if it exists."""

    @abstractmethod
    def delete_directory(self) -> None:
        """Delete this directory recursively."""

    @abstractmethod
    def delete_empty_directory(self) -> None:
        """Delete this directory if it is empty."""

    @abstractmethod
    def check_readable(self) -> None:
        """Raise InputError, without retrying, if this path is unreachable or unreadable."""

    @abstractmethod
    def check_writable(self) -> None:
        """Raise InputError, without retrying, if files cannot be created in this directory."""

    def read_text(self) -> str:
        with self.open_local_file() as path:
            return path.read_text(encoding="utf-8")

    def write_text(self, text: str) -> None:
        with self.write_atomically() as path:
            path.write_text(text, encoding="utf-8")

    def copy_to(self, destination: "StoragePath") -> None:
        with self.open_local_file() as source, destination.write_atomically() as copy_path:
            copyfile(source, copy_path)

    def copy_directory_to(self, destination: "StoragePath") -> None:
        for file in self.walk():
            (self / file.name).copy_to(destination / file.name)
