"""A snapshot of the module that a reference names, and of its local imports. Executes nothing."""

import ast
import json
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from hashlib import sha256
from importlib.util import decode_source, find_spec
from pathlib import Path
from posixpath import normpath, split

from vpp.errors import InputError

MAX_FILE_COUNT = 200
MAX_SOURCE_BYTES = 2_000_000

_REFERENCE = re.compile(r"(.*[^/]\.py|\w+(\.\w+)*):\w+")
_RELATIVE_PATH = re.compile(r"([^/.\\\0]+/)*[^/.\\\0]+\.py")

# Returns the content of the file at a path or URI, or None if there is no such file.
ReadFile = Callable[[str], bytes | None]


@dataclass(frozen=True)
class UserCode:
    """The source behind `reference`, such as my_models.py:Mlp. It needs no file system."""

    reference: str
    module: str  # the dotted name of the module that defines the object
    files: Mapping[str, str] = field(hash=False, repr=False)  # source text, by import path
    # The path or URI that each of `files` was read from. A stored model doesn't keep them.
    origins: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)

    def __post_init__(self) -> None:
        for path, text in self.files.items():
            if not (_RELATIVE_PATH.fullmatch(path) and isinstance(text, str)):
                raise InputError(f"{self.reference}: {path!r} is not the path of a Python module.")

    @cached_property
    def digest(self) -> str:
        """A hash of the files' import paths and contents, wherever they were read from."""
        return sha256(json.dumps(sorted(self.files.items())).encode()).hexdigest()[:32]

    @property
    def object_name(self) -> str:
        return self.reference.rpartition(":")[2]

    def find_file(self, module: str) -> str | None:
        """Return the key in `files` of the dotted name `module`, if it has one."""
        return next((path for path in _list_module_paths(module) if path in self.files), None)

    def has_module(self, module: str) -> bool:
        """Return whether `module` is one of `files`, or a package that holds one."""
        directory = f"{module.replace('.', '/')}/"
        return bool(self.find_file(module)) or any(p.startswith(directory) for p in self.files)


def is_reference(value: object) -> bool:
    """Return whether `value` has the form FILE.py:NAME or PACKAGE.MODULE:NAME."""
    return isinstance(value, str) and bool(_REFERENCE.fullmatch(value))


def read_local_file(path: str) -> bytes | None:
    """The `ReadFile` for local paths."""
    try:
        return Path(path).read_bytes() if Path(path).is_file() else None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def take_snapshot(reference: str, directory: str, read_file: ReadFile) -> UserCode:
    """Return the code of `reference`, whose file or package is relative to `directory`.

    An import is local if it is beside the file, in its package or in `directory`. Any other is a
    library, which every machine must have installed.
    """
    target, read_file = reference.rpartition(":")[0], cache(read_file)
    if target.endswith(".py"):
        origin = _resolve_path(target, directory)
        if read_file(origin) is None:
            raise InputError(f"{reference}: there is no file {origin}.")
        file_directory, file_name = split(origin)
        root, module = file_directory, file_name.removesuffix(".py").replace(".", "_")
        while split(root)[1].isidentifier() and read_file(f"{root}/__init__.py") is not None:
            root, package = split(root)
            module = f"{package}.{module}"
        collector = _Collector(reference, [file_directory, directory], read_file)
        if "." in module:
            collector.package_roots[module.partition(".")[0]] = root
        collector.add_file(_list_module_paths(module)[1], origin)
        collector.add_module(module.rpartition(".")[0])
    else:
        module, collector = target, _Collector(reference, [directory], read_file)
        if not collector.add_module(module):
            package = module.partition(".")[0]
            collector.package_roots[package] = _find_installed_root(package, reference, directory)
            if not collector.add_module(module):
                raise InputError(f"{reference}: package {package} has no source for {module}.")
    return UserCode(reference, module, dict(sorted(collector.files.items())), collector.origins)


class _Collector:
    """Reads modules from `directories`, and then the modules that those import."""

    def __init__(self, reference: str, directories: Sequence[str], read_file: ReadFile) -> None:
        self._reference, self._directories, self._read_file = reference, directories, read_file
        # For a top-level package, the directory that holds it, which may hold libraries too.
        self.package_roots: dict[str, str] = {}
        self.files: dict[str, str] = {}
        self.origins: dict[str, str] = {}

    def add_module(self, module: str) -> bool:
        """Add `module` and its parent packages. Return False if it has no local file."""
        if not module:
            return False
        root = self.package_roots.get(module.partition(".")[0])
        for directory in [root] if root else self._directories:
            for path in _list_module_paths(module):
                if self._read_file(origin := f"{directory.rstrip('/')}/{path}") is not None:
                    self.add_file(path, origin)
                    self.add_module(module.rpartition(".")[0])
                    return True
        return False

    def add_file(self, path: str, origin: str) -> None:
        if path in self.files:
            return
        try:
            text = decode_source(self._read_file(origin) or b"")
            self.files[path], self.origins[path] = text, origin
            self._check_size()
            tree = ast.parse(text, origin)
        except InputError:
            raise
        except (SyntaxError, ValueError) as error:
            details = "".join(traceback.format_exception_only(error)).rstrip()
            raise InputError(f"{self._reference}: cannot parse {origin}.\n{details}") from error
        for module in _list_imports(tree, package=path.split("/")[:-1]):
            self.add_module(module)

    def _check_size(self) -> None:
        byte_count = sum(map(len, self.files.values()))
        if len(self.files) > MAX_FILE_COUNT or byte_count > MAX_SOURCE_BYTES:
            raise InputError(
                f"{self._reference} and its local imports are over the limit of {MAX_FILE_COUNT} "
                f"files or {MAX_SOURCE_BYTES:,} bytes. Install a large package on every machine, "
                "and name a small file that imports it."
            )


def _list_imports(node: ast.AST, package: list[str]) -> Iterator[str]:
    """Yield the dotted names that `node` imports at any depth. Some are not modules."""
    modules = []
    if isinstance(node, ast.Import):
        modules = [alias.name for alias in node.names]
    elif isinstance(node, ast.ImportFrom):
        parts = package[: len(package) + 1 - node.level] if node.level else []
        parts += [node.module] if node.module else []
        modules = [".".join(parts), *(".".join([*parts, alias.name]) for alias in node.names)]
    # A local file never replaces one of these, although it would in a script.
    yield from (m for m in modules if m.partition(".")[0] not in {"vpp", *sys.stdlib_module_names})
    is_main_guard = isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"
    for child in getattr(node, "orelse", []) if is_main_guard else ast.iter_child_nodes(node):
        yield from _list_imports(child, package)


def _list_module_paths(module: str) -> tuple[str, str]:
    stem = module.replace(".", "/")
    return f"{stem}/__init__.py", f"{stem}.py"


def _resolve_path(path: str, directory: str) -> str:
    """Return the absolute path or URI of `path`, which may be relative to `directory`."""
    if "://" in path:
        return path
    if "://" not in directory or path.startswith(("/", "~")):
        return str(Path(directory, Path(path).expanduser()).resolve())
    scheme, _, key = directory.partition("://")
    return f"{scheme}://{normpath(f'{key}/{path}')}"


def _find_installed_root(package: str, reference: str, directory: str) -> str:
    """Return the directory that holds the top-level `package`, without importing it."""
    if package == "__main__" or package in sys.stdlib_module_names:
        raise InputError(f"{reference}: the code must be in a file of your own; got {package}.")
    spec = find_spec(package)
    location = spec and next(iter(spec.submodule_search_locations or []), spec.origin)
    if not location:
        raise InputError(
            f"{reference}: there is no such module in {directory} or on Python's path."
        )
    return str(Path(location).absolute().parent)
