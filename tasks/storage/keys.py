"""Cache keys: a hash of an entry's inputs, and of the source and libraries that compute it."""

import json
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib.metadata import PackageNotFoundError, version

from tasks.storage.source_snapshot import Dependencies, find_dependencies, hash_source
from vpp.serialization import FORMAT_VERSION

KEY_LENGTH = 32

# The module that computes each kind of cache entry. The key covers everything that it imports.
ENTRY_MODULES = {
    "breaths": "tasks.storage.datasets",
    "matches": "tasks.workers.match",
    "features": "tasks.workers.features",
    "trials": "tasks.workers.trial",
    "models": "tasks.workers.predict",
    "predictions": "tasks.workers.predict",
}
# These can't change a result, or change it only through values that are in the key already.
EXCLUDED_MODULES = (
    "tasks.progress",
    "tasks.storage",
    "vpp.errors",
    "vpp.lazy_exports",  # its targets are also imported under TYPE_CHECKING
    "vpp.serialization",
    "vpp.recipes",
)
EXCLUDED_LIBRARIES = frozenset({"filelock", "psutil", "pydantic", "ray", "rich"})
_DISTRIBUTION_NAMES = {"sklearn": "scikit-learn", "yaml": "pyyaml"}


def compute_key(kind: str, inputs: object) -> str:
    """Return the key of the `kind` entry computed from `inputs`, which must be JSON values."""
    description = json.dumps([FORMAT_VERSION, _describe_code(kind), inputs], sort_keys=True)
    return sha256(description.encode()).hexdigest()[:KEY_LENGTH]


def find_key_dependencies(kind: str) -> Dependencies:
    """Return the source files and libraries that the key of a `kind` entry covers."""
    paths, libraries = find_dependencies(ENTRY_MODULES[kind], EXCLUDED_MODULES)
    return Dependencies(paths, libraries - EXCLUDED_LIBRARIES)


def get_library_versions(libraries: frozenset[str]) -> dict[str, str]:
    """Return the installed version of each import name, without a build suffix such as +cpu."""
    versions = {}
    for library in libraries:
        with suppress(PackageNotFoundError):  # an optional dependency
            versions[library] = version(_DISTRIBUTION_NAMES.get(library, library)).partition("+")[0]
    return versions


@cache
def _describe_code(kind: str) -> tuple[str, dict[str, str]]:
    paths, libraries = find_key_dependencies(kind)
    return hash_source(paths), get_library_versions(libraries)
