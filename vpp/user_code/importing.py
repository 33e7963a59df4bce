"""Import of a snapshot as a private package, and tracebacks of the errors that it raises.

The package is named after the snapshot's digest, so that one process can hold several versions of
a file, and none of them replaces a module of the same name that the process imports itself.
"""

import builtins
import linecache
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from vpp.errors import InputError
from vpp.user_code.snapshot import UserCode


class UserCodeError(InputError):
    """A user's network or feature raised an exception, or broke its contract."""


class _SnapshotImporter(MetaPathFinder, Loader):
    """Finds and loads the modules of `code` under the top-level name `package`."""

    def __init__(self, package: str, code: UserCode) -> None:
        self._package, self._code = package, code
        self._builtins = vars(builtins) | {"__import__": self._import_name}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        if package != self._package or (module and not self._code.has_module(module)):
            return None
        file = self._code.find_file(module)
        return ModuleSpec(name, self, is_package=not file or file.endswith("/__init__.py"))

    def exec_module(self, module: ModuleType) -> None:
        if not (file := self._code.find_file(module.__name__.partition(".")[2])):
            return  # a namespace package
        text, file_name = self._code.files[file], _format_file_name(self._code, file)
        # `traceback` and `inspect` read the source here. Without a timestamp, it never expires.
        linecache.cache[file_name] = (len(text), None, text.splitlines(True), file_name)
        vars(module).update(__builtins__=self._builtins, __file__=file_name)
        exec(compile(text, file_name, "exec", dont_inherit=True), vars(module))

    def _import_name(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        """The snapshot's `__import__`, which redirects the imports of its own modules."""
        top_level = name.partition(".")[0]
        if level or top_level == "vpp" or not self._code.has_module(top_level):
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self._package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self._package}.{top_level}"]


_importers: dict[str, _SnapshotImporter] = {}


def import_object(code: UserCode) -> Any:
    """Execute `code`, once per process, and return the class or function that it names."""
    package = f"_vpp_user_code_{code.digest}"
    if package not in _importers:
        _importers[package] = _SnapshotImporter(package, code)
        sys.meta_path.insert(0, _importers[package])
    with report_errors(code, "on import"):
        module = import_module(f"{package}.{code.module}")
    if not callable(value := getattr(module, code.object_name, None)):
        names = [
            name
            for name, member in vars(module).items()
            if callable(member) and getattr(member, "__module__", None) == module.__name__
        ]
        raise UserCodeError(
            f"{code.reference}: the module has no class or function {code.object_name!r}. "
            f"It defines: {', '.join(names) or 'none'}."
        )
    return value


@contextmanager
def report_errors(code: UserCode, action: str) -> Iterator[None]:
    """Raise an error in the block as a UserCodeError, whose message has the traceback in `code`.

    The traceback is text, so that it survives the transfer from a Ray worker.
    """
    try:
        yield
    except (UserCodeError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        details = _format_traceback(code, error)
        raise UserCodeError(f"{code.reference} failed {action}.\n{details}") from error


def _format_file_name(code: UserCode, file: str) -> str:
    """Return a name that no real file has: the file on disk may have changed since the snapshot."""
    return f"<user code {code.digest[:12]}>/{file}"


def _format_traceback(code: UserCode, error: BaseException) -> str:
    """Return the traceback of `error` from its first frame in `code`, with the original paths."""
    origins = {_format_file_name(code, file): code.origins.get(file, file) for file in code.files}
    summary = traceback.TracebackException.from_exception(error)
    frames = [f for f in summary.stack if f.filename != __file__ and "<frozen" not in f.filename]
    start = next((i for i, frame in enumerate(frames) if frame.filename in origins), len(frames))
    summary.stack = traceback.StackSummary(frames[start:])
    text = "".join(summary.format()).rstrip()
    for file_name, origin in origins.items():
        text = text.replace(file_name, origin)
    return text.replace(f"_vpp_user_code_{code.digest}.", "")
