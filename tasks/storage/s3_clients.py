"""boto3 clients with this machine's credentials, and the classification of their errors."""

from functools import lru_cache
from typing import Any, NamedTuple, Self

import boto3
from boto3.exceptions import RetriesExceededError, S3UploadFailedError
from botocore import exceptions
from botocore.config import Config

from tasks.settings import get_environment, get_settings

# Many S3-compatible stores reject boto3's default checksums. Cache entries have their own.
_BASE_CONFIG = Config(
    request_checksum_calculation="when_required", response_checksum_validation="when_required"
)
# The second attempt repeats one part of a transfer. `RetryPolicy` repeats the whole transfer.
TRANSFER_CONFIG = _BASE_CONFIG.merge(
    Config(retries={"mode": "standard", "total_max_attempts": 2}, connect_timeout=10)
)
CHECK_CONFIG = _BASE_CONFIG.merge(
    Config(retries={"total_max_attempts": 1}, connect_timeout=3, read_timeout=5)
)

_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_TRANSIENT_CODES = (
    "IncompleteBody",
    "NoSuchUpload",  # a restarted server lost the parts
    "OperationAborted",
    "RequestTimeout",
    "SlowDown",
)
_NETWORK_ERRORS = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    RetriesExceededError,
    ConnectionError,
    TimeoutError,
)


class ClientOptions(NamedTuple):
    """The driver's S3 settings. They reach workers inside a path, because Ray logs `env_vars`."""

    endpoint_url: str | None
    region_name: str | None
    retry_seconds: float
    # Long-term keys only: a copy of temporary ones would expire during the run.
    aws_access_key_id: str | None = None
    aws_secret_access_key: str | None = None

    @classmethod
    def from_environment(cls) -> Self:
        settings = get_settings()
        options = cls(settings.aws_endpoint_url, settings.aws_region, settings.vpp_retry_seconds)
        if settings.aws_session_token:
            return options
        return options._replace(
            aws_access_key_id=settings.aws_access_key_id,
            aws_secret_access_key=settings.aws_secret_access_key,
        )


def get_clients(options: ClientOptions, config: Config) -> list[Any]:
    """Return a client for this machine's own credentials, then one for the keys in `options`.

    Either is omitted if it has no credentials. Raises NoCredentialsError if both are.
    """
    variables = frozenset(item for item in get_environment().items() if item[0].startswith("AWS_"))
    return _create_clients(options, config, variables)


@lru_cache(maxsize=32)
def _create_clients(options: ClientOptions, config: Config, variables: object) -> list[Any]:
    """`variables` is only part of the cache key: boto3 reads the environment itself."""
    session = boto3.Session()
    arguments = {
        "config": config,
        "endpoint_url": options.endpoint_url,
        "region_name": options.region_name,
    }
    clients = []
    if own_credentials := session.get_credentials():
        clients.append(session.client("s3", **arguments))  # which renews temporary credentials
    key_id, secret = options.aws_access_key_id, options.aws_secret_access_key
    has_same_keys = (
        own_credentials
        and own_credentials.method == "env"
        and (own_credentials.access_key, own_credentials.secret_key) == (key_id, secret)
    )
    if key_id and secret and not has_same_keys:
        clients.append(
            session.client(
                "s3", aws_access_key_id=key_id, aws_secret_access_key=secret, **arguments
            )
        )
    if not clients:
        raise exceptions.NoCredentialsError
    return clients


def is_transient_error(error: BaseException) -> bool:
    """Return whether the request that raised `error` may succeed if it is repeated."""
    if isinstance(error, _NETWORK_ERRORS):
        return "CERTIFICATE_VERIFY_FAILED" not in str(error)
    status, code = get_status_and_code(error)
    return status in _TRANSIENT_STATUSES or code in _TRANSIENT_CODES


def is_access_denied(error: BaseException) -> bool:
    return get_status_and_code(error)[0] == 403


def get_status_and_code(error: BaseException) -> tuple[int | None, str | None]:
    """Return the HTTP status and S3's error code, or None for each if S3 sent no response."""
    cause = error.__context__ if isinstance(error, S3UploadFailedError) else error
    if not isinstance(cause, exceptions.ClientError):
        return None, None
    status = cause.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return status, cause.response.get("Error", {}).get("Code")
