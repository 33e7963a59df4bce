"""The retry policy, applied to MLflow's client. This module does not import MLflow."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from tasks.retry import RetryPolicy
from tasks.settings import get_settings
from tasks.tracking.uris import redact_tracking_uri

Result = TypeVar("Result")

_TRANSIENT_CODES = ("REQUEST_LIMIT_EXCEEDED", "TEMPORARILY_UNAVAILABLE")
# MLflow keeps only the text of a network error. The first also covers HTTP 408, 429 and 5xx.
_NETWORK_ERROR = re.compile("Max retries exceeded|with timeout exception|Connection broken")


def is_transient_error(error: BaseException) -> bool:
    """Return whether the MLflow call that raised `error` may succeed if it is repeated."""
    message = str(error)
    if type(error).__module__.startswith("boto"):  # from an artifact store in S3
        from tasks.storage import s3_clients

        return s3_clients.is_transient_error(error)
    if "sqlite3." in message:  # a full disk has the same error code as a lock
        return "database is locked" in message
    if _NETWORK_ERROR.search(message):
        return "CERTIFICATE_VERIFY_FAILED" not in message
    return getattr(error, "error_code", None) in _TRANSIENT_CODES


def format_error(error: BaseException) -> str:
    return redact_tracking_uri(str(error))


def call_mlflow(name: str, operation: Callable[[], Result]) -> Result:
    """Return `operation()` under the retry policy. The log identifies it by `name`."""
    policy = RetryPolicy(get_settings().vpp_retry_seconds, is_transient_error, format_error)
    return policy.call_operation(f"call MLflow's {name}", operation)


class RetryingClient:
    """A proxy of an `MlflowClient`. A subclass would also retry the client's calls to itself."""

    def __init__(self, client: object) -> None:
        self._client = client

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._client, name)
        if not callable(attribute):
            return attribute
        return lambda *args, **kwargs: call_mlflow(name, lambda: attribute(*args, **kwargs))
