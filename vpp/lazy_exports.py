"""Package attributes whose modules are imported on first access (PEP 562)."""

from collections.abc import Callable, Collection, Mapping
from importlib import import_module
from typing import Any


def create_lazy_getattr(
    package: str, exports: Mapping[str, Collection[str]]
) -> Callable[[str], Any]:
    """Return a `__getattr__` for `package`. `exports` maps each submodule to its exported names."""

    def get_export(name: str) -> Any:
        for submodule, names in exports.items():
            if name in names:
                return getattr(import_module(f"{package}.{submodule}"), name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return get_export
