"""JIT compilation with numba, and a disk cache keyed on the content of the source.

numba's default cache tracks only the file that defines the entry point, and is stored next to it.
The kernels span many files, Ray unpacks them into a new directory for each job, and an installation
directory may be read-only.
"""

import contextlib
import hashlib
import os
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import caching, codegen, compiler
from numba.core.registry import cpu_target
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# These hold no compiled code and no constant that it reads, so editing them needs no recompilation.
PYTHON_ONLY_MODULES = frozenset({"__init__", "api", "batch", "summary"})

# Compiled code allocates nothing, so it needs no atomic reference counting.
_JIT_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "no_rewrites": True,
}


class _LinkOnlyLibrary(codegen.JITCodeLibrary):
    """A code library that is only linked into a kernel, never emitted by itself.

    By default numba optimises and emits each function with all its callees, once per nesting level.
    Doing that only for the kernel halves the compile time.
    """

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        for module, linkage in (
            (self._shared_module, "linkonce_odr"),
            (self._final_module, "available_externally"),
        ):
            for function in module.functions:
                if not function.is_declaration:
                    function.linkage = linkage


class _LinkOnlyCompiler(compiler.Compiler):
    def define_pipelines(self) -> list:
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), "part")
        return super().define_pipelines()


def register_function(function: Function) -> Function:
    """Make `function` callable from kernels. Calls from Python run it uncompiled."""
    return register_jitable(pipeline_class=_LinkOnlyCompiler, **_JIT_OPTIONS)(function)


def compile_kernel(function: Function) -> Function:
    """Return `function` as a lazily compiled, disk-cached entry point that releases the GIL."""
    dispatcher: Any = numba.njit(nogil=True, **_JIT_OPTIONS)(function)
    dispatcher._cache = _KernelCache(function)
    return dispatcher


def to_kernel_array(array: np.ndarray, dtype: type) -> np.ndarray:
    """Return `array` as a C-contiguous, writable `dtype` array, to avoid a recompilation."""
    return np.require(array, dtype, ["C", "A", "W", "E"])


def get_cache_directory() -> Path:
    """Return the cache directory for this source, processor and library versions.

    Concurrent writers to one directory therefore write identical content.
    """
    package_directory = Path(__file__).parent
    digest = hashlib.sha256()
    for source in [*sorted(package_directory.glob("*.py")), package_directory.parent / "rig.py"]:
        if source.stem not in PYTHON_ONLY_MODULES:
            digest.update(source.read_bytes())
    processor = cpu_target.target_context.codegen().magic_tuple()
    digest.update(repr((processor, numba.__version__, np.__version__)).encode())
    root = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(root).expanduser() / "vpp" / f"matcher-{digest.hexdigest()[:20]}"


class _ContentHashLocator(caching._CacheLocator):
    def get_cache_path(self) -> str:
        return str(get_cache_directory())

    def get_source_stamp(self) -> int:
        return 0  # the directory name already identifies the source

    def get_disambiguator(self) -> str:
        return "kernel"

    @classmethod
    def from_function(cls, py_func: object, py_file: str) -> "_ContentHashLocator":
        return cls()


class _CacheImpl(caching.CompileResultCacheImpl):
    _locator_classes: Any = (_ContentHashLocator,)


class _KernelCache(caching.FunctionCache):
    _impl_class = _CacheImpl

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # The base method first imports all of numba's implementations, which takes 0.5 s.
        with self._guard_against_spurious_io_errors():
            try:
                return self._load_overload(sig, target_context)
            except (EOFError, pickle.UnpicklingError):  # truncated cache file
                self.flush()
        return None

    def _guard_against_spurious_io_errors(self) -> Any:
        # An unreadable or unwritable cache causes a recompilation instead of an error.
        return contextlib.suppress(OSError)
