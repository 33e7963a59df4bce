"""Access to user-specified input files, and protection of existing files from outputs."""

import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tasks.storage import LocalPath, StoragePath, resolve_storage_path
from vpp.errors import InputError
from vpp.tables import read_column_names

_MAX_RECIPE_BYTES = 1 << 20


@contextmanager
def open_input_file(path: str | Path) -> Iterator[Path]:
    """Yield a local path for the file at `path`, or raise InputError if it cannot be read."""
    source = resolve_storage_path(path)
    source.check_readable()
    if not source.exists():
        is_directory = isinstance(source, LocalPath) and source.path.is_dir()
        reason = "expected a file, found a directory" if is_directory else "no such file"
        raise InputError(f"{path}: {reason}.")
    with source.open_local_file() as local_path:
        yield local_path


class OutputKind(NamedTuple):
    """A type of output file. A command replaces an existing one without `force`."""

    description: str
    recognize_file: Callable[[Path], bool]


def _create_table_kind(description: str, *column_names: str) -> OutputKind:
    return OutputKind(description, lambda path: read_column_names(path) == list(column_names))


def _is_tuned_recipe(path: Path) -> bool:
    with path.open("rb") as file:
        content = file.read(_MAX_RECIPE_BYTES)
    return all(re.search(line, content, re.M) for line in (rb"^name: .+-tuned$", rb"^networks:$"))


def _is_prediction_table(path: Path) -> bool:
    columns = ["id", "pressure"]
    return read_column_names(path) in (columns, [*columns, "method", "lower", "upper"])


PREDICTIONS = OutputKind("a table of predictions", _is_prediction_table)
MATCHES = _create_table_kind("a table of matches", "id", "pressure", "method", "kp", "ki", "target")
TUNED_RECIPE = OutputKind("a recipe that `vpp tune` wrote", _is_tuned_recipe)


def check_output(
    path: str | Path,
    inputs: Iterable[str | Path | None] = (),
    *,
    kind: OutputKind | None = None,
    force: bool = False,
) -> StoragePath:
    """Return `path` resolved, or raise InputError if an output must not be written there.

    An existing file needs `force` unless it is writable, and empty or of this `kind`. Even
    `force` never replaces one of `inputs`, nor a file of another kind in an input directory.
    """
    target = resolve_storage_path(path)
    sources = [resolve_storage_path(source) for source in inputs if source]
    if any(_is_same_file(target, source) for source in sources):
        raise InputError(f"{path} is also an input. Choose another file for the output.")
    if isinstance(target, LocalPath) and target.path.exists() and not target.exists():
        raise InputError(f"{path} is a directory or a device. The output must be a regular file.")
    resolve_storage_path(f"{target.text.rpartition('/')[0]}/").check_writable()
    if not target.exists():
        return target
    is_replaceable = _is_empty_or_of_kind(target, kind)
    for source in sources:
        if not is_replaceable and _contains_file(source, target):
            raise InputError(
                f"{path} is in {source}, so it is also an input. "
                "Choose another file for the output."
            )
    if not force and (not is_replaceable or _is_read_only(target)):
        reason = "read-only" if is_replaceable else f"not {kind.description if kind else 'empty'}"
        raise InputError(
            f"{path} exists and is {reason}. Choose another output, or replace it with "
            "--force (`force` for a flow)."
        )
    return target


def _is_empty_or_of_kind(file: StoragePath, kind: OutputKind | None) -> bool:
    with file.open_local_file() as path:
        if not path.stat().st_size:
            return True
        return kind is not None and os.access(path, os.R_OK) and kind.recognize_file(path)


def _is_read_only(file: StoragePath) -> bool:
    if not isinstance(file, LocalPath):
        return False
    # For root, `os.access` ignores the mode.
    return not (file.path.stat().st_mode & stat.S_IWUSR and os.access(file.path, os.W_OK))


def _contains_file(directory: StoragePath, file: StoragePath) -> bool:
    if file.text.startswith(f"{directory.text.rstrip('/')}/"):
        return True
    if not (isinstance(directory, LocalPath) and directory.path.is_dir()):
        return False
    # The directory can hold a link to the file.
    return any(_is_same_file(directory / child.name, file) for child in directory.path.glob("*"))


def _is_same_file(first: StoragePath, second: StoragePath) -> bool:
    if isinstance(first, LocalPath) and isinstance(second, LocalPath):
        # By inode, since names can differ in case alone or be links.
        return first.exists() and second.exists() and first.path.samefile(second.path)
    return first == second
