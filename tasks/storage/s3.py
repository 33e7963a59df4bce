"""Paths in S3, or in the S3-compatible service at `AWS_ENDPOINT_URL`."""

import errno
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar
from uuid import uuid4

from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from tasks.retry import RetryPolicy
from tasks.storage.paths import FileInfo, StoragePath
from tasks.storage.s3_clients import (
    CHECK_CONFIG,
    TRANSFER_CONFIG,
    ClientOptions,
    get_clients,
    get_status_and_code,
    is_access_denied,
    is_transient_error,
)
from vpp.errors import InputError, RunError

PAGE_KEY_COUNT = 1000  # S3's maximum

_NOT_FOUND_CODES = ("404", "NoSuchKey")
_CREDENTIAL_VARIABLES = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"

Result = TypeVar("Result")
Request = Callable[[Any], Result]  # receives a boto3 client


@dataclass(frozen=True)
class S3Path(StoragePath):
    HAS_ETAGS = True

    client_options: ClientOptions = field(
        default_factory=ClientOptions.from_environment, repr=False, compare=False
    )

    @property
    def bucket(self) -> str:
        return self.text.removeprefix("s3://").partition("/")[0]

    @property
    def key(self) -> str:
        return self.text.removeprefix("s3://").partition("/")[2]

    @property
    def _directory_prefix(self) -> str:
        return f"{self.key}/".lstrip("/")

    def exists(self) -> bool:
        return self._send_with_retries("look up", self._look_up_key)

    @contextmanager
    def open_local_file(self) -> Iterator[Path]:
        with TemporaryDirectory(prefix="vpp-") as temporary_directory:
            path = Path(temporary_directory, self.name)
            self._send_with_retries(
                "read", lambda client: client.download_file(self.bucket, self.key, str(path))
            )
            yield path

    def read_range(self, offset: int, byte_count: int) -> bytes:
        def read_body(client: Any) -> bytes:
            byte_range = f"bytes={offset}-{offset + byte_count - 1}"
            response = client.get_object(Bucket=self.bucket, Key=self.key, Range=byte_range)
            return response["Body"].read()

        return self._send_with_retries("read", read_body)

    @contextmanager
    def write_atomically(self) -> Iterator[Path]:
        with TemporaryDirectory(prefix="vpp-") as temporary_directory:
            path = Path(temporary_directory, self.name)
            with self._translate_transfer_errors("write"):
                yield path
            self._send_with_retries(
                "write", lambda client: client.upload_file(str(path), self.bucket, self.key)
            )

    def walk(self) -> Iterator[FileInfo]:
        prefix, arguments = self._directory_prefix, {"MaxKeys": PAGE_KEY_COUNT}
        while True:
            page = self._send_with_retries(
                "list", partial(self._list_objects, Prefix=prefix, **arguments)
            )
            for s3_object in page.get("Contents", ()):
                if not s3_object["Key"].endswith("/"):  # S3's console marks directories that way
                    name = s3_object["Key"].removeprefix(prefix)
                    modified = s3_object["LastModified"].timestamp()
                    yield FileInfo(name, s3_object["Size"], modified, revision=s3_object["ETag"])
            if not page.get("IsTruncated"):
                return
            arguments["ContinuationToken"] = page["NextContinuationToken"]

    def delete(self) -> None:
        self._send_with_retries(
            "delete", lambda client: client.delete_object(Bucket=self.bucket, Key=self.key)
        )

    def delete_directory(self) -> None:
        for file in self.walk():
            (self / file.name).delete()

    def delete_empty_directory(self) -> None:
        """S3 has no directories."""

    def check_readable(self) -> None:
        with self._translate_connection_errors():
            self._send_request(self._look_up_key, CHECK_CONFIG)

    def check_writable(self) -> None:
        probe = self / f".probe-{uuid4().hex}"

        def write_probe(client: Any) -> None:
            client.put_object(Bucket=probe.bucket, Key=probe.key, Body=b"")
            client.delete_object(Bucket=probe.bucket, Key=probe.key)

        with self._translate_connection_errors():
            self._send_request(write_probe, CHECK_CONFIG)

    def _list_objects(self, client: Any, **arguments: object) -> dict[str, Any]:
        return client.list_objects_v2(Bucket=self.bucket, **arguments)

    def _look_up_key(self, client: Any) -> bool:
        """Return whether an object has exactly this key."""
        try:
            listing = self._list_objects(client, Prefix=self.key, MaxKeys=1)
        except ClientError as error:
            if not is_access_denied(error):
                raise
            # A policy with the condition `s3:prefix: vpp/*` denies "vpp", but allows "vpp/".
            listing = self._list_objects(client, Prefix=self._directory_prefix, MaxKeys=1)
        return any(s3_object["Key"] == self.key for s3_object in listing.get("Contents", ()))

    def _send_with_retries(self, action: str, request: Request[Result]) -> Result:
        policy = RetryPolicy(self.client_options.retry_seconds, is_transient_error)
        with self._translate_transfer_errors(action):
            return policy.call_operation(
                f"{action} {self}", lambda: self._send_request(request, TRANSFER_CONFIG)
            )

    def _send_request(self, request: Request[Result], config: Config) -> Result:
        """Return the result of `request` with the first credentials that S3 accepts."""
        *preferred_clients, last_client = get_clients(self.client_options, config)
        for client in preferred_clients:
            try:
                return request(client)
            except (Boto3Error, ClientError) as error:
                if not is_access_denied(error):
                    raise
        return request(last_client)

    def _format_missing_credentials(self) -> str:
        return (
            f"No S3 credentials were found on {socket.gethostname()} for {self}. Give that machine "
            f"a role or a profile, or set {_CREDENTIAL_VARIABLES}. Ray's nodes never receive the "
            "driver's profile, SSO login or temporary keys (AWS_SESSION_TOKEN)."
        )

    @contextmanager
    def _translate_transfer_errors(self, action: str) -> Iterator[None]:
        """Convert boto3's errors during `action` to FileNotFoundError or RunError."""
        try:
            yield
        except NoCredentialsError as error:
            raise RunError(self._format_missing_credentials()) from error
        except (Boto3Error, BotoCoreError, ClientError, OSError) as error:
            if get_status_and_code(error)[1] in _NOT_FOUND_CODES:
                raise FileNotFoundError(
                    errno.ENOENT, os.strerror(errno.ENOENT), self.text
                ) from error
            message = f"Cannot {action} {self}: {error}"
            if is_transient_error(error):
                message += f" (retried for VPP_RETRY_SECONDS={self.client_options.retry_seconds:g})"
            raise RunError(message) from error

    @contextmanager
    def _translate_connection_errors(self) -> Iterator[None]:
        """Convert boto3's errors to an InputError that names the setting to change."""
        try:
            yield
        except NoCredentialsError as error:
            raise InputError(self._format_missing_credentials()) from error
        except ClientError as error:
            code = error.response["Error"]["Code"]
            if code == "NoSuchBucket":
                raise InputError(
                    f"The bucket {self.bucket!r} does not exist. Create it, or correct {self}."
                ) from error
            raise InputError(
                f"S3 rejected the request for {self} ({code}). Check {_CREDENTIAL_VARIABLES} or "
                f"the role of {socket.gethostname()}, and their permissions on the bucket."
            ) from error
        except (BotoCoreError, ValueError) as error:
            raise InputError(
                f"Cannot connect to {self}: {error}. Check the URI and AWS_ENDPOINT_URL."
            ) from error
