"""Replacement of a saved model in a user's directory, which keeps every other file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from vpp.errors import InputError
from vpp.inference.manifest import MANIFEST_FILE_NAME, Manifest
from vpp.serialization import hash_file
from vpp.store import MODEL, RECORD


@contextmanager
def replace_model_files(directory: Path) -> Iterator[Path]:
    """Yield an empty directory to save a model in, then move its files to `directory`.

    Raise InputError, and change nothing, if that would replace a file that vpp didn't write.
    """
    if directory.name == MODEL and (directory.parent / RECORD).exists():
        raise InputError(f"{directory} is the model of a finished run. Choose another directory.")
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot create the directory {directory}: {error.strerror}.") from error
    with TemporaryDirectory(prefix=".vpp-", dir=directory) as temporary_directory:
        source = Path(temporary_directory)
        yield source
        names = {
            path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()
        }
        owned_names = _list_model_files(directory)
        for name in sorted(names - owned_names):
            if (path := directory / name).exists() or path.is_symlink():
                raise InputError(
                    f"{path} exists and is not part of a model that vpp saved. Move it, or choose "
                    "another directory."
                )
        for name in sorted(names, key=lambda name: name == MANIFEST_FILE_NAME):  # which is last
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (source / name).replace(directory / name)
    for name in owned_names - names:
        (directory / name).unlink()


def _list_model_files(directory: Path) -> set[str]:
    """Return the names of the files of the model in `directory` that are as vpp wrote them."""
    try:
        manifest = Manifest.load(directory)
    except InputError:
        return set()
    if manifest.checksums is None:  # format version 1
        return {MANIFEST_FILE_NAME, *manifest.member_file_names}
    return {MANIFEST_FILE_NAME} | {
        name
        for name, checksum in manifest.checksums.items()
        # A manifest from elsewhere could list a path outside `directory`.
        if (path := directory / name).resolve().is_relative_to(directory.resolve())
        if path.is_file() and hash_file(path) == checksum
    }
