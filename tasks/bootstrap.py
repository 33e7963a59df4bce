"""Every write to this process's environment, and its start-up tuning. Imports no library."""

import gc
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

# Prefect, Ray and MLflow send usage reports by default.
TELEMETRY_OFF = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "RAY_USAGE_STATS_ENABLED": "0",
}
LIBRARY_DEFAULTS = TELEMETRY_OFF | {
    # Or MLflow copies the working directory's uv.lock and pyproject.toml into every model.
    "MLFLOW_UV_AUTO_DETECT": "false",
    # Otherwise MLflow retries silently for minutes within each attempt of tasks/retry.py.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def reduce_garbage_collection() -> None:
    """Collect cycles less often, in a process that vpp owns. That speeds up large imports."""
    gc.set_threshold(100_000)


def set_environment_defaults(defaults: Mapping[str, str]) -> None:
    """Set each variable of `defaults` that is unset or empty, so that the user's values win."""
    os.environ.update({name: value for name, value in defaults.items() if not os.getenv(name)})


@contextmanager
def override_environment(
    changes: Mapping[str, str | None], defaults: Mapping[str, str] | None = None
) -> Iterator[None]:
    """Apply `changes` (None unsets) and `defaults` in the block, then restore every variable."""
    original = dict(os.environ)
    try:
        _update_environment(changes)
        set_environment_defaults(defaults or {})
        yield
    finally:
        replace_environment(original)


def replace_environment(environment: Mapping[str, str]) -> None:
    """Set the variables in `environment`, and unset all others."""
    _update_environment(dict.fromkeys(os.environ) | dict(environment))


def _update_environment(changes: Mapping[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        elif value != os.getenv(name):
            os.environ[name] = value
