"""Zip archives."""

import lzma
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from zipfile import BadZipFile, ZipFile, ZipInfo

from vpp.errors import InputError
from vpp.tables import limits
from vpp.tables.columns import sanitize_text


@contextmanager
def open_archive(path: Path, name: str) -> Iterator[ZipFile]:
    """Yield the archive at `path`, converting zip errors to an InputError that cites `name`."""
    try:
        with ZipFile(path) as archive:
            yield archive
    except (BadZipFile, EOFError, NotImplementedError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"{name} can't be read as a zip file: {sanitize_text(error)}.") from error


def list_files(archive: ZipFile) -> list[ZipInfo]:
    """Return the members of `archive`, except directories and hidden files such as macOS's."""
    return [
        member
        for member in archive.infolist()
        if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")
    ]


def check_members(members: list[ZipInfo], name: str, max_bytes: int = limits.MAX_BYTES) -> None:
    """Raise InputError if `members` are encrypted, exceed `max_bytes` or expand too much."""
    if any(member.flag_bits & 1 for member in members):
        raise InputError(f"{name} is encrypted. Extract it with its password first.")
    byte_count = sum(member.file_size for member in members)
    limits.check_byte_count(byte_count, name, max_bytes)
    compressed_bytes = sum(member.compress_size for member in members)
    limits.check_expansion(compressed_bytes, byte_count, limits.ZIP_EXPANSION_THRESHOLD_BYTES, name)


def extract_member(archive: ZipFile, member: ZipInfo, directory: Path, name: str) -> Path:
    """Extract `member` of the archive called `name` into `directory`, and return its path."""
    check_members([member], f"{sanitize_text(member.filename)} in {name}")
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / PurePosixPath(member.filename).name
    with archive.open(member) as source, path.open("wb") as target:
        shutil.copyfileobj(source, target)
    return path
