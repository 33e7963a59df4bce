"""A snapshot of vpp's source, read once, so that workers run the same code that keys hash."""

import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import vpp

PACKAGES = ("vpp", "tasks")

# Much faster than `ast.parse`. A test compares the result with the import graph from grimp.
_IMPORT_STATEMENT = re.compile(r"^ *(?:from ([\w.]+) import (\([^)]*\)|.*)|import ([\w.]+))", re.M)


class Dependencies(NamedTuple):
    paths: frozenset[str]  # relative to the source root, such as vpp/matcher/noise.py
    libraries: frozenset[str]  # top-level import names outside the standard library


@cache
def read_source() -> dict[str, bytes]:
    """Return the content of every file in `PACKAGES`, by path relative to the source root."""
    root = Path(vpp.__file__).parent.parent
    paths = sorted(path for package in PACKAGES for path in (root / package).rglob("*"))
    return {
        path.relative_to(root).as_posix(): path.read_bytes()
        for path in paths
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }


def hash_source(paths: Iterable[str]) -> str:
    """Return the SHA-256 of the names and contents of the source files at `paths`."""
    digest = sha256()
    for path in sorted(paths):
        digest.update(path.encode() + sha256(read_source()[path]).digest())
    return digest.hexdigest()


def get_code_version() -> str:
    """Return vpp's version, with a hash of the whole snapshot as its local suffix."""
    return f"{vpp.__version__}+{hash_source(read_source())[:12]}"


def write_source(directory: Path) -> None:
    """Write the snapshot's files under `directory`."""
    for name, content in read_source().items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def find_dependencies(entry_module: str, excluded_modules: Iterable[str] = ()) -> Dependencies:
    """Return the files and libraries that `entry_module` imports, directly or transitively.

    Imports of `excluded_modules` and their submodules are not followed. A name that matches no
    source file raises ModuleNotFoundError, so that a move can't silently change the result.
    """
    for module in (entry_module, *excluded_modules):
        if not _find_module_path(module):
            raise ModuleNotFoundError(f"No source file in {PACKAGES} matches {module!r}.")
    excluded_prefixes = tuple(f"{module}." for module in excluded_modules)
    paths: set[str] = set()
    libraries = set()
    pending = [entry_module]
    while pending:
        path = _find_module_path(pending.pop())
        if not path or path in paths:
            continue
        paths.add(path)
        for module in _list_imports(path):
            if (top_level := module.partition(".")[0]) not in PACKAGES:
                libraries.add(top_level)
            # The root packages hold only the version, lazy exports and environment defaults.
            elif module not in PACKAGES and not f"{module}.".startswith(excluded_prefixes):
                pending.append(module)
    paths |= _list_package_files(paths)
    return Dependencies(frozenset(paths), frozenset(libraries - sys.stdlib_module_names))


def _find_module_path(module: str) -> str | None:
    stem = module.replace(".", "/")
    candidates = (f"{stem}.py", f"{stem}/__init__.py")
    return next((path for path in candidates if path in read_source()), None)


def _list_imports(path: str) -> Iterator[str]:
    """Yield the dotted names that the file imports at any depth. Some are not modules."""
    text = read_source()[path].decode()
    for package, names, module in _IMPORT_STATEMENT.findall(text):
        yield package or module
        yield from (f"{package}.{name}" for name in re.findall(r"\w+", names))
    if "import_module(" in text:  # a computed name can be any module of the same package
        directory = path.rpartition("/")[0]
        for sibling in read_source():
            if sibling.startswith(f"{directory}/") and sibling.endswith(".py"):
                yield sibling.removesuffix(".py").replace("/", ".")


def _list_package_files(paths: set[str]) -> set[str]:
    """Return the `__init__.py` and the data files of each subpackage that holds one of `paths`."""
    directories = {path.rpartition("/")[0] for path in paths} - set(PACKAGES)
    return {
        path
        for path in read_source()
        if path.rpartition("/")[0] in directories
        if path.endswith("/__init__.py") or not path.endswith(".py")
    }
