"""The environment variables that the benchmarks read and set."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

SERVER_VARIABLES = ("PREFECT_API_URL", "RAY_ADDRESS", "MLFLOW_TRACKING_URI", "VPP_STORE")


def find_real_directory() -> Path | None:
    """Return the directory of real breaths in VPP_REAL_DATA, or None if that is unset or empty."""
    directory = os.environ.get("VPP_REAL_DATA")
    return Path(directory) if directory else None


def require_real_directory(alternative: str | None = None) -> Path:
    """Return the directory in VPP_REAL_DATA, or exit with a message that suggests `alternative`."""
    if directory := find_real_directory():
        return directory
    suffix = f", or {alternative}" if alternative else ""
    sys.exit(f"Set VPP_REAL_DATA to a directory of real breaths{suffix}.")


@contextmanager
def create_empty_home() -> Iterator[Path]:
    """Yield a temporary directory that holds VPP_HOME, and unset SERVER_VARIABLES."""
    for variable in SERVER_VARIABLES:
        os.environ.pop(variable, None)
    with TemporaryDirectory() as temporary_directory:
        os.environ["VPP_HOME"] = f"{temporary_directory}/home"
        yield Path(temporary_directory)
